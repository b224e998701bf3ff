// The function table: handles, options, and the rule that a context serves one call at a time.

#include "core/call.h"
#include "core/checkpoint.h"
#include "core/payload.h"
#include "core/sources.h"
#include "core/weights.h"

#include <stdlib.h>
#include <string.h>

static ingot_api api;

static ingot_status refuse_null(const char *what, ingot_error *error) {
  return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the %s is NULL", what);
}

/// Copies a struct that begins with struct_size into zeroed `to`. A caller with an older header
/// gets defaults, and one with a newer header is refused only for an option that it has set.
static ingot_status read_options(void *to, size_t known, const void *from, const char *type,
                                 ingot_error *error) {
  if (!from)
    return INGOT_OK;
  size_t given = 0;
  memcpy(&given, from, sizeof given);
  if (given == 0 || given % sizeof given != 0 || given > 4096)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(%s)",
                      given, type);
  for (size_t i = known; i < given; ++i)
    if (((const char *)from)[i] != 0)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                        "%s sets an option that is newer than this library (ingot %s)", type,
                        ingot_library.compiler_version);
  memcpy(to, from, given < known ? given : known);
  return INGOT_OK;
}

static void model_free(ingot_model *model) {
  if (!model)
    return;
  ingot_weights_close(model);
  if (model->mesh)
    model->mesh->close(model);
  free(model->mesh);
  ingot_library.backend->unload(model);
  free(model);
}

static ingot_status model_load(const ingot_model_options *given, ingot_model **result,
                               ingot_error *error) {
  if (!result)
    return refuse_null("place for the model", error);
  *result = NULL;
  ingot_model_options options = {0};
  ingot_allocator allocator = {0};
  INGOT_TRY(read_options(&options, sizeof options, given, "ingot_model_options", error));
  INGOT_TRY(
      read_options(&allocator, sizeof allocator, options.allocator, "ingot_allocator", error));
  if (options.allocator && !(allocator.allocate && allocator.release))
    return refuse_null("allocator's allocate or release", error);
  if (options.device_id < 0 || options.device_id > INT32_MAX)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "device_id is %lld, which is no ordinal",
                      (long long)options.device_id);

  if (!ingot_payload_is_whole())
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the library of the model '%s' is truncated; copy or compile it again",
                      ingot_library.info->name);

  ingot_model *model = calloc(1, ingot_library.backend->model_size);
  if (!model)
    return ingot_out_of_host_memory(error);
  model->api = &api;
  model->variant = ingot_library.variants;
  model->device = (DLDevice){ingot_library.info->device_type, (int32_t)options.device_id};
  model->allocator = allocator;
  ingot_status status = ingot_library.mesh
                            ? ingot_library.mesh->load(model, options.communicator, error)
                            : ingot_library.backend->load(model, error);
  if (status == INGOT_OK)
    status = ingot_weights_open(model, options.weights, error);
  if (status == INGOT_OK)
    *result = model;
  else
    model_free(model);
  return status;
}

static void context_free(ingot_context *context) {
  if (!context)
    return;
  ingot_library.backend->close(context);
  ingot_release(context->model, context->workspace);
  ingot_release(context->model, context->state);
  free(context);
}

static ingot_status open_context(ingot_context *context, ingot_error *error) {
  INGOT_TRY(ingot_allocate(context->model, ingot_library.state_bytes, "the state", &context->state,
                           error));
  return ingot_library.backend->open(context, error);
}

static ingot_status context_create(ingot_model *model, const ingot_context_options *given,
                                   ingot_context **result, ingot_error *error) {
  if (!result)
    return refuse_null("place for the context", error);
  *result = NULL;
  if (!model)
    return refuse_null("model", error);
  ingot_context_options options = {0};
  INGOT_TRY(read_options(&options, sizeof options, given, "ingot_context_options", error));
  if (options.num_threads < 0)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "num_threads is negative");
  if (options.flags & ~(uint32_t)(INGOT_CONTEXT_NO_GRAPHS | INGOT_CONTEXT_NO_OVERLAP))
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the flags %#x include one that this library (ingot %s) does not know",
                      options.flags, ingot_library.compiler_version);

  ingot_context *context = calloc(1, ingot_library.backend->context_size);
  if (!context)
    return ingot_out_of_host_memory(error);
  context->api = &api;
  context->model = model;
  context->options = options;
  if (model->mesh && options.num_threads == 0)
    context->options.num_threads = model->mesh->threads;
  ingot_weights_pin(model);
  const ingot_status status = open_context(context, error);
  ingot_weights_unpin(model);
  if (status == INGOT_OK)
    *result = context;
  else
    context_free(context);
  return status;
}

static ingot_status claim(ingot_context *context, ingot_error *error) {
  if (!context)
    return refuse_null("context", error);
  if (atomic_exchange_explicit(&context->busy, true, memory_order_acquire))
    return ingot_fail(error, INGOT_BUSY,
                      "another thread is using this context; give each thread its own");
  ingot_weights_pin(context->model);
  return INGOT_OK;
}

static ingot_status unclaim(ingot_context *context, ingot_status status) {
  ingot_weights_unpin(context->model);
  atomic_store_explicit(&context->busy, false, memory_order_release);
  return status;
}

static ingot_status output_shapes(const ingot_model *model, const char *entry,
                                  const DLTensor *inputs, size_t num_inputs, DLTensor *outputs,
                                  size_t num_outputs, ingot_error *error) {
  if (!model)
    return refuse_null("model", error);
  return ingot_call_output_shapes(model, entry, inputs, num_inputs, outputs, num_outputs, error);
}

static ingot_status run(ingot_context *context, const char *entry, const DLTensor *inputs,
                        size_t num_inputs, DLTensor *outputs, size_t num_outputs, void *stream,
                        ingot_error *error) {
  INGOT_TRY(claim(context, error));
  if (context->model->mesh)
    ++context->model->mesh->runs;
  return unclaim(context, ingot_call_run(context, entry, inputs, num_inputs, outputs, num_outputs,
                                         stream, error));
}

static ingot_status synchronize(ingot_context *context, ingot_error *error) {
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_library.backend->synchronize(context, error));
}

static ingot_status state_read(ingot_context *context, const char *name, const DLTensor *to,
                               void *stream, ingot_error *error) {
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_call_state_copy(context, name, to, false, stream, error));
}

static ingot_status state_write(ingot_context *context, const char *name, const DLTensor *from,
                                void *stream, ingot_error *error) {
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_call_state_copy(context, name, from, true, stream, error));
}

static ingot_status state_reset(ingot_context *context, const char *name, void *stream,
                                ingot_error *error) {
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_call_state_reset(context, name, stream, error));
}

static ingot_status state_view(ingot_context *context, const char *name, DLTensor *view,
                               ingot_error *error) {
  if (!context || !name || !view)
    return refuse_null("context, the state's name or the view", error);
  return ingot_call_state_view(context, name, view, error);
}

static ingot_status state_save(ingot_context *context, const char *path, ingot_error *error) {
  if (!path)
    return refuse_null("path", error);
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_save_checkpoint(context, path, error));
}

static ingot_status state_load(ingot_context *context, const char *path, ingot_error *error) {
  if (!path)
    return refuse_null("path", error);
  INGOT_TRY(claim(context, error));
  return unclaim(context, ingot_load_checkpoint(context, path, error));
}

static ingot_status device_allocate(ingot_model *model, size_t bytes, void **data,
                                    ingot_error *error) {
  if (!model || !data)
    return refuse_null("model or the place for the address", error);
  *data = NULL;
  return bytes ? ingot_library.backend->allocate(model, bytes, data, error) : INGOT_OK;
}

static void device_free(ingot_model *model, void *data) {
  if (model && data)
    ingot_library.backend->release(model, data);
}

static ingot_status device_copy(ingot_model *model, void *to, const void *from, size_t bytes,
                                ingot_copy_kind kind, ingot_error *error) {
  if (kind < INGOT_COPY_TO_DEVICE || kind > INGOT_COPY_ON_DEVICE)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%d is not an ingot_copy_kind", kind);
  if (bytes == 0)
    return INGOT_OK;
  if (!model || !to || !from)
    return refuse_null("model, the source or the destination", error);
  return ingot_library.backend->copy(model, to, from, bytes, kind, error);
}

static ingot_status tuning(ingot_model *model, char *text, size_t capacity, size_t *length,
                           ingot_error *error) {
  if (!model || !length || (capacity > 0 && !text))
    return refuse_null("model, the text or the place for the length", error);
  if (!ingot_library.backend->tuning)
    return ingot_refuse_tuning(error);
  return ingot_library.backend->tuning(model, text, capacity, length, error);
}

static ingot_status weights_write(ingot_model *model, const char *const *names,
                                  const DLTensor *values, size_t count, ingot_error *error) {
  if (!model || (count > 0 && !(names && values)))
    return refuse_null("model, or the array of names or of values", error);
  return ingot_weights_replace(model, (IngotNamedValues){count, names, values}, error);
}

static ingot_status weights_load(ingot_model *model, const char *path, ingot_error *error) {
  if (!model || !path)
    return refuse_null("model or the path", error);
  return ingot_weights_replace_from(model, path, error);
}

static ingot_status model_rank(const ingot_model *model, int32_t *rank, int32_t *num_ranks,
                               DLDevice *device, ingot_error *error) {
  if (!model || !rank || !num_ranks || !device)
    return refuse_null("model, or a place for an answer", error);
  *rank = model->mesh ? model->mesh->rank : 0;
  *num_ranks = model->mesh ? model->mesh->size : 1;
  *device = model->device;
  return INGOT_OK;
}

static ingot_api api = {
    .struct_size = sizeof api,
    .api_version = INGOT_API_VERSION,
    .model_load = model_load,
    .model_free = model_free,
    .context_create = context_create,
    .context_free = context_free,
    .output_shapes = output_shapes,
    .run = run,
    .synchronize = synchronize,
    .state_read = state_read,
    .state_write = state_write,
    .state_reset = state_reset,
    .device_allocate = device_allocate,
    .device_free = device_free,
    .device_copy = device_copy,
    .tuning = tuning,
    .weights_write = weights_write,
    .weights_load = weights_load,
    .model_rank = model_rank,
    .state_view = state_view,
    .state_save = state_save,
    .state_load = state_load,
};

/// Runs when the library is loaded, before any thread can ask for the table. In a static library,
/// the priority puts it before the program's own constructors.
__attribute__((constructor(101))) static void complete_api(void) {
  ingot_library.info->metadata = ingot_payload_is_whole() ? ingot_payload_metadata() : "{}";
  ingot_library.info->num_weights = ingot_sources.num_names;
  ingot_library.info->weights = ingot_sources.infos;
  ingot_weights_locate();
  api.info = ingot_library.info;
  api.compiler_version = ingot_library.compiler_version;
}

const ingot_api *ingot_library_api(void) { return &api; }
