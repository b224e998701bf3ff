#include "cuda/replay.h"

#include "cuda/external.h"

#include <stdlib.h>

/// Consecutive steps in one graph, or else one external call without a graph.
typedef struct IngotCudaPiece {
  size_t first_step, num_steps;
  CUgraph graph; ///< Kept because updates name its nodes.
  CUgraphNode *nodes;
  CUgraphExec executable;
} IngotCudaPiece;

void ingot_cuda_free_replay(const IngotCudaModel *model, IngotCudaReplay *replay) {
  for (size_t i = 0; i < replay->num_pieces; ++i) {
    const IngotCudaPiece *piece = &replay->pieces[i];
    if (piece->executable)
      model->driver.cuGraphExecDestroy(piece->executable);
    if (piece->graph)
      model->driver.cuGraphDestroy(piece->graph);
    free((void *)piece->nodes);
  }
  free(replay->pieces);
  ingot_cuda_free_recording(&replay->recording);
  *replay = (IngotCudaReplay){0};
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

static ingot_status add_node(const IngotCudaModel *model, IngotCudaPiece *piece,
                             const IngotCudaRecording *recording, size_t index, bool overlap,
                             ingot_error *error) {
  const IngotCudaStep *step = &recording->steps[index];
  CUgraphNode *node = &piece->nodes[index];
  if (step->kernel) {
    IngotCudaParameters storage;
    CUDA_KERNEL_NODE_PARAMS launch;
    INGOT_TRY(ingot_cuda_describe(model, recording, index, &storage, &launch, error));
    INGOT_CUDA_TRY(model, error, cuGraphAddKernelNode, node, piece->graph, NULL, 0, &launch);
    if (step->kernel->cluster > 1) {
      const CUlaunchAttributeValue value = {.clusterDim = {step->kernel->cluster, 1, 1}};
      INGOT_CUDA_TRY(model, error, cuGraphKernelNodeSetAttribute, *node,
                     CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
    }
  } else {
    const CUDA_MEMCPY3D copy = describe_copy(recording, index);
    INGOT_CUDA_TRY(model, error, cuGraphAddMemcpyNode, node, piece->graph, NULL, 0, &copy,
                   model->context);
  }

  if (index > 0) {
    CUgraphEdgeData edge = {0};
    if (overlap && step->kernel && step[-1].kernel)
      edge = (CUgraphEdgeData){.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    INGOT_CUDA_TRY(model, error, cuGraphAddDependencies, piece->graph, node - 1, node, &edge, 1);
  }
  return INGOT_OK;
}

static ingot_status add_nodes(const IngotCudaModel *model, IngotCudaPiece *piece,
                              const IngotCudaRecording *recording, bool overlap,
                              ingot_error *error) {
  piece->nodes = (CUgraphNode *)calloc(recording->num_steps, sizeof *piece->nodes);
  if (!piece->nodes)
    return ingot_out_of_host_memory(error);

  INGOT_CUDA_TRY(model, error, cuGraphCreate, &piece->graph, 0);
  for (size_t i = 0; i < recording->num_steps; ++i) {
    const ingot_status status = add_node(model, piece, recording, i, overlap, error);
    INGOT_TRY(ingot_cuda_blame(&recording->steps[i], status, error));
  }
  return INGOT_OK;
}

/// Sets the extent of each piece, unless `pieces` is NULL, and returns their number.
static size_t divide(const IngotCudaModel *model, const IngotCudaRecording *recording,
                     IngotCudaPiece *pieces) {
  const IngotCudaStep *steps = recording->steps;
  size_t count = 0;
  for (size_t first = 0, end = 1; end <= recording->num_steps; ++end) {
    if (end < recording->num_steps &&
        !(model->common.mesh && (steps[end - 1].external || steps[end].external)))
      continue;
    if (pieces)
      pieces[count] = (IngotCudaPiece){.first_step = first, .num_steps = end - first};
    ++count;
    first = end;
  }
  return count;
}

static ingot_status build(const IngotCudaModel *model, IngotCudaReplay *replay,
                          const IngotCudaRecording *recording, bool overlap, ingot_error *error) {
  ingot_cuda_free_replay(model, replay);
  replay->pieces = calloc(divide(model, recording, NULL), sizeof *replay->pieces);
  if (!replay->pieces)
    return ingot_out_of_host_memory(error);
  replay->num_pieces = divide(model, recording, replay->pieces);
  replay->captured = !model->common.mesh && ingot_cuda_has_external(recording);
  for (size_t i = 0; i < replay->num_pieces; ++i) {
    IngotCudaPiece *piece = &replay->pieces[i];
    const IngotCudaRecording part = ingot_cuda_part(recording, piece->first_step, piece->num_steps);
    if (replay->captured)
      INGOT_TRY(ingot_cuda_capture_graph(model, &part, overlap, &piece->graph, error));
    else if (part.steps->external)
      continue;
    else
      INGOT_TRY(add_nodes(model, piece, &part, overlap, error));
    INGOT_CUDA_TRY(model, error, cuGraphInstantiateWithFlags, &piece->executable, piece->graph, 0);
  }
  return INGOT_OK;
}

static bool patch_node(const IngotCudaModel *model, CUgraphExec executable, CUgraphNode node,
                       const IngotCudaRecording *recording, size_t index) {
  const IngotCudaDriver *driver = &model->driver;
  if (!recording->steps[index].kernel) {
    const CUDA_MEMCPY3D copy = describe_copy(recording, index);
    return driver->cuGraphExecMemcpyNodeSetParams(executable, node, &copy, model->context) ==
           CUDA_SUCCESS;
  }
  IngotCudaParameters storage;
  CUDA_KERNEL_NODE_PARAMS launch;
  return ingot_cuda_describe(model, recording, index, &storage, &launch, NULL) == INGOT_OK &&
         driver->cuGraphExecKernelNodeSetParams(executable, node, &launch) == CUDA_SUCCESS;
}

/// Updates the nodes that differ. The driver may refuse any update, so failure is no error.
static bool patch(const IngotCudaModel *model, const IngotCudaReplay *replay,
                  const IngotCudaRecording *recording) {
  for (size_t i = 0; i < replay->num_pieces; ++i) {
    const IngotCudaPiece *piece = &replay->pieces[i];
    for (size_t node = 0; piece->nodes && node < piece->num_steps; ++node) {
      const size_t step = piece->first_step + node;
      if (!ingot_cuda_same_step(&replay->recording, recording, step) &&
          !patch_node(model, piece->executable, piece->nodes[node], recording, step))
        return false;
    }
  }
  return true;
}

bool ingot_cuda_can_patch(const IngotCudaReplay *replay, const IngotCudaRecording *recording) {
  return !replay->captured && ingot_cuda_same_kernels(&replay->recording, recording);
}

ingot_status ingot_cuda_update_replay(const IngotCudaModel *model, IngotCudaReplay *replay,
                                      const IngotCudaRecording *recording, bool overlap,
                                      ingot_error *error) {
  if (!ingot_cuda_can_patch(replay, recording) || !patch(model, replay, recording))
    INGOT_TRY(build(model, replay, recording, overlap, error));
  return ingot_cuda_copy_recording(&replay->recording, recording) ? INGOT_OK
                                                                  : ingot_out_of_host_memory(error);
}

ingot_status ingot_cuda_launch_replay(const IngotCudaModel *model, const IngotCudaReplay *replay,
                                      CUstream stream, ingot_error *error) {
  for (size_t i = 0; i < replay->num_pieces; ++i) {
    const IngotCudaPiece *piece = &replay->pieces[i];
    if (piece->executable)
      INGOT_CUDA_TRY(model, error, cuGraphLaunch, piece->executable, stream);
    else
      INGOT_TRY(
          ingot_cuda_launch_external(model, &replay->recording, piece->first_step, stream, error));
  }
  return INGOT_OK;
}
