// Checks of the caller's tensors against what a library was compiled for.

#ifndef INGOT_RUNTIME_CORE_CHECK_H
#define INGOT_RUNTIME_CORE_CHECK_H

#include "core/backend.h"

/// A tensor in the role that messages call it by: "input", "output" or "state".
typedef struct {
  const char *role;
  const ingot_tensor_info *info;
  const DLTensor *tensor;
} IngotArgument;

/// Checks the dtype, the rank, and each size that `shape` does not give as -1.
ingot_status ingot_check_type(IngotArgument argument, const int64_t *shape, ingot_error *error);

/// Plain or pinned memory. Managed memory counts as the model's device's, whichever that is.
bool ingot_is_on_host(const DLTensor *tensor);
/// Checks that kernels on `device` can address the tensor.
ingot_status ingot_check_device(IngotArgument argument, DLDevice device, ingot_error *error);

bool ingot_is_empty(const DLTensor *tensor);

/// Checks the strides and the address of a tensor of the right type, and finds its bytes. The
/// address of an empty tensor is NULL.
ingot_status ingot_check_memory(IngotArgument argument, size_t alignment, char **data,
                                int64_t *bytes, ingot_error *error);

/// Checks that no tensor that the call writes shares memory with another, and that none lies in the
/// context's own memory.
ingot_status ingot_check_overlap(const IngotCall *call);

/// The strides, in elements, of a dense tensor. A NULL `order` is row-major.
void ingot_strides_in_order(const int32_t *order, const int64_t *shape, int32_t ndim,
                            int64_t *strides);
/// The same, in the order that `info` gives.
void ingot_dense_strides(const ingot_tensor_info *info, const int64_t *shape, int64_t *strides);

#endif // INGOT_RUNTIME_CORE_CHECK_H
