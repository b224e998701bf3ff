// A context's bounded cache of CUDA graphs.

#ifndef INGOT_RUNTIME_CUDA_GRAPHS_H
#define INGOT_RUNTIME_CUDA_GRAPHS_H

#include "cuda/replay.h"

enum { INGOT_CUDA_MAX_GRAPHS = 16 };

/// Zero is a free slot.
typedef struct {
  // The call that the graph now stands for. A body's launches depend on nothing else.
  const IngotEntry *entry;
  int64_t *symbols;
  char **tensors;
  char *workspace;

  IngotCudaReplay replay;
  uint64_t last_use;
} IngotCudaGraph;

typedef struct {
  IngotCudaGraph slots[INGOT_CUDA_MAX_GRAPHS];
  uint64_t clock;
} IngotCudaGraphs;

/// The replay that stands for the call, or NULL.
const IngotCudaReplay *ingot_cuda_find_graph(IngotCudaGraphs *graphs, const IngotCall *call);
/// Patches or builds a graph for a call that has none, from its recording, which is not empty.
ingot_status ingot_cuda_add_graph(const IngotCudaModel *model, IngotCudaGraphs *graphs,
                                  const IngotCall *call, const IngotCudaRecording *recording,
                                  bool overlap, const IngotCudaReplay **replay);
void ingot_cuda_free_graphs(const IngotCudaModel *model, IngotCudaGraphs *graphs);

#endif // INGOT_RUNTIME_CUDA_GRAPHS_H
