// Scratch arrays are on the stack, since a run must not allocate. Their lengths come from the
// library, never from the caller, and have one to spare so that none is empty.

#include "core/call.h"

#include "core/check.h"
#include "core/sources.h"
#include "core/weights.h"

#include <string.h>

static ingot_status find_entry(const ingot_model *model, const char *name, const IngotEntry **entry,
                               ingot_error *error) {
  const ingot_model_info *info = ingot_library.info;
  for (size_t i = 0; i < info->num_entries; ++i) {
    if (name ? strcmp(name, info->entries[i]->name) == 0 : info->num_entries == 1) {
      *entry = &model->variant->entries[i];
      return INGOT_OK;
    }
  }
  if (name)
    ingot_fail(error, INGOT_NOT_FOUND, "there is no entry point '%s'; the model has", name);
  else
    ingot_fail(error, INGOT_NOT_FOUND, "name an entry point; the model has");
  for (size_t i = 0; i < info->num_entries; ++i)
    ingot_append(error, "%s '%s'", i ? "," : "", info->entries[i]->name);
  return INGOT_NOT_FOUND;
}

static ingot_status check_count(const ingot_entry_info *entry, const char *role,
                                const DLTensor *tensors, size_t given, size_t expected,
                                ingot_error *error) {
  if (given != expected)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "'%s' has %zu %s%s, but the call gave %zu",
                      entry->name, expected, role, expected == 1 ? "" : "s", given);
  if (given > 0 && !tensors)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the array of %ss is NULL", role);
  return INGOT_OK;
}

/// Finds the entry, and checks all that does not depend on the size symbols or on memory.
static ingot_status begin_call(const ingot_model *model, IngotCall *call, const char *name,
                               size_t num_inputs, const DLTensor *outputs, size_t num_outputs) {
  INGOT_TRY(find_entry(model, name, &call->entry, call->error));
  const ingot_entry_info *info = call->entry->info;
  INGOT_TRY(check_count(info, "input", call->inputs, num_inputs, info->num_inputs, call->error));
  INGOT_TRY(check_count(info, "output", outputs, num_outputs, info->num_outputs, call->error));
  for (size_t i = 0; i < num_inputs; ++i) {
    const IngotArgument input = {"input", info->inputs[i], &call->inputs[i]};
    INGOT_TRY(ingot_check_type(input, input.info->shape, call->error));
  }
  return INGOT_OK;
}

static size_t count_sizes(const IngotEntry *entry) {
  size_t count = entry->num_symbols;
  for (size_t i = 0; i < entry->info->num_outputs; ++i)
    count += entry->info->outputs[i]->ndim;
  return count;
}

static ingot_status solve_sizes(IngotCall *call, int64_t *sizes, size_t count) {
  call->symbols = sizes;
  call->output_sizes = sizes + call->entry->num_symbols;
  INGOT_TRY(call->entry->sizes(call));
  // Where sizes depend on data, that is the workspace at their bounds, which may be very loose.
  const bool staged = call->entry->control;
  if (staged && (call->workspace_bytes < 0 || call->workspace_bytes > (int64_t)1 << 30))
    call->workspace_bytes = 0;
  bool valid = call->workspace_bytes >= 0;
  for (size_t i = call->entry->num_symbols; i < count; ++i)
    valid &= sizes[i] >= (staged ? -1 : 0);
  if (!valid)
    return ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
                      "these input shapes give a tensor a negative size, or one past 63 bits");
  return INGOT_OK;
}

ingot_status ingot_call_output_shapes(const ingot_model *model, const char *entry,
                                      const DLTensor *inputs, size_t num_inputs, DLTensor *outputs,
                                      size_t num_outputs, ingot_error *error) {
  IngotCall call = {.error = error, .inputs = inputs};
  INGOT_TRY(begin_call(model, &call, entry, num_inputs, outputs, num_outputs));
  const size_t count = count_sizes(call.entry);
  int64_t sizes[count + 1];
  INGOT_TRY(solve_sizes(&call, sizes, count));

  const ingot_tensor_info *const *infos = call.entry->info->outputs;
  for (size_t i = 0; i < num_outputs; ++i)
    if (infos[i]->ndim > 0 && !outputs[i].shape)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                        "output '%s' has a NULL shape, where there must be room for %d sizes",
                        infos[i]->name, infos[i]->ndim);

  const int64_t *next = call.output_sizes;
  for (size_t i = 0; i < num_outputs; ++i) {
    DLTensor *output = &outputs[i];
    output->device = model->device;
    output->dtype = infos[i]->dtype;
    output->ndim = infos[i]->ndim;
    for (int32_t axis = 0; axis < output->ndim; ++axis)
      output->shape[axis] = *next++;
    if (output->strides)
      ingot_dense_strides(infos[i], output->shape, output->strides);
  }
  return INGOT_OK;
}

static ingot_status check_placement(const ingot_model *model, IngotArgument argument, char **data,
                                    int64_t *bytes, ingot_error *error) {
  INGOT_TRY(ingot_check_device(argument, model->device, error));
  return ingot_check_memory(argument, ingot_library.backend->tensor_alignment, data, bytes, error);
}

static ingot_status check_output(const ingot_model *model, IngotArgument output,
                                 const int64_t *shape, char **data, int64_t *bytes,
                                 ingot_error *error) {
  const bool sized_by_data = output.info->flags & INGOT_TENSOR_SIZED_BY_DATA;
  *data = NULL;
  *bytes = 0;
  // The run describes an output that it lends, so that needs only room for its shape.
  if (sized_by_data && !output.tensor->data && output.tensor->ndim == output.info->ndim &&
      output.tensor->shape)
    return INGOT_OK;
  ingot_status status = ingot_check_type(output, shape, error);
  if (status == INGOT_OK)
    status = check_placement(model, output, data, bytes, error);
  if (status != INGOT_OK && sized_by_data)
    ingot_append(error, " (a run describes this output anew, so restore it before the next)");
  return status;
}

/// Only a failure in the first stage comes before any work, so no later one may pass for a refusal.
static ingot_status run_stages(IngotCall *call) {
  const ingot_status status = call->entry->control(call);
  if (!call->begun || (status != INGOT_INVALID_ARGUMENT && status != INGOT_OUT_OF_MEMORY))
    return status;
  ingot_append(call->error, " (part of the call has run)");
  return status == INGOT_INVALID_ARGUMENT ? INGOT_FAULT : status;
}

ingot_status ingot_call_run(ingot_context *context, const char *entry, const DLTensor *inputs,
                            size_t num_inputs, DLTensor *outputs, size_t num_outputs, void *stream,
                            ingot_error *error) {
  const ingot_model *model = context->model;
  IngotCall call = {.error = error, .inputs = inputs};
  INGOT_TRY(begin_call(model, &call, entry, num_inputs, outputs, num_outputs));
  const size_t count = count_sizes(call.entry);
  int64_t sizes[count + 1];
  INGOT_TRY(solve_sizes(&call, sizes, count));

  const ingot_entry_info *info = call.entry->info;
  char *data[num_inputs + num_outputs + 1];
  int64_t bytes[num_inputs + num_outputs + 1];
  for (size_t i = 0; i < num_inputs; ++i) {
    const IngotArgument input = {"input", info->inputs[i], &inputs[i]};
    INGOT_TRY(check_placement(model, input, &data[i], &bytes[i], error));
  }
  const int64_t *shape = call.output_sizes;
  for (size_t i = 0; i < num_outputs; ++i) {
    const IngotArgument output = {"output", info->outputs[i], &outputs[i]};
    INGOT_TRY(
        check_output(model, output, shape, &data[num_inputs + i], &bytes[num_inputs + i], error));
    shape += output.info->ndim;
  }

  call.tensors = data;
  call.tensor_bytes = bytes;
  call.weights = model->weights;
  call.coordinates = model->mesh ? model->mesh->coordinates : NULL;
  call.state = context->state;
  call.context = context;
  call.stream = stream;
  call.outputs = outputs;
  INGOT_TRY(ingot_check_overlap(&call));
  return call.entry->control ? run_stages(&call)
                             : ingot_library.backend->run(context, &call, stream);
}

static ingot_status find_state(const char *name, size_t *index, ingot_error *error) {
  const ingot_model_info *info = ingot_library.info;
  for (*index = 0; *index < info->num_states; ++*index)
    if (strcmp(name, info->states[*index]->name) == 0)
      return INGOT_OK;
  ingot_fail(error, INGOT_NOT_FOUND, "there is no state '%s'; the model has%s", name,
             info->num_states ? "" : " none");
  for (size_t i = 0; i < info->num_states; ++i)
    ingot_append(error, "%s '%s'", i ? "," : "", info->states[i]->name);
  return INGOT_NOT_FOUND;
}

ingot_status ingot_call_state_copy(ingot_context *context, const char *name, const DLTensor *tensor,
                                   bool write, void *stream, ingot_error *error) {
  if (!name || !tensor)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the state's name or tensor is NULL");
  size_t index = 0;
  INGOT_TRY(find_state(name, &index, error));

  const IngotArgument argument = {"the tensor for state", ingot_library.info->states[index],
                                  tensor};
  const bool on_host = ingot_is_on_host(tensor);
  char *data = NULL;
  int64_t bytes = 0;
  INGOT_TRY(ingot_check_type(argument, argument.info->shape, error));
  if (!on_host)
    INGOT_TRY(ingot_check_device(argument, context->model->device, error));
  INGOT_TRY(ingot_check_memory(argument, 1, &data, &bytes, error));
  if (bytes == 0)
    return INGOT_OK;
  if (ingot_sources.sources[index].parts)
    return ingot_copy_whole_state(context, index, data, on_host, write, stream, error);

  char *state = context->state + ingot_library.states[index].offset;
  ingot_copy_kind kind = INGOT_COPY_ON_DEVICE;
  if (on_host)
    kind = write ? INGOT_COPY_TO_DEVICE : INGOT_COPY_TO_HOST;
  return ingot_library.backend->transfer(context, write ? state : data, write ? data : state, bytes,
                                         kind, stream, error);
}

ingot_status ingot_call_state_view(ingot_context *context, const char *name, DLTensor *view,
                                   ingot_error *error) {
  size_t index = 0;
  INGOT_TRY(find_state(name, &index, error));
  const ingot_tensor_info *info = ingot_library.info->states[index];
  if (info->ndim > 0 && !view->shape)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the view has a NULL shape, where there must be room for %d sizes",
                      info->ndim);
  const IngotExtent extent = ingot_library.states[index];
  view->data = extent.bytes > 0 ? context->state + extent.offset : NULL;
  view->byte_offset = 0;
  view->device = context->model->device;
  view->dtype = info->dtype;
  view->ndim = info->ndim;
  for (int32_t axis = 0; axis < info->ndim; ++axis)
    view->shape[axis] = info->shape[axis];
  if (ingot_sources.sources[index].parts)
    ingot_shape_of_part(ingot_sources.sources[index].parts, info->order, view->shape);
  if (view->strides)
    ingot_dense_strides(info, view->shape, view->strides);
  return INGOT_OK;
}

ingot_status ingot_call_state_reset(ingot_context *context, const char *name, void *stream,
                                    ingot_error *error) {
  size_t begin = 0;
  size_t end = ingot_library.info->num_states;
  if (name) {
    INGOT_TRY(find_state(name, &begin, error));
    end = begin + 1;
  }
  for (size_t i = begin; i < end; ++i) {
    const IngotExtent extent = ingot_library.states[i];
    if (extent.bytes > 0)
      INGOT_TRY(ingot_library.backend->transfer(context, context->state + extent.offset,
                                                ingot_first_state(context->model, i), extent.bytes,
                                                INGOT_COPY_TO_DEVICE, stream, error));
  }
  return INGOT_OK;
}
