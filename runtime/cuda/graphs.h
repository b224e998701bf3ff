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
  CUgraph graph;      ///< Kept because updates name its nodes.
  CUgraphNode *nodes; ///< NULL for a captured graph, which is never patched.
  CUgraphExec executable;
  uint64_t last_use;
} IngotCudaGraph;

typedef struct {
  IngotCudaGraph slots[INGOT_CUDA_MAX_GRAPHS];
  uint64_t clock;
} IngotCudaGraphs;

/// Gives `graph` an executable for a recording that is not empty. It is to be cleared either way.
ingot_status ingot_cuda_build_graph(const IngotCudaModel *model, IngotCudaGraph *graph,
                                    const IngotCudaRecording *recording, bool overlap,
                                    ingot_error *error);
void ingot_cuda_clear_graph(const IngotCudaModel *model, IngotCudaGraph *graph);

/// The executable that stands for the call, or NULL.
CUgraphExec ingot_cuda_find_graph(IngotCudaGraphs *graphs, const IngotCall *call);
/// Patches or builds a graph for a call that has none, from its recording, which is not empty.
ingot_status ingot_cuda_add_graph(const IngotCudaModel *model, IngotCudaGraphs *graphs,
                                  const IngotCall *call, const IngotCudaRecording *recording,
                                  bool overlap, CUgraphExec *executable);
void ingot_cuda_free_graphs(const IngotCudaModel *model, IngotCudaGraphs *graphs);

#endif // INGOT_RUNTIME_CUDA_GRAPHS_H
