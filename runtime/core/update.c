#include "core/update.h"

#include "core/check.h"
#include "core/host.h"
#include "core/payload.h"

#include <stdlib.h>
#include <string.h>

/// Host memory. `owned` is NULL unless it was allocated for this.
typedef struct {
  const char *data;
  char *owned;
} Bytes;

/// Where to look for a source's value. What one layer lacks comes from those after it.
typedef enum { GIVEN, MODEL, FILE_BESIDE, LIBRARY } Layer;

static ingot_status allocate(Bytes *bytes, int64_t size, ingot_error *error) {
  bytes->data = bytes->owned = aligned_alloc(64, (size / 64 + 1) * 64);
  return bytes->owned ? INGOT_OK : ingot_out_of_host_memory(error);
}

static ingot_status copy(const IngotUpdate *update, char *to, const char *from, int64_t bytes,
                         ingot_copy_kind kind) {
  if (bytes == 0)
    return INGOT_OK;
  return ingot_library.backend->copy(update->model, to, from, bytes, kind, update->error);
}

static ingot_status download(const IngotUpdate *update, const char *from, int64_t size,
                             Bytes *bytes) {
  INGOT_TRY(allocate(bytes, size, update->error));
  return copy(update, bytes->owned, from, size, INGOT_COPY_TO_HOST);
}

//===- Named tensors --------------------------------------------------------------------------===//

static const char *name_of(const IngotSource *source) {
  return ingot_sources.names[source->first_name].info.name;
}

static size_t count_given(IngotValues values, const IngotSource *source) {
  size_t count = 0;
  for (size_t i = 0; i < source->num_names; ++i)
    count += values[source->first_name + i] != NULL;
  return count;
}

/// The index of a given tensor that fills the source, or -1.
static ptrdiff_t find_filler(IngotValues values, const IngotSource *source) {
  for (size_t i = source->first_name; i < source->first_name + source->num_names; ++i)
    if (values[i] && ingot_sources.names[i].fills)
      return (ptrdiff_t)i;
  return -1;
}

bool ingot_gives_all(IngotValues values, const IngotSource *source) {
  return find_filler(values, source) >= 0 || count_given(values, source) == source->num_names;
}

static bool overwrites(IngotValues values, const IngotSource *source) {
  return source->tiled ? ingot_gives_all(values, source) : find_filler(values, source) >= 0;
}

static int64_t stride_of(const DLTensor *tensor, int32_t axis) {
  if (tensor->strides)
    return tensor->strides[axis];
  int64_t stride = 1;
  while (++axis < tensor->ndim)
    stride *= tensor->shape[axis];
  return stride;
}

static const char *data_of(const DLTensor *tensor) {
  return (const char *)tensor->data + tensor->byte_offset;
}

/// The one given tensor, if its memory is the source's, element for element.
static const DLTensor *find_exact(IngotValues values, const IngotSource *source) {
  const ptrdiff_t index = count_given(values, source) == 1 ? find_filler(values, source) : -1;
  const DLTensor *tensor = index < 0 || ingot_is_empty(values[index]) ? NULL : values[index];
  for (int32_t axis = 0; tensor && axis < tensor->ndim; ++axis)
    if (tensor->shape[axis] > 1 &&
        stride_of(tensor, axis) != ingot_sources.names[index].strides[axis])
      return NULL;
  return tensor && (uintptr_t)data_of(tensor) % (tensor->dtype.bits / 8) == 0 ? tensor : NULL;
}

/// Copies or compares a tensor's elements with their places in a source. False if they differ.
static bool visit(const IngotNamedTensor *name, const DLTensor *tensor, int32_t axis, char *place,
                  const char *element, bool compare) {
  const int64_t width = tensor->dtype.bits / 8;
  const bool is_row =
      axis == tensor->ndim - 1 && name->strides[axis] == 1 && stride_of(tensor, axis) == 1;
  if (axis == tensor->ndim || is_row) {
    const size_t bytes = width * (is_row ? tensor->shape[axis] : 1);
    if (!compare)
      memcpy(place, element, bytes);
    return !compare || memcmp(place, element, bytes) == 0;
  }
  const int64_t stride = stride_of(tensor, axis);
  for (int64_t i = 0; i < tensor->shape[axis]; ++i)
    if (!visit(name, tensor, axis + 1, place + (i * name->strides[axis] * width),
               element + (i * stride * width), compare))
      return false;
  return true;
}

static ingot_status place_tensor(const IngotUpdate *update, const IngotNamedTensor *name,
                                 const DLTensor *tensor, char *source, bool compare) {
  if (ingot_is_empty(tensor))
    return INGOT_OK;
  const int64_t width = tensor->dtype.bits / 8;
  const char *first = data_of(tensor);
  Bytes local = {0};
  ingot_status status = INGOT_OK;
  if (!ingot_is_on_host(tensor)) {
    int64_t before = 0, after = width;
    for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
      const int64_t reach = (tensor->shape[axis] - 1) * stride_of(tensor, axis) * width;
      *(reach < 0 ? &before : &after) += llabs(reach);
    }
    status = download(update, first - before, before + after, &local);
    first = local.data + before;
  }
  if (status == INGOT_OK &&
      !visit(name, tensor, 0, source + (name->offset * width), first, compare))
    status = ingot_fail(update->error, INGOT_INVALID_ARGUMENT,
                        "the weight '%s' shares memory with another, as tied weights do, or with "
                        "itself, but is given different values there",
                        name->info.name);
  free(local.owned);
  return status;
}

//===- Sources --------------------------------------------------------------------------------===//

/// Whether the source's present value can be had. Others are only needed when they change.
static bool is_known(const IngotSource *source) { return source->resident >= 0 || source->held; }

static bool is_changed(const IngotUpdate *update, const IngotSource *source) {
  return update->first || count_given(update->given, source) > 0;
}

static bool is_in_model(const IngotUpdate *update, const IngotSource *source) {
  return update->held[source - ingot_sources.sources] || (source->resident >= 0 && !update->first);
}

static ingot_status value_of(const IngotUpdate *update, const IngotSource *source, Layer layer,
                             Bytes *bytes);

/// Like value_of, but the result is always owned.
static ingot_status copy_of(const IngotUpdate *update, const IngotSource *source, Layer layer,
                            Bytes *bytes) {
  INGOT_TRY(value_of(update, source, layer, bytes));
  if (bytes->owned)
    return INGOT_OK;
  const char *borrowed = bytes->data;
  INGOT_TRY(allocate(bytes, source->bytes, update->error));
  memcpy(bytes->owned, borrowed, source->bytes);
  return INGOT_OK;
}

static ingot_status assemble(const IngotUpdate *update, const IngotSource *source,
                             IngotValues values, Layer below, Bytes *bytes) {
  const size_t count = values ? count_given(values, source) : 0;
  if (count == 0)
    return value_of(update, source, below, bytes);
  if (source->parts) {
    // Each name fills such a source, so nothing is needed from below.
    IngotSource whole = *source;
    whole.bytes = ingot_whole_bytes(source->parts);
    whole.parts = NULL;
    Bytes all = {0};
    ingot_status status = assemble(update, &whole, values, below, &all);
    if (status == INGOT_OK)
      status = allocate(bytes, source->bytes, update->error);
    if (status == INGOT_OK)
      ingot_cut_part(source->parts, update->model->mesh->coordinates, all.data, bytes->owned);
    free(all.owned);
    return status;
  }
  const DLTensor *exact = find_exact(values, source);
  if (exact && !ingot_is_on_host(exact))
    return download(update, data_of(exact), source->bytes, bytes);
  if (exact) {
    bytes->data = data_of(exact);
    return INGOT_OK;
  }

  INGOT_TRY(overwrites(values, source) ? allocate(bytes, source->bytes, update->error)
                                       : copy_of(update, source, below, bytes));
  // Reading the tensors back shows whether any of them overwrote another.
  const bool may_overlap = count > 1 || find_filler(values, source) < 0;
  for (int compare = 0; compare <= may_overlap; ++compare)
    for (size_t i = source->first_name; i < source->first_name + source->num_names; ++i)
      if (values[i])
        INGOT_TRY(place_tensor(update, &ingot_sources.names[i], values[i], bytes->owned, compare));
  return INGOT_OK;
}

/// Free `bytes->owned` even after a failure.
static ingot_status value_of(const IngotUpdate *update, const IngotSource *source, Layer layer,
                             Bytes *bytes) {
  switch (layer) {
  case GIVEN:
    return assemble(update, source, update->given, MODEL, bytes);
  case MODEL:
    if (!is_in_model(update, source))
      return value_of(update, source, FILE_BESIDE, bytes);
    bytes->data = update->held[source - ingot_sources.sources];
    return bytes->data
               ? INGOT_OK
               : download(update, update->model->weights + source->resident, source->bytes, bytes);
  case FILE_BESIDE:
    return assemble(update, source, update->file, LIBRARY, bytes);
  case LIBRARY:
    break;
  }
  if (source->kept >= 0)
    bytes->data = ingot_payload_weights() + source->kept;
  else if (source->state >= 0)
    bytes->data = ingot_payload_state(source->state);
  if (!bytes->data) {
    INGOT_TRY(allocate(bytes, source->bytes, update->error));
    memset(bytes->owned, 0, source->bytes);
  }
  return INGOT_OK;
}

static ingot_status store_source(const IngotUpdate *update, const IngotSource *source,
                                 Bytes *bytes) {
  if (source->resident >= 0) {
    char *const place = update->model->weights + source->resident;
    const DLTensor *exact = find_exact(update->given, source);
    if (exact && !source->parts && !ingot_is_on_host(exact))
      return copy(update, place, data_of(exact), source->bytes, INGOT_COPY_ON_DEVICE);
    INGOT_TRY(value_of(update, source, GIVEN, bytes));
    return copy(update, place, bytes->data, source->bytes, INGOT_COPY_TO_DEVICE);
  }
  // Resetting a state must not depend on the file.
  const bool from_file = source->state >= 0 && update->file && count_given(update->file, source);
  if (!source->held || !(from_file || count_given(update->given, source)))
    return INGOT_OK;
  INGOT_TRY(copy_of(update, source, GIVEN, bytes));
  char **held = &update->held[source - ingot_sources.sources];
  char *const earlier = *held;
  *held = bytes->owned;
  bytes->owned = earlier;
  return INGOT_OK;
}

//===- Folds ----------------------------------------------------------------------------------===//

static const IngotSource *input_of(const IngotFold *fold, size_t index) {
  return &ingot_sources.sources[fold->inputs[index]];
}

/// One of the fold's inputs that the update changes, or NULL.
static const IngotSource *find_changed(const IngotUpdate *update, const IngotFold *fold) {
  for (size_t i = 0; i < fold->num_inputs; ++i)
    if (is_changed(update, input_of(fold, i)))
      return input_of(fold, i);
  return NULL;
}

static bool is_stale(const IngotUpdate *update, const IngotFold *fold) {
  return update->first || find_changed(update, fold);
}

static bool is_lost(const IngotUpdate *update, const IngotSource *source) {
  return !is_known(source) && !is_changed(update, source);
}

/// Runs a fold into `tensors`, which has room for its inputs and results. A lost input is taken as
/// all ones. For a `mask`, the other inputs are taken as zeros.
static ingot_status evaluate(const IngotUpdate *update, IngotCpu *cpu, const IngotFold *fold,
                             bool mask, Bytes *tensors) {
  const size_t count = fold->num_inputs + fold->num_results;
  for (size_t i = 0; i < fold->num_inputs; ++i) {
    const IngotSource *source = input_of(fold, i);
    if (!mask && !is_lost(update, source)) {
      INGOT_TRY(value_of(update, source, GIVEN, &tensors[i]));
      continue;
    }
    INGOT_TRY(allocate(&tensors[i], source->bytes, update->error));
    memset(tensors[i].owned, is_lost(update, source) ? 0xff : 0, source->bytes);
  }
  for (size_t i = 0; i < fold->num_results; ++i)
    INGOT_TRY(allocate(&tensors[fold->num_inputs + i], fold->results[i].bytes, update->error));

  char *addresses[count];
  for (size_t i = 0; i < count; ++i)
    addresses[i] = (char *)tensors[i].data;
  Bytes workspace = {0};
  INGOT_TRY(allocate(&workspace, fold->workspace_bytes, update->error));
  IngotCall call = {.error = update->error, .tensors = addresses, .workspace = workspace.owned};
  const bool ran = ingot_host_run_body(cpu, fold->body, &call);
  free(workspace.owned);
  return ran ? INGOT_OK
             : ingot_fail(update->error, INGOT_FAULT, "folding the weights met bad data");
}

/// Puts the model's present elements back wherever `mask` is not zero.
static ingot_status restore_lost(const IngotUpdate *update, IngotFoldResult result,
                                 const char *mask, char *fresh) {
  static const char zeros[sizeof(int64_t)];
  Bytes old = {0};
  const ingot_status status =
      download(update, update->model->weights + result.offset, result.bytes, &old);
  for (int64_t at = 0; status == INGOT_OK && at < result.bytes; at += result.element_bytes)
    if (memcmp(mask + at, zeros, result.element_bytes) != 0)
      memcpy(fresh + at, old.data + at, result.element_bytes);
  free(old.owned);
  return status;
}

/// A fold that only rearranges can do without an input: its elements stay where they are.
static ingot_status refold(const IngotUpdate *update, IngotCpu *cpu, const IngotFold *fold,
                           Bytes *values, Bytes *masks) {
  bool partial = false;
  for (size_t i = 0; i < fold->num_inputs; ++i)
    partial |= is_lost(update, input_of(fold, i));
  INGOT_TRY(evaluate(update, cpu, fold, false, values));
  if (partial)
    INGOT_TRY(evaluate(update, cpu, fold, true, masks));
  for (size_t i = 0; i < fold->num_results; ++i) {
    const IngotFoldResult result = fold->results[i];
    char *const fresh = values[fold->num_inputs + i].owned;
    if (result.offset < 0)
      continue;
    if (partial)
      INGOT_TRY(restore_lost(update, result, masks[fold->num_inputs + i].data, fresh));
    INGOT_TRY(copy(update, update->model->weights + result.offset, fresh, result.bytes,
                   INGOT_COPY_TO_DEVICE));
  }
  return INGOT_OK;
}

static ingot_status run_fold(const IngotUpdate *update, IngotCpu *cpu, const IngotFold *fold) {
  const size_t count = fold->num_inputs + fold->num_results;
  Bytes tensors[2 * count];
  memset(tensors, 0, sizeof tensors);
  const ingot_status status = refold(update, cpu, fold, tensors, tensors + count);
  for (size_t i = 0; i < 2 * count; ++i)
    free(tensors[i].owned);
  return status;
}

//===- Updates --------------------------------------------------------------------------------===//

static bool reads_file(const IngotUpdate *update, const IngotSource *source) {
  return source->needed && !ingot_sources.prepared && !overwrites(update->given, source) &&
         !is_in_model(update, source) && !is_lost(update, source);
}

bool ingot_update_reads_file(const IngotUpdate *update) {
  for (size_t i = 0; i < ingot_sources.num_sources; ++i)
    if (is_changed(update, &ingot_sources.sources[i]) &&
        reads_file(update, &ingot_sources.sources[i]))
      return true;
  for (const IngotFold *fold = ingot_sources.folds; fold->body; ++fold)
    for (size_t i = 0; i < fold->num_inputs; ++i)
      if (reads_file(update, input_of(fold, i)) && is_stale(update, fold))
        return true;
  return false;
}

static ingot_status refuse_lost(const IngotUpdate *update, const char *given, const char *relation,
                                const char *lost) {
  return ingot_fail(update->error, INGOT_INVALID_ARGUMENT,
                    "the weight '%s' %s '%s', whose original the library does not hold; give both, "
                    "or compile with --weights external",
                    given, relation, lost);
}

/// The first of the source's names that is given, or that is not.
static const char *find_name(const IngotUpdate *update, const IngotSource *source, bool given) {
  for (size_t i = source->first_name; i < source->first_name + source->num_names; ++i)
    if ((update->given[i] != NULL) == given)
      return ingot_sources.names[i].info.name;
  return name_of(source);
}

static ingot_status check_source(const IngotUpdate *update, const IngotSource *source) {
  const size_t count = count_given(update->given, source);
  if (count == 0 || (count == 1 && find_filler(update->given, source) >= 0) ||
      (!source->needed && source->state < 0))
    return INGOT_OK;
  if (!update->first && !is_known(source) && !overwrites(update->given, source))
    return refuse_lost(update, find_name(update, source, true), "shares memory with",
                       find_name(update, source, false));
  Bytes bytes = {0};
  const ingot_status status = value_of(update, source, GIVEN, &bytes);
  free(bytes.owned);
  return status;
}

ingot_status ingot_check_update(const IngotUpdate *update) {
  for (size_t i = 0; i < ingot_sources.num_sources; ++i)
    INGOT_TRY(check_source(update, &ingot_sources.sources[i]));
  for (const IngotFold *fold = ingot_sources.folds; fold->body; ++fold) {
    if (!is_stale(update, fold))
      continue;
    const char *missing = ingot_cpu_missing_feature();
    if (missing)
      return ingot_fail(update->error, INGOT_UNAVAILABLE,
                        "folding weights needs an x86-64-v3 processor, and this one lacks %s",
                        missing);
    for (size_t i = 0; i < fold->num_inputs && !fold->rearranges; ++i)
      if (is_lost(update, input_of(fold, i)))
        return refuse_lost(update, find_name(update, find_changed(update, fold), true),
                           "was folded with", name_of(input_of(fold, i)));
  }
  return INGOT_OK;
}

ingot_status ingot_apply_update(const IngotUpdate *update) {
  IngotCpu *cpu = NULL;
  ingot_status status = INGOT_OK;
  for (const IngotFold *fold = ingot_sources.folds; fold->body && status == INGOT_OK; ++fold) {
    if (!is_stale(update, fold))
      continue;
    cpu = cpu ? cpu : ingot_cpu_create(0);
    status = cpu ? run_fold(update, cpu, fold) : ingot_out_of_host_memory(update->error);
  }
  ingot_cpu_destroy(cpu);
  for (size_t i = 0; i < ingot_sources.num_sources && status == INGOT_OK; ++i) {
    Bytes bytes = {0};
    if (is_changed(update, &ingot_sources.sources[i]))
      status = store_source(update, &ingot_sources.sources[i], &bytes);
    free(bytes.owned);
  }
  return status;
}
