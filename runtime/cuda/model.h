// A model on a GPU: the driver, the device, and the kernels and weights that are loaded on it.

#ifndef INGOT_RUNTIME_CUDA_MODEL_H
#define INGOT_RUNTIME_CUDA_MODEL_H

#include "core/backend.h"
#include "cuda/launch.h"

typedef struct {
  CUmodule module;
  CUfunction function;
} IngotCudaLoadedFunction;

typedef struct {
  ingot_model common;
  void *library;
  IngotCudaDriver driver;
  CUdevice device;
  CUcontext context; ///< The device's primary context, which other CUDA code in the process shares.
  char device_name[256];
  int processors;
  int max_shared_bytes; ///< Of a block
  bool can_overlap;     ///< The kernels were compiled for programmatic dependent launch.
  IngotCudaLoadedFunction *functions; ///< Those of other variants stay NULL.
  CUmodule *op_modules;               ///< The kernels of custom operators, and then NULL.
  struct IngotLazy *lazy;             ///< The tuner's.
} IngotCudaModel;

ingot_status ingot_cuda_load(ingot_model *common, ingot_error *error);
void ingot_cuda_unload(ingot_model *common);

/// Returns INGOT_UNAVAILABLE if this driver or GPU cannot take the cubin.
ingot_status ingot_cuda_load_module(const IngotCudaModel *model, const void *cubin,
                                    CUmodule *module, ingot_error *error);
ingot_status ingot_cuda_load_function(IngotCudaModel *model, size_t index, const void *cubin,
                                      ingot_error *error);
void ingot_cuda_unload_function(IngotCudaModel *model, size_t index);

/// Turns a driver's result into a status. The message says that `action` failed, and why.
ingot_status ingot_cuda_check(const IngotCudaModel *model, CUresult result, const char *action,
                              ingot_error *error);

/// Calls the driver, and returns from the caller if that fails.
#define INGOT_CUDA_TRY(model, error, function, ...)                                                \
  INGOT_TRY(ingot_cuda_check(model, (model)->driver.function(__VA_ARGS__), #function, error))

/// What to restore on a thread when the runtime is done with the driver.
typedef struct {
  bool pushed;
  int capture_mode;
} IngotCudaScope;

/// Makes the model's context current. It also relaxes the thread's capture mode, without which an
/// allocation here would invalidate a stream capture anywhere in the process.
ingot_status ingot_cuda_enter(const IngotCudaModel *model, IngotCudaScope *scope,
                              ingot_error *error);
/// Returns `status`.
ingot_status ingot_cuda_leave(const IngotCudaModel *model, IngotCudaScope *scope,
                              ingot_status status);

/// Copies from the mapped library to the device, and waits. It does not use the legacy stream.
ingot_status ingot_cuda_upload(const IngotCudaModel *model, char *to, const char *from,
                               size_t bytes, ingot_error *error);

#endif // INGOT_RUNTIME_CUDA_MODEL_H
