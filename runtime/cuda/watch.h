// The GPU's side of core/watch.h.

#ifndef INGOT_RUNTIME_CUDA_WATCH_H
#define INGOT_RUNTIME_CUDA_WATCH_H

#include "core/watch.h"
#include "cuda/recording.h"

/// Queues the steps one by one, inside their modules' ranges. For an observer, it also times each
/// and waits for it.
ingot_status ingot_cuda_launch_watched(const ingot_context *context, const IngotCall *call,
                                       const IngotCudaRecording *recording, CUstream stream);

#endif // INGOT_RUNTIME_CUDA_WATCH_H
