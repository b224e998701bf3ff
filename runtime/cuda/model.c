#include "cuda/model.h"

#include "core/payload.h"
#include "core/sources.h"
#include "cuda/external.h"
#include "cuda/tuner.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/// What loads the cubins of NVRTC 13.
#define NEEDED_DRIVER "version 580 or later, for CUDA 13"
enum { NEEDED_CUDA_VERSION = 13000 };

/// Whether the driver will return this error from every call until the process ends.
static bool is_sticky(CUresult result) {
  return result == CUDA_ERROR_CONTAINED || result == CUDA_ERROR_ILLEGAL_ADDRESS ||
         result == CUDA_ERROR_LAUNCH_TIMEOUT || result == CUDA_ERROR_ASSERT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED) ||
         result == CUDA_ERROR_MPS_CLIENT_TERMINATED;
}

ingot_status ingot_cuda_check(const IngotCudaModel *model, CUresult result, const char *action,
                              ingot_error *error) {
  if (result == CUDA_SUCCESS)
    return INGOT_OK;
  const ingot_status status =
      result == CUDA_ERROR_OUT_OF_MEMORY ? INGOT_OUT_OF_MEMORY : INGOT_DEVICE_ERROR;
  const char *name = NULL;
  const char *text = NULL;
  if (model->driver.cuGetErrorName(result, &name) || model->driver.cuGetErrorString(result, &text))
    return ingot_fail(error, status, "%s failed with CUDA error %d", action, result);
  return ingot_fail(error, status, "%s failed: %s (%s)%s", action, text, name,
                    is_sticky(result) ? "; any earlier kernel of the process may be the cause, and "
                                        "the process must restart to use this GPU again"
                                      : "");
}

ingot_status ingot_cuda_enter(const IngotCudaModel *model, IngotCudaScope *scope,
                              ingot_error *error) {
  CUcontext current = NULL;
  INGOT_CUDA_TRY(model, error, cuCtxGetCurrent, &current);
  scope->pushed = current != model->context;
  if (scope->pushed)
    INGOT_CUDA_TRY(model, error, cuCtxPushCurrent, model->context);
  scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  model->driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  return INGOT_OK;
}

ingot_status ingot_cuda_leave(const IngotCudaModel *model, IngotCudaScope *scope,
                              ingot_status status) {
  CUcontext popped = NULL;
  model->driver.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  if (scope->pushed)
    model->driver.cuCtxPopCurrent(&popped);
  return status;
}

static ingot_status open_driver(IngotCudaModel *model, ingot_error *error) {
  static const struct {
    const char *symbol;
    size_t offset;
  } rows[] = {
#define ROW(name, version, parameters) {#name #version, offsetof(IngotCudaDriver, name)},
      INGOT_CUDA_FUNCTIONS(ROW)
#undef ROW
  };

  // The driver starts threads of its own, so it must never be unmapped.
  model->library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!model->library)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "this library was compiled for %s and needs the NVIDIA driver (%s); compile "
                      "with --target cpu to run without a GPU",
                      ingot_library.info->target, dlerror());
  for (size_t i = 0; i < sizeof rows / sizeof *rows; ++i) {
    void *function = dlsym(model->library, rows[i].symbol);
    if (!function)
      return ingot_fail(error, INGOT_UNAVAILABLE,
                        "the NVIDIA driver is too old: it lacks %s; install " NEEDED_DRIVER,
                        rows[i].symbol);
    memcpy((char *)&model->driver + rows[i].offset, (const void *)&function, sizeof function);
  }
  if (ingot_cuda_check(model, model->driver.cuInit(0), "starting the NVIDIA driver", error))
    return INGOT_UNAVAILABLE;
  return INGOT_OK;
}

/// Picks the latest target that runs here. A cubin runs on later GPUs of its major version, unless
/// its target ends in "a".
static ingot_status choose_variant(IngotCudaModel *model, ingot_error *error) {
  int major = 0;
  int minor = 0;
  INGOT_CUDA_TRY(model, error, cuDeviceGetAttribute, &major,
                 CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, model->device);
  INGOT_CUDA_TRY(model, error, cuDeviceGetAttribute, &minor,
                 CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, model->device);
  INGOT_CUDA_TRY(model, error, cuDeviceGetName, model->device_name, sizeof model->device_name,
                 model->device);

  long best = 0;
  for (size_t i = 0; i < ingot_library.num_variants; ++i) {
    char *suffix = NULL;
    const long arch = strtol(ingot_library.variants[i].target + strlen("sm_"), &suffix, 10);
    const bool runs =
        major == arch / 10 && (*suffix == 'a' ? minor == arch % 10 : minor >= arch % 10);
    if (runs && arch > best) {
      best = arch;
      model->common.variant = &ingot_library.variants[i];
    }
  }
  model->can_overlap = best >= 90;
  if (best > 0)
    return INGOT_OK;
  return ingot_fail(error, INGOT_UNAVAILABLE,
                    "this library was compiled for %s, but GPU %d (%s) is sm_%d%d; compile with "
                    "--target sm_%d%d%s",
                    ingot_library.info->target, model->common.device.device_id, model->device_name,
                    major, minor, major, minor, major == 9 ? "a" : "");
}

static ingot_status open_device(IngotCudaModel *model, ingot_error *error) {
  const int ordinal = model->common.device.device_id;
  int count = 0;
  INGOT_CUDA_TRY(model, error, cuDeviceGetCount, &count);
  if (ordinal >= count)
    return ingot_fail(error, INGOT_UNAVAILABLE, "there is no GPU %d; this process sees %d", ordinal,
                      count);
  INGOT_CUDA_TRY(model, error, cuDeviceGet, &model->device, ordinal);
  INGOT_TRY(choose_variant(model, error));
  INGOT_CUDA_TRY(model, error, cuDeviceGetAttribute, &model->processors,
                 CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, model->device);
  INGOT_CUDA_TRY(model, error, cuDeviceGetAttribute, &model->max_shared_bytes,
                 CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, model->device);
  CUcontext context = NULL;
  INGOT_CUDA_TRY(model, error, cuDevicePrimaryCtxRetain, &context, model->device);
  model->context = context;
  return INGOT_OK;
}

ingot_status ingot_cuda_load_module(const IngotCudaModel *model, const void *cubin,
                                    CUmodule *module, ingot_error *error) {
  const CUresult result = model->driver.cuModuleLoadData(module, cubin);
  if (result == CUDA_SUCCESS)
    return INGOT_OK;
  *module = NULL;
  const ingot_status status = ingot_cuda_check(model, result, "loading a kernel", error);
  int version = 0;
  if (model->driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < NEEDED_CUDA_VERSION) {
    ingot_append(error, "; the NVIDIA driver is for CUDA %d.%d, so install " NEEDED_DRIVER,
                 version / 1000, version % 1000 / 10);
    return INGOT_UNAVAILABLE;
  }
  const bool refused = result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU;
  return refused ? INGOT_UNAVAILABLE : status;
}

static ingot_status load_function(IngotCudaModel *model, size_t index, const void *cubin,
                                  ingot_error *error) {
  const IngotCudaFunction *function = &ingot_cuda_functions[index];
  IngotCudaLoadedFunction *loaded = &model->functions[index];
  INGOT_TRY(ingot_cuda_load_module(model, cubin, &loaded->module, error));
  INGOT_CUDA_TRY(model, error, cuModuleGetFunction, &loaded->function, loaded->module,
                 function->symbol);
  if (function->max_shared_bytes > 0)
    INGOT_CUDA_TRY(model, error, cuFuncSetAttribute, loaded->function,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function->max_shared_bytes);
  return INGOT_OK;
}

ingot_status ingot_cuda_load_function(IngotCudaModel *model, size_t index, const void *cubin,
                                      ingot_error *error) {
  const ingot_status status = load_function(model, index, cubin, error);
  if (status != INGOT_OK) {
    ingot_cuda_unload_function(model, index);
    ingot_append(error, " (in kernel %s)", ingot_cuda_functions[index].symbol);
  }
  return status;
}

void ingot_cuda_unload_function(IngotCudaModel *model, size_t index) {
  if (model->functions[index].module)
    model->driver.cuModuleUnload(model->functions[index].module);
  model->functions[index] = (IngotCudaLoadedFunction){0};
}

static ingot_status load_contents(IngotCudaModel *model, ingot_error *error) {
  model->functions = calloc(ingot_cuda_num_functions + 1, sizeof *model->functions);
  if (!model->functions)
    return ingot_out_of_host_memory(error);
  INGOT_TRY(ingot_cuda_load_op_kernels(model, error));
  if (ingot_cuda_tuner)
    INGOT_TRY(ingot_cuda_tuner->open(model, error));
  for (size_t i = 0; i < ingot_cuda_num_functions && !ingot_cuda_tuner; ++i)
    if (&ingot_library.variants[ingot_cuda_functions[i].variant] == model->common.variant)
      INGOT_TRY(ingot_cuda_load_function(model, i, ingot_payload_image(i), error));
  INGOT_TRY(ingot_allocate(&model->common, ingot_library.weight_bytes, "the weights",
                           &model->common.weights, error));
  if (!ingot_sources.prepared)
    return INGOT_OK;
  return ingot_cuda_upload(model, model->common.weights, ingot_payload_weights(),
                           ingot_library.weight_bytes, error);
}

ingot_status ingot_cuda_load(ingot_model *common, ingot_error *error) {
  IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  INGOT_TRY(open_driver(model, error));
  INGOT_TRY(open_device(model, error));
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  return ingot_cuda_leave(model, &scope, load_contents(model, error));
}

void ingot_cuda_unload(ingot_model *common) {
  IngotCudaModel *model = (IngotCudaModel *)common;
  IngotCudaScope scope;
  ingot_release(common, common->weights);
  if (model->functions && ingot_cuda_enter(model, &scope, NULL) == INGOT_OK) {
    for (size_t i = 0; i < ingot_cuda_num_functions; ++i)
      ingot_cuda_unload_function(model, i);
    ingot_cuda_unload_op_kernels(model);
    ingot_cuda_leave(model, &scope, INGOT_OK);
  }
  if (model->lazy)
    ingot_cuda_tuner->close(model);
  free(model->functions);
  free((void *)model->op_modules);
  if (model->context)
    model->driver.cuDevicePrimaryCtxRelease(model->device);
  if (model->library)
    dlclose(model->library);
}
