// A context's bounded cache of CUDA graphs.

#ifndef INGOT_RUNTIME_CUDA_GRAPHS_H
#define INGOT_RUNTIME_CUDA_GRAPHS_H

#include "cuda/recording.h"

enum { INGOT_CUDA_MAX_GRAPHS = 16 };

/// Zero is a free slot.
typedef struct {
  // The call that the graph now stands for. A body's launches depend on nothing else.
  const IngotEntry *entry;
  int64_t *symbols;
  char **tensors;
  char *workspace;

  IngotCudaRecording recording;
  CUgraph graph; ///< Kept because updates name its nodes.
  CUgraphNode *nodes;
  CUgraphExec executable;
  uint64_t last_use;
} IngotCudaGraph;

typedef struct {
  IngotCudaGraph slots[INGOT_CUDA_MAX_GRAPHS];
  uint64_t clock;
} IngotCudaGraphs;

/// Finds, patches or builds a graph for the call, and launches it. `scratch` is overwritten.
ingot_status ingot_cuda_replay(const IngotCudaModel *model, IngotCudaGraphs *graphs,
                               IngotCall *call, IngotCudaRecording *scratch, bool overlap,
                               CUstream stream);
void ingot_cuda_free_graphs(const IngotCudaModel *model, IngotCudaGraphs *graphs);

#endif // INGOT_RUNTIME_CUDA_GRAPHS_H
