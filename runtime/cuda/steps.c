// Hands recorded steps to the driver.

#include "cuda/external.h"

ingot_status ingot_cuda_blame(const IngotCudaStep *step, ingot_status status, ingot_error *error) {
  if (status != INGOT_OK && step->kernel)
    ingot_append(error, " (in kernel %s)", ingot_cuda_functions[step->kernel->function].symbol);
  return status;
}

/// `words` are the address, the sizes and the strides.
static ingot_status encode_map(const IngotCudaModel *model, const IngotCudaMapFormat *format,
                               const IngotCudaWord *words, CUtensorMap *map, ingot_error *error) {
  static const uint32_t element_strides[5] = {1, 1, 1, 1, 1};
  uint64_t sizes[5] = {0};
  uint64_t strides[4] = {0};
  for (uint32_t axis = 0; axis < format->rank; ++axis) {
    sizes[axis] = words[1 + axis].number;
    if (sizes[axis] == 0) {
      // The driver cannot describe an empty tensor, and a kernel has nothing to load from one.
      *map = (CUtensorMap){0};
      return INGOT_OK;
    }
    if (axis == 0)
      continue;
    strides[axis - 1] = words[format->rank + axis].number;
    // The stride of an axis of size 1 is never followed, but the driver still checks it.
    if (sizes[axis] == 1 && (strides[axis - 1] == 0 || strides[axis - 1] % 16 != 0))
      strides[axis - 1] = 16;
  }
  if (format->im2col[4] != 0) {
    const uint32_t steps[4] = {1, (uint32_t)format->im2col[4], (uint32_t)format->im2col[5], 1};
    INGOT_CUDA_TRY(model, error, cuTensorMapEncodeIm2col, map, format->type, format->rank,
                   words[0].address, sizes, strides, &format->im2col[0], &format->im2col[2],
                   format->box[0], format->box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   format->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return INGOT_OK;
  }
  INGOT_CUDA_TRY(model, error, cuTensorMapEncodeTiled, map, format->type, format->rank,
                 words[0].address, sizes, strides, format->box, element_strides,
                 CU_TENSOR_MAP_INTERLEAVE_NONE, format->swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return INGOT_OK;
}

ingot_status ingot_cuda_describe(const IngotCudaModel *model, const IngotCudaRecording *recording,
                                 size_t index, IngotCudaParameters *storage,
                                 CUDA_KERNEL_NODE_PARAMS *launch, ingot_error *error) {
  const IngotCudaStep *step = &recording->steps[index];
  size_t num_maps = 0;
  size_t num_parameters = 0;
  for (size_t at = 0; at < step->num_words;) {
    IngotCudaWord *group = &recording->words[step->first_word + at];
    const IngotCudaMapFormat *format = group[0].address;
    const size_t count = format ? 1 : group[1].number;
    if (num_parameters + count > INGOT_CUDA_MAX_PARAMETERS ||
        (format && num_maps == INGOT_CUDA_MAX_MAPS))
      return ingot_fail(error, INGOT_DEVICE_ERROR, "a launch has too many parameters");
    if (format) {
      INGOT_TRY(encode_map(model, format, group + 1, &storage->maps[num_maps], error));
      storage->pointers[num_parameters++] = &storage->maps[num_maps++];
      at += 1 + (2 * (size_t)format->rank);
    } else {
      for (size_t i = 0; i < count; ++i)
        storage->pointers[num_parameters++] = &group[2 + i];
      at += 2 + count;
    }
  }
  storage->pointers[num_parameters] = NULL;
  *launch = (CUDA_KERNEL_NODE_PARAMS){
      .func = model->functions[step->kernel->function].function,
      .gridDimX = step->grid[0],
      .gridDimY = step->grid[1],
      .gridDimZ = step->grid[2],
      .blockDimX = step->kernel->threads,
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = step->kernel->shared_bytes,
      .kernelParams = storage->pointers,
  };
  return INGOT_OK;
}

static ingot_status launch_step(const IngotCudaModel *model, const IngotCudaRecording *recording,
                                size_t index, bool overlap, CUstream stream, ingot_error *error) {
  const IngotCudaStep *step = &recording->steps[index];
  if (step->external)
    return ingot_cuda_launch_external(model, recording, index, stream, error);
  if (!step->kernel) {
    const IngotCudaWord *words = &recording->words[step->first_word];
    INGOT_CUDA_TRY(model, error, cuMemcpyDtoDAsync, words[0].address, words[1].address,
                   words[2].number, stream);
    return INGOT_OK;
  }

  IngotCudaParameters storage;
  CUDA_KERNEL_NODE_PARAMS launch;
  INGOT_TRY(ingot_cuda_describe(model, recording, index, &storage, &launch, error));
  CUlaunchAttribute attributes[2] = {0};
  unsigned count = 0;
  if (step->kernel->cluster > 1)
    attributes[count++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                              .value.clusterDim = {step->kernel->cluster, 1, 1}};
  // As in a graph, a kernel overlaps only a kernel of the same call.
  if (overlap && index > 0 && step[-1].kernel)
    attributes[count++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            .value.programmaticStreamSerializationAllowed = 1};
  const CUlaunchConfig config = {
      launch.gridDimX,  launch.gridDimY,       launch.gridDimZ, launch.blockDimX, launch.blockDimY,
      launch.blockDimZ, launch.sharedMemBytes, stream,          attributes,       count};
  INGOT_CUDA_TRY(model, error, cuLaunchKernelEx, &config, launch.func, launch.kernelParams, NULL);
  return INGOT_OK;
}

ingot_status ingot_cuda_launch_steps(const IngotCudaModel *model,
                                     const IngotCudaRecording *recording, bool overlap,
                                     CUstream stream, ingot_error *error) {
  for (size_t i = 0; i < recording->num_steps; ++i) {
    const ingot_status status = launch_step(model, recording, i, overlap, stream, error);
    INGOT_TRY(ingot_cuda_blame(&recording->steps[i], status, error));
  }
  return INGOT_OK;
}
