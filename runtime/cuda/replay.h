// A recording in the form that is cheapest to launch again: as a rule, one CUDA graph.
//
// A sharded model has a graph for each stretch between its external calls, and makes those anew
// every time. NCCL needs all ranks to launch graphs that they captured together, whereas each rank
// decides by its own addresses when to make one.

#ifndef INGOT_RUNTIME_CUDA_REPLAY_H
#define INGOT_RUNTIME_CUDA_REPLAY_H

#include "cuda/recording.h"

/// Zero is empty.
typedef struct {
  IngotCudaRecording recording;
  struct IngotCudaPiece *pieces;
  size_t num_pieces;
  bool captured; ///< It holds what custom operators queued, and so cannot be patched.
} IngotCudaReplay;

bool ingot_cuda_can_patch(const IngotCudaReplay *replay, const IngotCudaRecording *recording);
/// Patches or rebuilds a replay for a recording that is not empty. After a failure it can only be
/// freed.
ingot_status ingot_cuda_update_replay(const IngotCudaModel *model, IngotCudaReplay *replay,
                                      const IngotCudaRecording *recording, bool overlap,
                                      ingot_error *error);
ingot_status ingot_cuda_launch_replay(const IngotCudaModel *model, const IngotCudaReplay *replay,
                                      CUstream stream, ingot_error *error);
/// It may still be running, since the driver then defers the destruction of its graphs.
void ingot_cuda_free_replay(const IngotCudaModel *model, IngotCudaReplay *replay);

#endif // INGOT_RUNTIME_CUDA_REPLAY_H
