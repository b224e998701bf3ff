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
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(ingot_op_kernels[2 * i], model->common.variant->target) != 0)
      continue;
    CUmodule module = NULL;
    INGOT_CUDA_TRY(model, error, cuModuleLoadData, &module, ingot_op_kernels[(2 * i) + 1]);
    *next++ = module;
  }
  return INGOT_OK;
}

void ingot_cuda_unload_op_kernels(IngotCudaModel *model) {
  for (CUmodule *module = model->op_modules; module && *module; ++module)
    model->driver.cuModuleUnload(*module);
  free((void *)model->op_modules);
}

static ingot_status launch(const ingot_op_call *call, const char *kernel, ingot_op_grid grid,
                           void **parameters) {
  const IngotCudaModel *model = (const IngotCudaModel *)((const IngotExternalCall *)call)->model;
  CUfunction function = NULL;
  const CUmodule *module = model->op_modules;
  while (*module && model->driver.cuModuleGetFunction(&function, *module, kernel) != CUDA_SUCCESS)
    ++module;
  if (!*module)
    return ingot_fail(call->error, INGOT_NOT_FOUND,
                      "none of the \"kernels\" defines an extern \"C\" kernel '%s'", kernel);
  if (grid.blocks[0] == 0 || grid.blocks[1] == 0 || grid.blocks[2] == 0)
    return INGOT_OK;
  enum { SHARED_BYTES_BY_DEFAULT = 48 << 10 };
  if (grid.shared_bytes > SHARED_BYTES_BY_DEFAULT)
    INGOT_CUDA_TRY(model, call->error, cuFuncSetAttribute, function,
                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)grid.shared_bytes);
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
  if (ingot_cuda_check(model, result, "capturing a graph", error) == INGOT_OK)
    return INGOT_OK;
  ingot_append(error, "; a custom operator may only queue work on the stream that it is given");
  return INGOT_DEVICE_ERROR;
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
