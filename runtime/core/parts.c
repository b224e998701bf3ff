// Moves elements between a whole tensor and the parts that ranks hold of it.

#include "core/backend.h"
#include "core/mesh.h"
#include "core/sources.h"

#include <stdlib.h>
#include <string.h>

ingot_status ingot_mesh_check(const IngotMesh *mesh, ingot_error *error) {
  return mesh && mesh->broken
             ? ingot_fail(error, INGOT_DEVICE_ERROR,
                          "an earlier collective was given up; load the model again")
             : INGOT_OK;
}

void ingot_mesh_coordinates(int64_t rank, int64_t *coordinates) {
  for (int32_t axis = ingot_library.mesh->num_axes; axis-- > 0;) {
    coordinates[axis] = rank % ingot_library.mesh->sizes[axis];
    rank /= ingot_library.mesh->sizes[axis];
  }
}

typedef struct {
  const IngotParts *parts;
  const int64_t *coordinates;
  bool to_whole;
} Walk;

static int64_t product(const int64_t *sizes, int32_t begin, int32_t end) {
  int64_t count = 1;
  while (begin < end)
    count *= sizes[begin++];
  return count;
}

/// Where an index of the part lies in the whole, or -1 for padding. Shortens `*run` to the number
/// of indices from there that stay together.
static int64_t locate(const Walk *walk, int32_t axis, int64_t index, int64_t *run) {
  for (int32_t i = walk->parts->num_splits; i-- > 0;) {
    const IngotSplit *split = &walk->parts->splits[i];
    if (split->axis != axis)
      continue;
    const int64_t within = index % split->chunk;
    const int64_t place =
        (walk->coordinates[split->mesh_axis] / split->copies * split->chunk) + within;
    *run = min_of(*run, split->chunk - within);
    if (place >= split->period)
      return -1;
    *run = min_of(*run, split->period - place);
    index = (index / split->chunk * split->period) + place;
  }
  return index;
}

static void copy_axis(const Walk *walk, int32_t axis, char *whole, char *part) {
  const IngotParts *parts = walk->parts;
  const int64_t width = parts->element_bytes;
  if (axis == parts->ndim) {
    memcpy(walk->to_whole ? whole : part, walk->to_whole ? part : whole, width);
    return;
  }
  const int64_t stride = product(parts->whole, axis + 1, parts->ndim);
  const int64_t step = width * product(parts->part, axis + 1, parts->ndim);
  const bool is_row = axis == parts->ndim - 1;
  for (int64_t index = 0, run = 0; index < parts->part[axis]; index += run, part += run * step) {
    run = is_row ? parts->part[axis] - index : 1;
    const int64_t place = locate(walk, axis, index, &run);
    char *const there = whole + (max_of(place, 0) * stride * width);
    if (place < 0 && !walk->to_whole)
      memset(part, 0, run * step);
    else if (place >= 0 && is_row)
      memcpy(walk->to_whole ? there : part, walk->to_whole ? part : there, run * step);
    else if (place >= 0)
      copy_axis(walk, axis + 1, there, part);
  }
}

void ingot_shape_of_part(const IngotParts *parts, const int32_t *order, int64_t *shape) {
  // An axis of size 1 has no place of its own in the order, and is 1 in a part too.
  for (int32_t place = 0, stored = 0; place < parts->ndim; ++place) {
    if (shape[order[place]] == 1)
      continue;
    while (parts->whole[stored] == 1)
      ++stored;
    shape[order[place]] = parts->part[stored++];
  }
}

int64_t ingot_whole_bytes(const IngotParts *parts) {
  return parts->element_bytes * product(parts->whole, 0, parts->ndim);
}

void ingot_cut_part(const IngotParts *parts, const int64_t *coordinates, const char *whole,
                    char *part) {
  for (int32_t i = 0; i < parts->num_splits; ++i) {
    if (parts->splits[i].axis < 0 && coordinates[parts->splits[i].mesh_axis] != 0) {
      memset(part, 0, parts->element_bytes * product(parts->part, 0, parts->ndim));
      return;
    }
  }
  copy_axis(&(Walk){parts, coordinates, false}, 0, (char *)whole, part);
}

/// `all` has room on the host for every rank's part.
static ingot_status gather(ingot_context *context, const IngotExtent *extent, char *all,
                           void *stream, ingot_error *error) {
  ingot_model *model = context->model;
  const IngotBackend *backend = ingot_library.backend;
  const int64_t bytes = extent->bytes * model->mesh->size;
  char *on_device = NULL;
  INGOT_TRY(ingot_allocate(model, bytes, "gathering a state", &on_device, error));
  const IngotExchange exchange = {INGOT_ALL_GATHER,
                                  -1,
                                  context->state + extent->offset,
                                  on_device,
                                  extent->bytes,
                                  {kDLUInt, 8, 1},
                                  stream,
                                  NULL};
  // The first transfer puts the stream after the context's earlier work.
  ingot_status status =
      backend->transfer(context, on_device, NULL, 1, INGOT_COPY_ON_DEVICE, stream, error);
  if (status == INGOT_OK)
    status = model->mesh->exchange(model, exchange, error);
  if (status == INGOT_OK)
    status = backend->transfer(context, all, on_device, bytes, INGOT_COPY_TO_HOST, stream, error);
  ingot_release(model, on_device);
  return status;
}

/// `spare` has room for every rank's part, and then for the whole.
static ingot_status copy_state(ingot_context *context, size_t index, char *tensor, bool on_host,
                               bool write, void *stream, char *spare, ingot_error *error) {
  const IngotBackend *backend = ingot_library.backend;
  const IngotMesh *mesh = context->model->mesh;
  const IngotParts *parts = ingot_sources.sources[index].parts;
  const IngotExtent *extent = &ingot_library.states[index];
  const int64_t bytes = ingot_whole_bytes(parts);
  char *const whole = on_host ? tensor : spare + (mesh->size * extent->bytes);
  if (write) {
    if (!on_host)
      INGOT_TRY(
          backend->transfer(context, whole, tensor, bytes, INGOT_COPY_TO_HOST, stream, error));
    ingot_cut_part(parts, mesh->coordinates, whole, spare);
    return backend->transfer(context, context->state + extent->offset, spare, extent->bytes,
                             INGOT_COPY_TO_DEVICE, stream, error);
  }

  INGOT_TRY(gather(context, extent, spare, stream, error));
  for (int rank = 0; rank < mesh->size; ++rank) {
    int64_t coordinates[INGOT_MAX_MESH_AXES];
    ingot_mesh_coordinates(rank, coordinates);
    copy_axis(&(Walk){parts, coordinates, true}, 0, whole, spare + (rank * extent->bytes));
  }
  return on_host ? INGOT_OK
                 : backend->transfer(context, tensor, whole, bytes, INGOT_COPY_TO_DEVICE, stream,
                                     error);
}

ingot_status ingot_copy_whole_state(ingot_context *context, size_t index, char *whole, bool on_host,
                                    bool write, void *stream, ingot_error *error) {
  // The parts together are no smaller than the whole. Pages that go untouched cost nothing.
  char *spare = malloc(2 * ingot_library.states[index].bytes * context->model->mesh->size);
  if (!spare)
    return ingot_out_of_host_memory(error);
  const ingot_status status =
      copy_state(context, index, whole, on_host, write, stream, spare, error);
  free(spare);
  return status;
}
