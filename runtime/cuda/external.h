// Custom operators and collectives on a GPU: their kernels, and the graphs that hold them.

#ifndef INGOT_RUNTIME_CUDA_EXTERNAL_H
#define INGOT_RUNTIME_CUDA_EXTERNAL_H

#include "cuda/recording.h"

/// Loads the kernels that a custom-operator file lists. The model's context must be current.
ingot_status ingot_cuda_load_op_kernels(IngotCudaModel *model, ingot_error *error);
void ingot_cuda_unload_op_kernels(IngotCudaModel *model);

ingot_status ingot_cuda_launch_external(const IngotCudaModel *model,
                                        const IngotCudaRecording *recording, size_t index,
                                        CUstream stream, ingot_error *error);

bool ingot_cuda_has_external(const IngotCudaRecording *recording);
/// What an external step queues is known only by running it, so its graph is made by capture.
ingot_status ingot_cuda_capture_graph(const IngotCudaModel *model,
                                      const IngotCudaRecording *recording, bool overlap,
                                      CUgraph *graph, ingot_error *error);

#endif // INGOT_RUNTIME_CUDA_EXTERNAL_H
