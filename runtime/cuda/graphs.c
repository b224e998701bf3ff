#include "cuda/graphs.h"

#include "cuda/external.h"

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

/// The driver defers the destruction of a graph that is still running.
void ingot_cuda_clear_graph(const IngotCudaModel *model, IngotCudaGraph *graph) {
  if (graph->executable)
    model->driver.cuGraphExecDestroy(graph->executable);
  if (graph->graph)
    model->driver.cuGraphDestroy(graph->graph);
  ingot_cuda_free_recording(&graph->recording);
  free((void *)graph->nodes);
  free((void *)graph->tensors);
  free(graph->symbols);
  *graph = (IngotCudaGraph){0};
}

void ingot_cuda_free_graphs(const IngotCudaModel *model, IngotCudaGraphs *graphs) {
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i)
    ingot_cuda_clear_graph(model, &graphs->slots[i]);
}

static CUDA_MEMCPY3D describe_copy(const IngotCudaRecording *recording, size_t index) {
  const IngotCudaWord *words = &recording->words[recording->steps[index].first_word];
  return (CUDA_MEMCPY3D){.dstMemoryType = CU_MEMORYTYPE_DEVICE,
                         .dstDevice = words[0].address,
                         .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                         .srcDevice = words[1].address,
                         .WidthInBytes = words[2].number,
                         .Height = 1,
                         .Depth = 1};
}

static ingot_status add_node(const IngotCudaModel *model, IngotCudaGraph *graph,
                             const IngotCudaRecording *recording, size_t index, bool overlap,
                             ingot_error *error) {
  const IngotCudaStep *step = &recording->steps[index];
  CUgraphNode *node = &graph->nodes[index];
  if (step->kernel) {
    IngotCudaParameters storage;
    CUDA_KERNEL_NODE_PARAMS launch;
    INGOT_TRY(ingot_cuda_describe(model, recording, index, &storage, &launch, error));
    INGOT_CUDA_TRY(model, error, cuGraphAddKernelNode, node, graph->graph, NULL, 0, &launch);
    if (step->kernel->cluster > 1) {
      const CUlaunchAttributeValue value = {.clusterDim = {step->kernel->cluster, 1, 1}};
      INGOT_CUDA_TRY(model, error, cuGraphKernelNodeSetAttribute, *node,
                     CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
    }
  } else {
    const CUDA_MEMCPY3D copy = describe_copy(recording, index);
    INGOT_CUDA_TRY(model, error, cuGraphAddMemcpyNode, node, graph->graph, NULL, 0, &copy,
                   model->context);
  }

  if (index > 0) {
    CUgraphEdgeData edge = {0};
    if (overlap && step->kernel && step[-1].kernel)
      edge = (CUgraphEdgeData){.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    INGOT_CUDA_TRY(model, error, cuGraphAddDependencies, graph->graph, node - 1, node, &edge, 1);
  }
  return INGOT_OK;
}

static ingot_status add_nodes(const IngotCudaModel *model, IngotCudaGraph *graph,
                              const IngotCudaRecording *recording, bool overlap,
                              ingot_error *error) {
  graph->nodes = (CUgraphNode *)calloc(recording->num_steps, sizeof *graph->nodes);
  if (!graph->nodes)
    return ingot_out_of_host_memory(error);

  INGOT_CUDA_TRY(model, error, cuGraphCreate, &graph->graph, 0);
  for (size_t i = 0; i < recording->num_steps; ++i) {
    const ingot_status status = add_node(model, graph, recording, i, overlap, error);
    INGOT_TRY(ingot_cuda_blame(&recording->steps[i], status, error));
  }
  return INGOT_OK;
}

ingot_status ingot_cuda_build_graph(const IngotCudaModel *model, IngotCudaGraph *graph,
                                    const IngotCudaRecording *recording, bool overlap,
                                    ingot_error *error) {
  ingot_cuda_clear_graph(model, graph);
  INGOT_TRY(ingot_cuda_has_external(recording)
                ? ingot_cuda_capture_graph(model, recording, overlap, &graph->graph, error)
                : add_nodes(model, graph, recording, overlap, error));
  INGOT_CUDA_TRY(model, error, cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
  return INGOT_OK;
}

/// Updates the nodes that differ. The driver may refuse any update, so failure is no error.
static bool patch(const IngotCudaModel *model, IngotCudaGraph *graph,
                  const IngotCudaRecording *recording) {
  const IngotCudaDriver *driver = &model->driver;
  for (size_t i = 0; i < recording->num_steps; ++i) {
    if (ingot_cuda_same_step(&graph->recording, recording, i))
      continue;
    if (recording->steps[i].kernel) {
      IngotCudaParameters storage;
      CUDA_KERNEL_NODE_PARAMS launch;
      if (ingot_cuda_describe(model, recording, i, &storage, &launch, NULL) ||
          driver->cuGraphExecKernelNodeSetParams(graph->executable, graph->nodes[i], &launch))
        return false;
    } else {
      const CUDA_MEMCPY3D copy = describe_copy(recording, i);
      if (driver->cuGraphExecMemcpyNodeSetParams(graph->executable, graph->nodes[i], &copy,
                                                 model->context))
        return false;
    }
  }
  return true;
}

static IngotCudaGraph *older(IngotCudaGraph *a, IngotCudaGraph *b) {
  return a && a->last_use <= b->last_use ? a : b;
}

static bool can_patch(const IngotCudaGraph *graph, const IngotCall *call,
                      const IngotCudaRecording *recording) {
  return graph->entry == call->entry && graph->nodes &&
         ingot_cuda_same_kernels(&graph->recording, recording);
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
    if (can_patch(graph, call, recording))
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
  if (!can_patch(graph, call, recording) || !patch(model, graph, recording)) {
    INGOT_TRY(ingot_cuda_build_graph(model, graph, recording, overlap, call->error));
    graph->symbols = malloc(symbol_bytes(call->entry) + 1);
    graph->tensors = (char **)malloc(tensor_bytes(call->entry) + 1);
  }
  if (!graph->symbols || !graph->tensors ||
      !ingot_cuda_copy_recording(&graph->recording, recording))
    return ingot_out_of_host_memory(call->error);
  graph->entry = call->entry;
  graph->workspace = call->workspace;
  memcpy(graph->symbols, call->symbols, symbol_bytes(call->entry));
  memcpy((void *)graph->tensors, (const void *)call->tensors, tensor_bytes(call->entry));
  return INGOT_OK;
}

CUgraphExec ingot_cuda_find_graph(IngotCudaGraphs *graphs, const IngotCall *call) {
  for (int i = 0; i < INGOT_CUDA_MAX_GRAPHS; ++i) {
    if (same_call(&graphs->slots[i], call)) {
      graphs->slots[i].last_use = ++graphs->clock;
      return graphs->slots[i].executable;
    }
  }
  return NULL;
}

ingot_status ingot_cuda_add_graph(const IngotCudaModel *model, IngotCudaGraphs *graphs,
                                  const IngotCall *call, const IngotCudaRecording *recording,
                                  bool overlap, CUgraphExec *executable) {
  IngotCudaGraph *graph = choose_slot(graphs, call, recording);
  const ingot_status status = adopt(model, graph, call, recording, overlap);
  if (status == INGOT_OK)
    graph->last_use = ++graphs->clock;
  else
    ingot_cuda_clear_graph(model, graph);
  *executable = graph->executable;
  return status;
}
