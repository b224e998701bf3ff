// The mock's graphs, which must be chains in the order that their nodes were added.

#include "State.h"

#include <algorithm>
#include <utility>

using namespace mock;

namespace {

struct Executable : Object {
  CUgraph source = nullptr;
  std::vector<Work> nodes;
};

std::optional<size_t> indexOf(const Graph *graph, CUgraphNode node) {
  if (!graph)
    return std::nullopt;
  const auto found = std::ranges::find(graph->handles, reinterpret_cast<char *>(node),
                                       &std::unique_ptr<char>::get);
  if (found == graph->handles.end())
    return std::nullopt;
  return found - graph->handles.begin();
}

Work *nodeOf(CUgraphExec handle, CUgraphNode node) {
  auto *executable = find<Executable>(handle);
  const auto index = indexOf(executable ? find<Graph>(executable->source) : nullptr, node);
  return index ? &executable->nodes.at(*index) : nullptr;
}

CUresult addNode(CUgraphNode *node, CUgraph handle, size_t numDependencies, const Work &work) {
  auto *graph = find<Graph>(handle);
  RULE(graph, "that is no live graph");
  RULE(numDependencies == 0, "the mock takes edges from cuGraphAddDependencies only");
  graph->nodes.push_back(work);
  *node =
      reinterpret_cast<CUgraphNode>(graph->handles.emplace_back(std::make_unique<char>()).get());
  return CUDA_SUCCESS;
}

CUresult readCopy(const CUDA_MEMCPY3D &copy, CUcontext context, Work &work) {
  RULE(context, "a copy needs its context");
  RULE(copy.srcMemoryType == CU_MEMORYTYPE_DEVICE && copy.dstMemoryType == CU_MEMORYTYPE_DEVICE,
       "the mock copies within the device only");
  RULE(copy.WidthInBytes > 0 && copy.Height == 1 && copy.Depth == 1,
       "a copy that can be updated is one-dimensional and not empty");
  work.to = copy.dstDevice;
  work.from = copy.srcDevice;
  work.bytes = copy.WidthInBytes;
  return CUDA_SUCCESS;
}

} // namespace

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  ENTER();
  RULE(flags == 0, "flags must be 0");
  make<Graph>(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER_RELIABLY();
  RULE(find<Graph>(graph), "that is no live graph");
  state().objects.erase(graph);
  state().changed.notify_all();
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *,
                                 size_t numDependencies, const CUDA_KERNEL_NODE_PARAMS *launch) {
  ENTER();
  Work work;
  const CUresult result = readLaunch(*launch, work);
  return result ? result : addNode(node, graph, numDependencies, work);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *,
                              size_t numDependencies, const CUDA_MEMCPY3D *copy,
                              CUcontext context) {
  ENTER();
  Work work;
  const CUresult result = readCopy(*copy, context, work);
  return result ? result : addNode(node, graph, numDependencies, work);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, int attribute,
                                       const CUlaunchAttributeValue *value) {
  ENTER();
  RULE(attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && value->clusterDim.y == 1 &&
           value->clusterDim.z == 1,
       "the mock does not know this attribute");
  for (auto &[handle, object] : state().objects) {
    auto *graph = dynamic_cast<Graph *>(object.get());
    if (const auto index = indexOf(graph, node); index && graph->nodes[*index].function) {
      graph->nodes[*index].cluster = value->clusterDim.x;
      return CUDA_SUCCESS;
    }
  }
  return violation(__func__, "that is no live kernel node");
}

CUresult cuGraphAddDependencies_v2(CUgraph handle, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edges, size_t count) {
  ENTER();
  auto *graph = find<Graph>(handle);
  for (size_t i = 0; i < count; ++i) {
    const auto first = indexOf(graph, from[i]);
    const auto second = indexOf(graph, to[i]);
    RULE(first && second && *first == graph->edges && *second == *first + 1,
         "an edge does not continue the chain");
    ++graph->edges;
    const CUgraphEdgeData edge = edges ? edges[i] : CUgraphEdgeData{};
    RULE(edge.to_port == 0 && std::ranges::count(edge.reserved, 0) == 5, "the edge has stray bits");
    if (edge.type == 0 && edge.from_port == 0)
      continue;
    RULE(edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
             edge.from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
         "a programmatic edge leaves the programmatic port");
    RULE(graph->nodes[*first].function && graph->nodes[*second].function,
         "a programmatic edge joins two kernels");
    graph->nodes[*second].overlaps = true;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph source, unsigned long long) {
  ENTER();
  const auto *graph = find<Graph>(source);
  RULE(graph, "that is no live graph");
  RULE(graph->edges + 1 >= graph->nodes.size(), "some nodes are unordered, and would race");
  auto &executable = make<Executable>(handle);
  executable.source = source;
  executable.nodes = graph->nodes;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER_RELIABLY();
  RULE(find<Executable>(executable), "that is no live executable graph");
  state().objects.erase(executable);
  state().changed.notify_all();
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *launch) {
  ENTER();
  Work *work = nodeOf(executable, node);
  RULE(work && work->function, "that is no kernel node of the executable's live source");
  return state().settings.refuseUpdates ? kUpdateFailure : readLaunch(*launch, *work);
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMCPY3D *copy, CUcontext context) {
  ENTER();
  Work *work = nodeOf(executable, node);
  RULE(work && !work->function, "that is no copy node of the executable's live source");
  return state().settings.refuseUpdates ? kUpdateFailure : readCopy(*copy, context, *work);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  ENTER();
  const auto *executable = find<Executable>(handle);
  RULE(executable, "that is no live executable graph");
  RULE(!isCapturing(stream), "a graph cannot be launched into a capture");
  for (const Work &work : executable->nodes)
    TRY(submit(work, stream));
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int) {
  ENTER();
  RULE(find<Stream>(stream) && !isCapturing(stream), "this stream cannot begin a capture");
  find<Stream>(stream)->capture.emplace();
  ++state().captures;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *handle) {
  ENTER_RELIABLY();
  RULE(isCapturing(stream), "the stream is not capturing");
  std::vector<Work> nodes = *std::exchange(streamOf(stream)->capture, std::nullopt);
  --state().captures;
  *handle = nullptr;
  TRY(injectedError());
  auto &graph = make<Graph>(handle);
  graph.nodes = std::move(nodes);
  graph.edges = graph.nodes.size();
  return CUDA_SUCCESS;
}
