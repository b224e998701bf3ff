#include "core/check.h"

#include <inttypes.h>

// Messages are built in pieces: `refuse` names the tensor, and the rest is appended.

static ingot_status refuse(IngotArgument argument, const char *text, ingot_error *error) {
  return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s '%s' %s", argument.role, argument.info->name,
                    text);
}

static void append_list(ingot_error *error, const int64_t *values, int32_t count, bool wildcards) {
  ingot_append(error, "[");
  for (int32_t i = 0; i < count; ++i) {
    if (wildcards && values[i] < 0)
      ingot_append(error, "%s*", i ? ", " : "");
    else
      ingot_append(error, "%s%" PRId64, i ? ", " : "", values[i]);
  }
  ingot_append(error, "]");
}

static void append_dtype(ingot_error *error, DLDataType dtype) {
  // By DLPack's code. The names from bool on imply their width.
  static const char *const names[] = {"int",           "uint",
                                      "float",         "handle",
                                      "bfloat",        "complex",
                                      "bool",          "float8_e3m4",
                                      "float8_e4m3",   "float8_e4m3b11fnuz",
                                      "float8_e4m3fn", "float8_e4m3fnuz",
                                      "float8_e5m2",   "float8_e5m2fnuz",
                                      "float8_e8m0fnu"};
  if (dtype.code < kDLBool)
    ingot_append(error, "%s%d", names[dtype.code], dtype.bits);
  else if (dtype.code < sizeof names / sizeof *names && dtype.bits == 8)
    ingot_append(error, "%s", names[dtype.code]);
  else
    ingot_append(error, "DLPack code %d with %d bits", dtype.code, dtype.bits);
  if (dtype.lanes != 1)
    ingot_append(error, " with %d lanes", dtype.lanes);
}

static void append_device(ingot_error *error, DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost)
    ingot_append(error, "the CPU");
  else if (device.device_type == kDLCUDA)
    ingot_append(error, "cuda:%d", device.device_id);
  else
    ingot_append(error, "a device of DLPack type %d", (int)device.device_type);
}

ingot_status ingot_check_type(IngotArgument argument, const int64_t *shape, ingot_error *error) {
  const DLTensor *tensor = argument.tensor;
  const ingot_tensor_info *info = argument.info;
  if (tensor->dtype.code != info->dtype.code || tensor->dtype.bits != info->dtype.bits ||
      tensor->dtype.lanes != info->dtype.lanes) {
    refuse(argument, "has dtype ", error);
    append_dtype(error, tensor->dtype);
    ingot_append(error, ", expected ");
    append_dtype(error, info->dtype);
    return INGOT_INVALID_ARGUMENT;
  }
  if (tensor->ndim != info->ndim) {
    refuse(argument, "has", error);
    ingot_append(error, " rank %d, expected rank %d and shape ", tensor->ndim, info->ndim);
    append_list(error, shape, info->ndim, true);
    return INGOT_INVALID_ARGUMENT;
  }
  if (info->ndim > 0 && !tensor->shape)
    return refuse(argument, "has a NULL shape", error);

  for (int32_t axis = 0; axis < info->ndim; ++axis) {
    if (tensor->shape[axis] >= 0 && (shape[axis] < 0 || tensor->shape[axis] == shape[axis]))
      continue;
    refuse(argument, "has shape ", error);
    append_list(error, tensor->shape, info->ndim, false);
    ingot_append(error, ", expected ");
    append_list(error, shape, info->ndim, true);
    return INGOT_INVALID_ARGUMENT;
  }
  return INGOT_OK;
}

bool ingot_is_on_host(const DLTensor *tensor) {
  return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost;
}

static bool is_on(const DLTensor *tensor, DLDevice device) {
  if (tensor->device.device_type == kDLCUDAManaged)
    return true;
  if (device.device_type == kDLCPU)
    return ingot_is_on_host(tensor);
  return tensor->device.device_type == kDLCUDA && tensor->device.device_id == device.device_id;
}

ingot_status ingot_check_device(IngotArgument argument, DLDevice device, ingot_error *error) {
  if (is_on(argument.tensor, device))
    return INGOT_OK;
  refuse(argument, "is on ", error);
  append_device(error, argument.tensor->device);
  ingot_append(error, ", but the model is on ");
  append_device(error, device);
  return INGOT_INVALID_ARGUMENT;
}

void ingot_strides_in_order(const int32_t *order, const int64_t *shape, int32_t ndim,
                            int64_t *strides) {
  uint64_t stride = 1;
  for (int32_t i = ndim - 1; i >= 0; --i) {
    const int32_t axis = order ? order[i] : i;
    strides[axis] = (int64_t)stride;
    stride *= shape[axis] > 1 ? shape[axis] : 1;
  }
}

void ingot_dense_strides(const ingot_tensor_info *info, const int64_t *shape, int64_t *strides) {
  ingot_strides_in_order(info->order, shape, info->ndim, strides);
}

static ingot_status check_strides(IngotArgument argument, ingot_error *error) {
  const DLTensor *tensor = argument.tensor;
  int64_t expected[tensor->ndim + 1];
  int64_t contiguous[tensor->ndim + 1];
  ingot_dense_strides(argument.info, tensor->shape, expected);
  const int64_t *strides = tensor->strides;
  if (!strides) {
    ingot_strides_in_order(NULL, tensor->shape, tensor->ndim, contiguous);
    strides = contiguous;
  }

  for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] == 1 || strides[axis] == expected[axis])
      continue;
    refuse(argument, "has strides ", error);
    append_list(error, strides, tensor->ndim, false);
    ingot_append(error, ", expected ");
    append_list(error, expected, tensor->ndim, false);
    return INGOT_INVALID_ARGUMENT;
  }
  return INGOT_OK;
}

bool ingot_is_empty(const DLTensor *tensor) {
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    if (tensor->shape[axis] == 0)
      return true;
  return false;
}

ingot_status ingot_check_memory(IngotArgument argument, size_t alignment, char **data,
                                int64_t *bytes, ingot_error *error) {
  const DLTensor *tensor = argument.tensor;
  const size_t element_bytes = tensor->dtype.bits / 8;
  *data = NULL;
  *bytes = 0;
  if (ingot_is_empty(tensor))
    return INGOT_OK;
  *bytes = (int64_t)element_bytes;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    if (__builtin_mul_overflow(*bytes, tensor->shape[axis], bytes))
      return refuse(argument, "has more bytes than fit in 63 bits", error);

  INGOT_TRY(check_strides(argument, error));
  if (!tensor->data)
    return refuse(argument, "has NULL data", error);
  *data = (char *)tensor->data + tensor->byte_offset;
  if (alignment < element_bytes)
    alignment = element_bytes;
  if ((uintptr_t)*data & (alignment - 1)) {
    refuse(argument, "is at", error);
    ingot_append(error, " %p, which is not %zu-byte aligned", (void *)*data, alignment);
    return INGOT_INVALID_ARGUMENT;
  }
  return INGOT_OK;
}

static IngotArgument argument_of(const ingot_entry_info *entry, size_t index) {
  if (index < entry->num_inputs)
    return (IngotArgument){"input", entry->inputs[index], NULL};
  return (IngotArgument){"output", entry->outputs[index - entry->num_inputs], NULL};
}

static bool overlaps(const IngotCall *call, size_t index, const char *other, int64_t other_bytes) {
  const uintptr_t begin = (uintptr_t)call->tensors[index];
  return (uintptr_t)other < begin + call->tensor_bytes[index] &&
         begin < (uintptr_t)other + other_bytes;
}

ingot_status ingot_check_overlap(const IngotCall *call) {
  const ingot_entry_info *entry = call->entry->info;
  const ingot_context *context = call->context;
  const size_t count = entry->num_inputs + entry->num_outputs;
  for (size_t i = 0; i < count; ++i) {
    if (overlaps(call, i, context->workspace, context->workspace_bytes))
      return refuse(argument_of(entry, i),
                    i < entry->num_inputs
                        ? "lies in memory that the context lent until this run; pass a copy"
                        : "lies in memory that the context lent; set its data to NULL again",
                    call->error);
    if (overlaps(call, i, context->state, ingot_library.state_bytes))
      return refuse(argument_of(entry, i),
                    "lies in the context's state, which a run may write; pass a copy", call->error);
    if (i < entry->num_inputs && !(entry->inputs[i]->flags & INGOT_TENSOR_WRITTEN))
      continue;
    for (size_t j = 0; j < count; ++j) {
      if (i == j || !overlaps(call, i, call->tensors[j], call->tensor_bytes[j]))
        continue;
      const IngotArgument victim = argument_of(entry, j);
      refuse(argument_of(entry, i), "is written, so it must not overlap", call->error);
      ingot_append(call->error, " %s '%s'", victim.role, victim.info->name);
      return INGOT_INVALID_ARGUMENT;
    }
  }
  return INGOT_OK;
}

static ingot_status refuse_axis(IngotCall *call, int input, int axis) {
  refuse(argument_of(call->entry->info, input), "has", call->error);
  ingot_append(call->error, " size %" PRId64 " on axis %d, expected ",
               call->inputs[input].shape[axis], axis);
  return INGOT_INVALID_ARGUMENT;
}

ingot_status ingot_refuse_range(IngotCall *call, int input, int axis, int64_t min, int64_t max) {
  refuse_axis(call, input, axis);
  if (max == INT64_MAX)
    ingot_append(call->error, "at least %" PRId64, min);
  else
    ingot_append(call->error, "%" PRId64 " to %" PRId64, min, max);
  return INGOT_INVALID_ARGUMENT;
}

ingot_status ingot_refuse_form(IngotCall *call, int input, int axis, const char *form) {
  refuse_axis(call, input, axis);
  ingot_append(call->error, "a size of the form %s", form);
  return INGOT_INVALID_ARGUMENT;
}

ingot_status ingot_refuse_size(IngotCall *call, int input, int axis, int64_t expected,
                               const char *formula) {
  refuse_axis(call, input, axis);
  ingot_append(call->error, "%" PRId64 " (%s)", expected, formula);
  return INGOT_INVALID_ARGUMENT;
}

ingot_status ingot_refuse_guard(IngotCall *call, const char *text) {
  const ingot_entry_info *entry = call->entry->info;
  ingot_fail(call->error, INGOT_INVALID_ARGUMENT,
             "the inputs break a guard that the model was exported under: %s (", text);
  for (size_t i = 0; i < entry->num_inputs; ++i) {
    ingot_append(call->error, "%s'%s' has shape ", i ? ", " : "", entry->inputs[i]->name);
    append_list(call->error, call->inputs[i].shape, call->inputs[i].ndim, false);
  }
  ingot_append(call->error, ")");
  return INGOT_INVALID_ARGUMENT;
}
