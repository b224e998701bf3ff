#include "cuda/graphs.h"

#include <stdlib.h>
#include <string.h>

/// A caller that holds one result while it computes the next alternates between two sets of
/// addresses. Any more than that are served by patching.
enum { GRAPHS_PER_SHAPE = 2 };

static size_t symbol_bytes(const IngotEntry *entry) { return entry->num_symbols * sizeof(int64_t); }

static size_t tensor_bytes(const IngotEntry *entry) {
  return (entry->info->num_inputs + entry->info->num_outputs) * sizeof(char *);
}

static bool same_shapes(const IngotCudaGraph *graph, const IngotCall *call) {
  return graph->entry == call->entry &&
         memcmp(graph->symbols, call->symbols, symbol_bytes(call->entry)) == 0;
}

static bool same_call(const IngotCudaGraph *graph, const IngotCall *call) {
  return same_shapes(graph, call) && graph->workspace == call->workspace &&
         memcmp((const void *)graph->tensors, (const void *)call->tensors,
                tensor_bytes(call->entry)) == 0;
}

static void clear(const IngotCudaModel *model, IngotCudaGraph *graph) {
  ingot_cuda_free_replay(model, &graph->replay);
  free((void *)graph->tensors);
  free(graph->symbols);
  *graph = (IngotCudaGraph){0};
}

void ingot_cuda_free_graphs(const IngotCudaModel *model, IngotCudaGraphs *graphs) {
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i)
    clear(model, &graphs->slots[i]);
}

static IngotCudaGraph *older(IngotCudaGraph *a, IngotCudaGraph *b) {
  return a && a->last_use <= b->last_use ? a : b;
}

/// Whether at least half of the graphs have been used since this one.
static bool is_stale(const IngotCudaGraphs *graphs, const IngotCudaGraph *graph) {
  int newer = 0;
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i)
    newer += graphs->slots[i].last_use > graph->last_use;
  return newer >= INGOT_CUDA_MAX_GRAPHS / 2;
}

/// The slot for a call that no graph stands for. Free slots are the oldest of all. Patching costs
/// far less than building, but taking a graph that is in use would mean patching it on every call.
static IngotCudaGraph *choose_slot(IngotCudaGraphs *graphs, const IngotCall *call,
                                   const IngotCudaRecording *recording) {
  IngotCudaGraph *oldest = NULL;
  IngotCudaGraph *oldest_of_shape = NULL;
  IngotCudaGraph *oldest_to_patch = NULL;
  int num_of_shape = 0;
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i) {
    IngotCudaGraph *graph = &graphs->slots[i];
    oldest = older(oldest, graph);
    if (graph->entry == call->entry && ingot_cuda_can_patch(&graph->replay, recording))
      oldest_to_patch = older(oldest_to_patch, graph);
    if (same_shapes(graph, call)) {
      oldest_of_shape = older(oldest_of_shape, graph);
      ++num_of_shape;
    }
  }
  if (num_of_shape >= GRAPHS_PER_SHAPE)
    return oldest_of_shape;
  const bool full = oldest->entry != NULL;
  return full && oldest_to_patch && is_stale(graphs, oldest_to_patch) ? oldest_to_patch : oldest;
}

static ingot_status adopt(const IngotCudaModel *model, IngotCudaGraph *graph, const IngotCall *call,
                          const IngotCudaRecording *recording, bool overlap) {
  INGOT_TRY(ingot_cuda_update_replay(model, &graph->replay, recording, overlap, call->error));
  if (graph->entry != call->entry) {
    free(graph->symbols);
    free((void *)graph->tensors);
    graph->symbols = malloc(symbol_bytes(call->entry) + 1);
    graph->tensors = (char **)malloc(tensor_bytes(call->entry) + 1);
  }
  if (!graph->symbols || !graph->tensors)
    return ingot_out_of_host_memory(call->error);
  graph->entry = call->entry;
  graph->workspace = call->workspace;
  memcpy(graph->symbols, call->symbols, symbol_bytes(call->entry));
  memcpy((void *)graph->tensors, (const void *)call->tensors, tensor_bytes(call->entry));
  return INGOT_OK;
}

const IngotCudaReplay *ingot_cuda_find_graph(IngotCudaGraphs *graphs, const IngotCall *call) {
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i) {
    if (same_call(&graphs->slots[i], call)) {
      graphs->slots[i].last_use = ++graphs->clock;
      return &graphs->slots[i].replay;
    }
  }
  return NULL;
}

ingot_status ingot_cuda_add_graph(const IngotCudaModel *model, IngotCudaGraphs *graphs,
                                  const IngotCall *call, const IngotCudaRecording *recording,
                                  bool overlap, const IngotCudaReplay **replay) {
  IngotCudaGraph *graph = choose_slot(graphs, call, recording);
  const ingot_status status = adopt(model, graph, call, recording, overlap);
  if (status == INGOT_OK)
    graph->last_use = ++graphs->clock;
  else
    clear(model, graph);
  *replay = &graph->replay;
  return status;
}
