#include "core/backend.h"

#include <inttypes.h>

ingot_status ingot_allocate(ingot_model *model, int64_t bytes, const char *purpose, char **data,
                            ingot_error *error) {
  *data = NULL;
  if (bytes == 0)
    return INGOT_OK;

  const ingot_allocator *allocator = &model->allocator;
  void *memory = NULL;
  if (!allocator->allocate) {
    const ingot_status status = ingot_library.backend->allocate(model, bytes, &memory, error);
    if (status != INGOT_OK)
      ingot_append(error, " (for %s)", purpose);
    *data = memory;
    return status;
  }

  memory = allocator->allocate(allocator->user, model->device, bytes, INGOT_ALIGNMENT);
  if (!memory)
    return ingot_fail(error, INGOT_OUT_OF_MEMORY,
                      "the caller's allocator refused %" PRId64 " bytes (for %s)", bytes, purpose);
  if ((uintptr_t)memory % INGOT_ALIGNMENT != 0) {
    allocator->release(allocator->user, model->device, memory);
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the caller's allocator returned memory that is not %d-byte aligned",
                      INGOT_ALIGNMENT);
  }
  *data = memory;
  return INGOT_OK;
}

void ingot_release(ingot_model *model, char *data) {
  if (!data)
    return;
  if (model->allocator.allocate)
    model->allocator.release(model->allocator.user, model->device, data);
  else
    ingot_library.backend->release(model, data);
}

ingot_status ingot_grow_workspace(ingot_context *context, int64_t bytes, ingot_error *error) {
  // Sizes that creep upward, as a sequence's length does, must not reallocate on every call.
  const int64_t roomy = context->workspace_bytes + (context->workspace_bytes / 2);
  context->workspace_bytes = 0;
  if (roomy > bytes &&
      ingot_allocate(context->model, roomy, "", &context->workspace, NULL) == INGOT_OK)
    bytes = roomy;
  else
    INGOT_TRY(ingot_allocate(context->model, bytes, "the workspace", &context->workspace, error));
  context->workspace_bytes = bytes;
  return INGOT_OK;
}
