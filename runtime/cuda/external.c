#include "cuda/external.h"

#include "core/external.h"

#include <stdlib.h>
#include <string.h>

/// Pairs of a target's name and a cubin for it, and then NULL. lib/Driver/CustomOps.cpp defines it,
/// for a library that has such kernels.
extern const char *const ingot_op_kernels[] __attribute__((weak, visibility("hidden")));

ingot_status ingot_cuda_load_op_kernels(IngotCudaModel *model, ingot_error *error) {
  size_t count = 0;
  while (ingot_op_kernels && ingot_op_kernels[2 * count])
    ++count;
  model->op_modules = (CUmodule *)calloc(count + 1, sizeof *model->op_modules);
  if (!model->op_modules)
    return ingot_out_of_host_memory(error);
  CUmodule *next = model->op_modules;
  for (size_t i = 0; i < count; ++i)
    if (strcmp(ingot_op_kernels[2 * i], model->common.variant->target) == 0)
      INGOT_TRY(ingot_cuda_load_module(model, ingot_op_kernels[(2 * i) + 1], next++, error));
  return INGOT_OK;
}

void ingot_cuda_unload_op_kernels(IngotCudaModel *model) {
  for (CUmodule *module = model->op_modules; module && *module; ++module)
    model->driver.cuModuleUnload(*module);
}

static ingot_status find_kernel(const IngotCudaModel *model, const char *kernel,
                                CUfunction *function, ingot_error *error) {
  for (const CUmodule *module = model->op_modules; *module; ++module) {
    const CUresult result = model->driver.cuModuleGetFunction(function, *module, kernel);
    if (result != CUDA_ERROR_NOT_FOUND)
      return ingot_cuda_check(model, result, "cuModuleGetFunction", error);
  }
  return ingot_fail(error, INGOT_NOT_FOUND,
                    "none of the \"kernels\" defines an extern \"C\" kernel '%s'", kernel);
}

/// The limit belongs to the function, which all contexts share, so it is always set to the most.
static ingot_status allow_shared_memory(const IngotCudaModel *model, CUfunction function,
                                        ingot_error *error) {
  int declared = 0;
  INGOT_CUDA_TRY(model, error, cuFuncGetAttribute, &declared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                 function);
  INGOT_CUDA_TRY(model, error, cuFuncSetAttribute, function,
                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 model->max_shared_bytes - declared);
  return INGOT_OK;
}

static ingot_status launch(const ingot_op_call *call, const char *kernel, ingot_op_grid grid,
                           void **parameters) {
  const IngotCudaModel *model = (const IngotCudaModel *)((const IngotExternalCall *)call)->model;
  CUfunction function = NULL;
  INGOT_TRY(find_kernel(model, kernel, &function, call->error));
  if (grid.blocks[0] == 0 || grid.blocks[1] == 0 || grid.blocks[2] == 0)
    return INGOT_OK;
  if (grid.shared_bytes > 0)
    INGOT_TRY(allow_shared_memory(model, function, call->error));
  const CUlaunchConfig config = {grid.blocks[0],
                                 grid.blocks[1],
                                 grid.blocks[2],
                                 grid.threads[0],
                                 grid.threads[1],
                                 grid.threads[2],
                                 grid.shared_bytes,
                                 call->stream,
                                 NULL,
                                 0};
  INGOT_CUDA_TRY(model, call->error, cuLaunchKernelEx, &config, function, parameters, NULL);
  return INGOT_OK;
}

ingot_status ingot_cuda_launch_external(const IngotCudaModel *model,
                                        const IngotCudaRecording *recording, size_t index,
                                        CUstream stream, ingot_error *error) {
  const IngotCudaStep *step = &recording->steps[index];
  const IngotExternalCall site = {{.stream = stream, .launch = launch}, &model->common, NULL};
  return ingot_call_external(site, (const int64_t *)&recording->words[step->first_word].number,
                             step->num_words, error);
}

bool ingot_cuda_has_external(const IngotCudaRecording *recording) {
  for (size_t i = 0; i < recording->num_steps; ++i)
    if (recording->steps[i].external)
      return true;
  return false;
}

static ingot_status capture(const IngotCudaModel *model, const IngotCudaRecording *recording,
                            bool overlap, CUstream stream, CUgraph *graph, ingot_error *error) {
  INGOT_CUDA_TRY(model, error, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  const ingot_status status = ingot_cuda_launch_steps(model, recording, overlap, stream, error);
  const CUresult result = model->driver.cuStreamEndCapture(stream, graph);
  INGOT_TRY(status);
  const ingot_status ended = ingot_cuda_check(model, result, "capturing a graph", error);
  if (ended == INGOT_DEVICE_ERROR)
    ingot_append(error, "; a custom operator may only queue work on the stream that it is given, "
                        "and no thread may synchronize the whole device meanwhile");
  return ended;
}

ingot_status ingot_cuda_capture_graph(const IngotCudaModel *model,
                                      const IngotCudaRecording *recording, bool overlap,
                                      CUgraph *graph, ingot_error *error) {
  CUstream stream = NULL;
  INGOT_CUDA_TRY(model, error, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  const ingot_status status = capture(model, recording, overlap, stream, graph, error);
  model->driver.cuStreamDestroy(stream);
  return status;
}
