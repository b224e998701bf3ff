#define _GNU_SOURCE
#include "core/weights.h"

#include "core/check.h"
#include "core/payload.h"
#include "core/safetensors.h"
#include "core/update.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct IngotWeights {
  pthread_rwlock_t lock;
  char **held;
  char *host_copy; ///< A CPU model's weights, unless they are used where they were mapped.

  /// The weights file stays open, since a fold may need its other inputs again. It is mapped only
  /// while it is read, because a mapping would show whatever the file is overwritten with.
  int descriptor;
  struct stat opened;
  char path[PATH_MAX];
};

/// A mapped file, and its tensors in the order of ingot_sources.names.
typedef struct {
  IngotTensorFile contents;
  IngotValues values;
} File;

/// Empty if the library has none, as when it was loaded from memory.
static char library_folder[PATH_MAX];

void ingot_weights_locate(void) {
  Dl_info unused;
  struct link_map *map = NULL;
  if (!ingot_sources.file)
    return;
  const bool found = dladdr1(library_folder, &unused, (void **)&map, RTLD_DL_LINKMAP);
  // A static library is part of the program, which has no name here.
  if (realpath(found && *map->l_name ? map->l_name : "/proc/self/exe", library_folder))
    strrchr(library_folder, '/')[1] = '\0';
  else
    library_folder[0] = '\0';
}

//===- Matching names -------------------------------------------------------------------------===//

static ingot_status check_value(const ingot_model *model, const ingot_tensor_info *info,
                                const DLTensor *tensor, ingot_error *error) {
  const IngotArgument argument = {"the weight", info, tensor};
  INGOT_TRY(ingot_check_type(argument, info->shape, error));
  if (!ingot_is_on_host(tensor))
    INGOT_TRY(ingot_check_device(argument, model->device, error));
  if (!tensor->data && !ingot_is_empty(tensor))
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the weight '%s' has NULL data", info->name);
  return INGOT_OK;
}

/// Enters the tensors in `*values`, which it allocates if it is NULL. The first name that the model
/// lacks goes in `*unknown`.
static ingot_status match(const ingot_model *model, IngotNamedValues named, IngotValues *values,
                          const char **unknown, ingot_error *error) {
  if (!*values)
    *values = (IngotValues)calloc(ingot_sources.num_names + 1, sizeof **values);
  if (!*values)
    return ingot_out_of_host_memory(error);
  for (size_t i = 0; i < named.count; ++i) {
    const char *name = named.names[i];
    if (!name)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT, "a weight's name is NULL");
    size_t index = 0;
    while (index < ingot_sources.num_names && strcmp(name, ingot_sources.infos[index]->name) != 0)
      ++index;
    if (index == ingot_sources.num_names) {
      *unknown = *unknown ? *unknown : name;
      continue;
    }
    if ((*values)[index])
      return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the weight '%s' is given twice", name);
    INGOT_TRY(check_value(model, ingot_sources.infos[index], &named.tensors[i], error));
    (*values)[index] = &named.tensors[i];
  }
  return INGOT_OK;
}

static ingot_status refuse_unknown(const char *name, ingot_error *error) {
  enum { MOST_SHOWN = 3 };
  ingot_fail(error, INGOT_NOT_FOUND, "there is no weight '%s'; the model has%s", name,
             ingot_sources.num_names ? "" : " none");
  for (size_t i = 0; i < ingot_sources.num_names && i < MOST_SHOWN; ++i)
    ingot_append(error, "%s '%s'", i ? "," : "", ingot_sources.infos[i]->name);
  if (ingot_sources.num_names > MOST_SHOWN)
    ingot_append(error, " and %zu more", ingot_sources.num_names - MOST_SHOWN);
  return INGOT_NOT_FOUND;
}

/// A name that `values` lack for being a complete weights file, or NULL. Any `others` count too.
static const char *find_missing(IngotValues values, IngotValues others) {
  for (size_t i = 0; i < ingot_sources.num_sources; ++i) {
    const IngotSource *source = &ingot_sources.sources[i];
    if (!source->needed || ingot_gives_all(values, source) ||
        (others && ingot_gives_all(others, source)))
      continue;
    size_t index = source->first_name;
    while (values[index])
      ++index;
    return ingot_sources.infos[index]->name;
  }
  return NULL;
}

//===- Files ----------------------------------------------------------------------------------===//

static ingot_status open_file(const char *path, int *descriptor, ingot_error *error) {
  *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  return *descriptor < 0 ? ingot_fail_on_file(error, "read the weights file", path) : INGOT_OK;
}

/// A name that the model lacks is likely a mistake, unless the file leaves no weight out.
/// If values are laid `over` the file, the two together must be complete.
static ingot_status match_file(const ingot_model *model, const char *path, IngotValues over,
                               File *file, ingot_error *error) {
  const IngotTensorFile *contents = &file->contents;
  const char *unknown = NULL;
  ingot_status status =
      match(model, (IngotNamedValues){contents->count, contents->names, contents->tensors},
            &file->values, &unknown, error);
  const char *missing = status == INGOT_OK ? find_missing(file->values, over) : NULL;
  if (missing && over)
    status = ingot_fail(error, INGOT_NOT_FOUND, "the weight '%s' is missing", missing);
  else if (missing && unknown)
    status = refuse_unknown(unknown, error);
  if (status != INGOT_OK)
    ingot_append(error, " (in %s)", path);
  return status;
}

static void close_file(File *file) {
  ingot_close_safetensors(&file->contents);
  free((void *)file->values);
  file->values = NULL;
}

static void adopt_file(IngotWeights *weights, int descriptor, const char *path) {
  weights->descriptor = descriptor;
  (void)fstat(descriptor, &weights->opened);
  (void)snprintf(weights->path, sizeof weights->path, "%s", path);
}

/// Weights of the same names and shapes may belong to a different model. A file that the user made
/// has no fingerprint.
static ingot_status check_fingerprint(const IngotTensorFile *file, const char *path,
                                      ingot_error *error) {
  for (size_t i = 0; i < 2 * file->num_notes; i += 2)
    if (strcmp(file->notes[i], "ingot.fingerprint") == 0 &&
        strcmp(file->notes[i + 1], ingot_sources.fingerprint) != 0)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                        "%s is from another compile than the library; compile again, or name the "
                        "file when loading to use it even so",
                        path);
  return INGOT_OK;
}

static ingot_status read_own_file(const ingot_model *model, IngotValues given, File *file,
                                  ingot_error *error) {
  IngotWeights *weights = model->upkeep;
  if (weights->descriptor < 0 && !ingot_sources.file) {
    const char *start = ingot_payload_weights() + ingot_sources.embedded_file;
    INGOT_TRY(ingot_parse_safetensors(start + INGOT_ALIGNMENT, *(const uint64_t *)start,
                                      "the library", &file->contents, error));
    return match_file(model, "the library", given, file, error);
  }
  const bool is_beside = weights->descriptor < 0;
  if (is_beside) {
    // The working folder may have another model's file of that name.
    if (!*library_folder)
      return ingot_fail(error, INGOT_NOT_FOUND,
                        "the library is in no folder, so it cannot find %s; name the weights file "
                        "when loading it",
                        ingot_sources.file);
    char path[PATH_MAX + NAME_MAX];
    int descriptor = -1;
    (void)snprintf(path, sizeof path, "%s%s", library_folder, ingot_sources.file);
    INGOT_TRY(open_file(path, &descriptor, error));
    adopt_file(weights, descriptor, path);
  }
  struct stat now;
  if (fstat(weights->descriptor, &now) != 0 || now.st_size != weights->opened.st_size ||
      memcmp(&now.st_mtim, &weights->opened.st_mtim, sizeof now.st_mtim) != 0)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "these weights are folded with others from %s, which has been overwritten "
                      "since the model was loaded; give all the weights, or load the model again",
                      weights->path);
  INGOT_TRY(ingot_map_safetensors(weights->descriptor, weights->path, &file->contents, error));
  if (is_beside)
    INGOT_TRY(check_fingerprint(&file->contents, weights->path, error));
  return match_file(model, weights->path, given, file, error);
}

//===- Replacing ------------------------------------------------------------------------------===//

/// A CPU model begins by sharing the library's pages, which are read-only.
static ingot_status make_writable(ingot_model *model, ingot_error *error) {
  IngotWeights *weights = model->upkeep;
  if (model->device.device_type != kDLCPU || weights->host_copy)
    return INGOT_OK;
  // Vector loads may look a little past the last weight.
  INGOT_TRY(ingot_allocate(model, ingot_library.weight_bytes + INGOT_ALIGNMENT, "the weights",
                           &weights->host_copy, error));
  if (ingot_sources.prepared)
    memcpy(weights->host_copy, model->weights, ingot_library.weight_bytes);
  model->weights = weights->host_copy;
  return INGOT_OK;
}

static ingot_status apply(IngotUpdate *update, File *own) {
  ingot_model *model = update->model;
  if (ingot_update_reads_file(update)) {
    INGOT_TRY(read_own_file(model, update->given, own, update->error));
    update->file = own->values;
  }
  // Queued work may be reading the old weights, or still writing the new ones.
  if (!update->first && ingot_library.backend->drain)
    INGOT_TRY(ingot_library.backend->drain(model, update->error));
  INGOT_TRY(ingot_check_update(update));
  INGOT_TRY(make_writable(model, update->error));
  return ingot_apply_update(update);
}

/// Updates the model with `named` and whatever `given` holds already.
static ingot_status update(ingot_model *model, IngotNamedValues named, File *given, bool first,
                           ingot_error *error) {
  const char *unknown = NULL;
  INGOT_TRY(match(model, named, &given->values, &unknown, error));
  if (unknown)
    return refuse_unknown(unknown, error);
  IngotWeights *weights = model->upkeep;
  IngotUpdate change = {model, given->values, NULL, weights->held, first, error};
  File own = {0};
  pthread_rwlock_wrlock(&weights->lock);
  const ingot_status status = apply(&change, &own);
  pthread_rwlock_unlock(&weights->lock);
  close_file(&own);
  return status;
}

static ingot_status read_given(ingot_model *model, const char *path, bool first, File *given,
                               ingot_error *error) {
  int descriptor = -1;
  INGOT_TRY(open_file(path, &descriptor, error));
  ingot_status status = ingot_map_safetensors(descriptor, path, &given->contents, error);
  if (status == INGOT_OK)
    status = match_file(model, path, NULL, given, error);
  if (status == INGOT_OK && first && !find_missing(given->values, NULL)) {
    // It takes the place of the file beside the library.
    adopt_file(model->upkeep, descriptor, path);
    close_file(given);
  } else {
    close(descriptor);
  }
  return status;
}

static ingot_status update_from(ingot_model *model, const char *path, IngotNamedValues named,
                                bool first, ingot_error *error) {
  File given = {0};
  ingot_status status = path ? read_given(model, path, first, &given, error) : INGOT_OK;
  if (status == INGOT_OK)
    status = update(model, named, &given, first, error);
  close_file(&given);
  return status;
}

ingot_status ingot_weights_replace(ingot_model *model, IngotNamedValues values,
                                   ingot_error *error) {
  return values.count ? update_from(model, NULL, values, false, error) : INGOT_OK;
}

ingot_status ingot_weights_replace_from(ingot_model *model, const char *path, ingot_error *error) {
  return update_from(model, path, (IngotNamedValues){0}, false, error);
}

//===- The model ------------------------------------------------------------------------------===//

ingot_status ingot_weights_open(ingot_model *model, const char *path, ingot_error *error) {
  IngotWeights *weights = model->upkeep = calloc(1, sizeof *weights);
  if (!weights)
    return ingot_out_of_host_memory(error);
  weights->descriptor = -1;
  // By default, a stream of runs from several threads would keep a writer out for ever.
  weights->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  weights->held = (char **)calloc(ingot_sources.num_sources + 1, sizeof *weights->held);
  if (!weights->held)
    return ingot_out_of_host_memory(error);
  if (ingot_sources.prepared && !path)
    return INGOT_OK;
  return update_from(model, path, (IngotNamedValues){0}, !ingot_sources.prepared, error);
}

void ingot_weights_close(ingot_model *model) {
  IngotWeights *weights = model->upkeep;
  if (!weights)
    return;
  for (size_t i = 0; weights->held && i < ingot_sources.num_sources; ++i)
    free(weights->held[i]);
  free((void *)weights->held);
  ingot_release(model, weights->host_copy);
  if (weights->descriptor >= 0)
    close(weights->descriptor);
  pthread_rwlock_destroy(&weights->lock);
  free(weights);
}

void ingot_weights_pin(const ingot_model *model) { pthread_rwlock_rdlock(&model->upkeep->lock); }
void ingot_weights_unpin(const ingot_model *model) { pthread_rwlock_unlock(&model->upkeep->lock); }

const char *ingot_first_state(const ingot_model *model, size_t index) {
  // The states come first among the sources, in order.
  const char *held = model->upkeep->held[index];
  return held ? held : ingot_payload_state(index);
}
