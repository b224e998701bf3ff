#include "core/stages.h"

#include "core/check.h"

#include <inttypes.h>

/// Sums and small multiples of such a size cannot overflow.
static const int64_t largest_size = (int64_t)1 << 44;

static void select_stage(IngotCall *call, int stage) {
  call->symbols[call->entry->num_symbols - 1] = stage;
}

static void ask(IngotCall *call, int question) {
  select_stage(call, question);
  call->entry->body(call);
}

ingot_status ingot_run_stage(IngotCall *call, int stage) {
  const int64_t reserved = call->workspace_bytes;
  ask(call, INGOT_STAGE_WORKSPACE);
  if (call->workspace_bytes < 0)
    return ingot_fail(call->error, INGOT_OUT_OF_MEMORY,
                      "the data gives a tensor more bytes than any memory holds");
  call->workspace_bytes = max_of(call->workspace_bytes, reserved);
  select_stage(call, stage);
  INGOT_TRY(ingot_library.backend->run(call->context, call, call->stream));
  call->kept_bytes = call->workspace_bytes;
  call->begun = 1;
  return INGOT_OK;
}

ingot_status ingot_fetch(IngotCall *call, int question, int64_t *word) {
  const IngotBackend *backend = ingot_library.backend;
  ask(call, question);
  INGOT_TRY(backend->transfer(call->context, word, call->located, sizeof *word, INGOT_COPY_TO_HOST,
                              call->stream, call->error));
  return backend->synchronize(call->context, call->error);
}

ingot_status ingot_deliver(IngotCall *call, int question, int output, const int64_t *shape) {
  const ingot_tensor_info *info = call->entry->info->outputs[output];
  DLTensor *tensor = &call->outputs[output];
  const bool lent = !tensor->data;
  if (lent) {
    tensor->device = call->context->model->device;
    tensor->dtype = info->dtype;
    tensor->byte_offset = 0;
  }
  int64_t bytes = info->dtype.bits / 8;
  for (int32_t axis = 0; axis < info->ndim; ++axis)
    bytes *= tensor->shape[axis] = shape[axis];
  if (tensor->strides)
    ingot_dense_strides(info, shape, tensor->strides);
  if (bytes == 0)
    return INGOT_OK;

  ask(call, question);
  if (lent) {
    tensor->data = call->located;
    return INGOT_OK;
  }
  const size_t index = call->entry->info->num_inputs + output;
  if (bytes > call->tensor_bytes[index])
    return ingot_fail(call->error, INGOT_FAULT,
                      "output '%s' has room for %" PRId64 " bytes, but the data gives it %" PRId64,
                      info->name, call->tensor_bytes[index], bytes);
  return ingot_library.backend->transfer(call->context, call->tensors[index], call->located, bytes,
                                         INGOT_COPY_ON_DEVICE, call->stream, call->error);
}

ingot_status ingot_check_size(IngotCall *call, int64_t size, int64_t min, int64_t max,
                              const char *place) {
  min = max_of(min, -largest_size);
  max = min_of(max, largest_size);
  if (size >= min && size <= max)
    return INGOT_OK;
  return ingot_fail(call->error, INGOT_FAULT,
                    "the data gives %" PRId64 ", but the model needs at %s %" PRId64 "%s", size,
                    size < min ? "least" : "most", size < min ? min : max, place);
}

ingot_status ingot_fail_check(IngotCall *call, const char *text) {
  // A kernel's fault may be the cause, and must not be left for the next call.
  INGOT_TRY(ingot_library.backend->synchronize(call->context, call->error));
  return ingot_fail(call->error, INGOT_FAULT, "%s", text);
}
