// Matches the final kernels with the archive's graph.

#include "Cost.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Passes/Origins.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Provenance.h"
#include "ingot/Target/CUDA/Emit.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace ingot::prim;
using namespace ingot::provenance;

namespace ingot {

#define GEN_PASS_DEF_DESCRIBEKERNELS
#include "ingot/Passes/Origins.h.inc"

namespace {

using Nodes = DenseSet<int64_t>;

Indices inOrder(const Nodes &nodes) {
  Indices sorted(nodes.begin(), nodes.end());
  llvm::sort(sorted);
  return sorted;
}

/// A fusion, or an operation that is launched as it is.
struct Kernel {
  Operation *op;
  Nodes carried; ///< On the locations of its operations
  Nodes stored;  ///< On those of its results and assertions
  Nodes origins;
  SmallVector<KernelNote::Producer> producers;
};

bool isLaunched(Operation *op) {
  return isa<kernel::FusionOp>(op) ||
         (op->getNumResults() > 0 && !isControl(op) && !isa<ReadOp, EmptyOp, ViewOp>(op));
}

/// The innermost module that holds both.
StringRef commonModule(StringRef a, StringRef b) {
  while (!a.empty() && a != b && !(b.starts_with(a) && b[a.size()] == '.'))
    a = a.contains('.') ? a.rsplit('.').first : "";
  return a;
}

/// The kernel's name, and a tag that depends only on its own sizes.
std::string symbolFor(kernel::FusionOp fusion) {
  std::string sizes;
  for (sym::Expr size : fusion.getDomain())
    sizes += size.str() + ",";
  for (Value input : fusion.getInputs())
    sizes += dtypeName(dtypeOf(input)).str() + typeOf(input).getNumElements().str();
  return fusion.getName().str() + "_" + llvm::utohexstr(llvm::xxh3_64bits(sizes) >> 48, true, 4);
}

class Describer {
public:
  /// A function that is `derived` from another, as a gradient is, computes none of its nodes whole.
  Describer(func::FuncOp function, const SymbolTable &symbols, Graph source, bool derived)
      : function(function), symbols(symbols), graph(std::move(source)), derived(derived) {}

  void run() {
    findLive();
    addKernelsOf(function);
    // Of a node such as a convolution, only the part on weights is folded.
    Nodes computed;
    for (const Kernel &kernel : kernels)
      computed.insert_range(kernel.carried);
    llvm::set_subtract(folded, computed);
    // A kernel that only rearranges an operand or the result of a node does not compute it.
    for (Kernel &kernel : kernels) {
      Nodes own = kernel.stored;
      for (const int64_t node : kernel.stored)
        if (computed.contains(node) && !kernel.carried.contains(node))
          own.erase(node);
      if (!own.empty())
        kernel.stored = std::move(own);
    }

    if (derived)
      keepCarried();
    else
      complete();
    for (auto [id, kernel] : llvm::enumerate(kernels))
      annotate(kernel, static_cast<int64_t>(id));
    if (graph.nodes.empty())
      return;
    decideFates();
    graph.store(function->getParentOp(), function.getSymName());
  }

private:
  /// Adds to `set` the operators from `start` backwards that `enters` lets in.
  void walkBack(ArrayRef<int64_t> start, Nodes &set, function_ref<bool(int64_t)> enters) const {
    for (SmallVector<int64_t> pending(start); !pending.empty();) {
      const int64_t node = pending.pop_back_val();
      if (set.contains(node) || !graph.nodes[node].isOperator() || !enters(node))
        continue;
      set.insert(node);
      llvm::append_range(pending, graph.nodes[node].operands);
    }
  }

  bool isView(int64_t node) const { return graph.nodes[node].kind == Node::View; }

  bool isSteered(int64_t node) const { return graph.nodes[node].kind == Node::Control; }

  void findLive() {
    for (auto [index, node] : llvm::enumerate(graph.nodes)) {
      const Indices roots = node.kind == Node::Check  ? Indices{static_cast<int64_t>(index)}
                            : node.kind == Node::Exit ? node.operands
                                                      : Indices();
      walkBack(roots, live, [](int64_t) { return true; });
    }
  }

  /// A dead node can share an operation with a live twin.
  Nodes nodesAt(Location loc) const {
    Nodes set;
    for (const int64_t node : graph.find(loc))
      if (live.contains(node) && !isSteered(node))
        set.insert(node);
    return set;
  }

  Kernel *producerOf(Value tensor) {
    auto found = ids.find(lookThroughReshapes(tensor).getDefiningOp());
    return found == ids.end() ? nullptr : &kernels[found->second];
  }

  /// Branches and loops are laid out in line, as the plan has them.
  void addKernelsOf(func::FuncOp code) {
    for (Operation &op : code.front()) {
      if (isa<ReadOp>(op))
        folded.insert_range(nodesAt(op.getLoc()));
      if (isLaunched(&op))
        addKernel(&op);
      for (FlatSymbolRefAttr callee : calleesOf(&op))
        addKernelsOf(symbols.lookup<func::FuncOp>(callee.getAttr()));
    }
  }

  void addNodesOf(kernel::FusionOp fusion, Kernel &kernel) const {
    DenseSet<Value> fromInputs(llvm::from_range, fusion.getBody().getArguments());
    for (Operation &op : fusion.getBody().front().without_terminator()) {
      const bool readsInput =
          llvm::any_of(op.getOperands(), [&](Value value) { return fromInputs.contains(value); });
      if (readsInput)
        fromInputs.insert_range(op.getResults());
      const bool isStored =
          isa<AssertOp>(op) || llvm::any_of(op.getUsers(), llvm::IsaPred<kernel::YieldOp>);
      // One constant serves the whole model, under the origin of whichever node made it first. So
      // does a mask or a count, under those of every layer, which a derived function cannot sift.
      if (isa<ConstantOp>(op) || (derived && !readsInput && !isStored))
        continue;
      const Nodes nodes = nodesAt(op.getLoc());
      // Reading a node's result through a view of the compiler's own is not computing it.
      for (const int64_t node : nodes)
        if (isView(node) || !isa<ViewOp>(op))
          kernel.carried.insert(node);
      if (isStored)
        kernel.stored.insert_range(nodes);
    }
  }

  void addKernel(Operation *op) {
    auto fusion = dyn_cast<kernel::FusionOp>(op);
    const Nodes own = fusion ? Nodes() : nodesAt(op->getLoc());
    Kernel kernel{op, own, own};
    if (fusion)
      addNodesOf(fusion, kernel);
    // The condition of a branch is stored under the branch's origin.
    if (kernel.stored.empty())
      kernel.stored = kernel.carried;

    for (OpOperand &input : op->getOpOperands()) {
      const Kernel *producer =
          isa<prim::TensorType>(input.get().getType()) ? producerOf(input.get()) : nullptr;
      if (!producer)
        continue;
      const int64_t id = ids.lookup(producer->op);
      if (llvm::none_of(kernel.producers, [&](auto &known) { return known.id == id; }))
        kernel.producers.push_back({id, reasonFor(input, producer->op)});
    }
    ids[op] = std::ssize(kernels);
    kernels.push_back(std::move(kernel));
  }

  /// The partitioner leaves its reason on the argument that stands for the input.
  static StringRef reasonFor(OpOperand &input, Operation *producer) {
    auto fusion = dyn_cast<kernel::FusionOp>(input.getOwner());
    if (!fusion || !isa<kernel::FusionOp>(producer))
      return "one of them is a call to code that ingot does not generate";
    if (auto reason =
            dyn_cast<NameLoc>(fusion.getBody().getArgument(input.getOperandNumber()).getLoc()))
      return reason.getName();
    return "it updates the other's result in place, which must be complete by then";
  }

  /// Says that `tensor` leaves the call by an exit. What lies between them in the graph has no
  /// operation left, such as a `copy_` into a buffer, or has one that its kernel stores.
  void leaveBy(StringRef name, Value tensor) {
    const std::optional<int64_t> exit = graph.findExit(name);
    if (!exit)
      return;
    Kernel *kernel = producerOf(tensor);
    if (!kernel) {
      copies.push_back(*exit);
      return;
    }
    Nodes aliases;
    walkBack(graph.nodes[*exit].operands, aliases, [&](int64_t node) {
      if (isView(node) && !kernel->carried.contains(node) && !kernel->stored.contains(node))
        return true;
      if (!isSteered(node))
        kernel->stored.insert(node);
      return false;
    });
  }

  /// The first kernel by which all that a node depends on has been computed. A kernel may do part
  /// of a node earlier, as when it prepares the mask of every layer's attention.
  void findReadiness() {
    readyAt.assign(graph.nodes.size(), 0);
    for (int64_t id = std::ssize(kernels) - 1; id >= 0; --id)
      for (const int64_t node : kernels[id].carried)
        readyAt[node] = isView(node) ? 0 : id;
    for (auto [node, ready] : llvm::zip(graph.nodes, readyAt))
      for (const int64_t operand : node.operands)
        ready = std::max(ready, readyAt[operand]);
  }

  void grow(Kernel &kernel, const Nodes &from, const Nodes &inMemory) {
    const int64_t id = ids.lookup(kernel.op);
    auto isNearby = [&](int64_t node) {
      return llvm::any_of(kernel.producers, [&](const KernelNote::Producer &producer) {
        return kernels[producer.id].carried.contains(node);
      });
    };
    walkBack(inOrder(from), kernel.origins, [&](int64_t node) {
      if (from.contains(node) || kernel.carried.contains(node))
        return true;
      const bool isGiven = inMemory.contains(node) || isSteered(node) ||
                           (!isView(node) && (folded.contains(node) || isNearby(node)));
      return !isGiven && readyAt[node] <= id;
    });
    placed.insert_range(kernel.origins);
  }

  void keepCarried() {
    for (Kernel &kernel : kernels) {
      kernel.origins = kernel.carried.empty() ? kernel.stored : kernel.carried;
      placed.insert_range(kernel.origins);
      if (auto fusion = dyn_cast<kernel::FusionOp>(kernel.op))
        fusion.setName((fusion.getName() + "_" + function.getSymName()).str());
    }
    live = placed;
    llvm::erase_if(graph.nodes, [](const Node &node) { return node.kind == Node::Exit; });
  }

  void complete() {
    for (OpOperand &result : function.front().getTerminator()->getOpOperands())
      leaveBy(Graph::outputExit(result.getOperandNumber()), result.get());
    for (WriteOp write : function.getOps<WriteOp>()) {
      if (auto read = write.getTarget().getDefiningOp<ReadOp>())
        leaveBy(Graph::stateExit(read.getGlobal()), write.getValue());
      else if (auto argument = dyn_cast<BlockArgument>(write.getTarget()))
        leaveBy(Graph::inputExit(argument.getArgNumber()), write.getValue());
    }
    findReadiness();
    Nodes inMemory;
    for (Kernel &kernel : kernels) {
      grow(kernel, kernel.stored, inMemory);
      inMemory.insert_range(kernel.stored);
    }
    for (const int64_t exit : copies) {
      Nodes copied;
      walkBack(graph.nodes[exit].operands, copied, [&](int64_t node) {
        return !inMemory.contains(node) && !folded.contains(node) && !isSteered(node);
      });
      graph.nodes[exit].copied = inOrder(copied);
      placed.insert_range(copied);
    }
    // What no walk reached stays where its operations are.
    inMemory.clear();
    for (Kernel &kernel : kernels) {
      if (const Nodes strays = llvm::set_difference(kernel.carried, placed); !strays.empty())
        grow(kernel, strays, inMemory);
      inMemory.insert_range(kernel.stored);
    }
    // A kernel that only fills a tensor for another to update works for that one's nodes.
    for (const Kernel &kernel : kernels)
      for (const KernelNote::Producer &producer : kernel.producers)
        if (kernels[producer.id].origins.empty())
          kernels[producer.id].origins = kernel.stored;
  }

  void decideFates() {
    Nodes constant;
    for (const int64_t node : live)
      if (folded.contains(node) || graph.nodes[node].kind == Node::Check)
        walkBack(node, constant, [&](int64_t operand) { return !placed.contains(operand); });
    for (const int64_t node : live)
      graph.nodes[node].fate = isSteered(node)           ? Node::Steered
                               : placed.contains(node)   ? Node::InKernel
                               : constant.contains(node) ? Node::Folded
                                                         : Node::Alias;
  }

  /// That of its main operation, or else of its last large result.
  StringRef moduleOf(Operation *op) const {
    Location loc = op->getLoc();
    if (auto fusion = dyn_cast<kernel::FusionOp>(op)) {
      Block &body = fusion.getBody().front();
      auto main = llvm::find_if(body, [](Operation &inner) { return flopsOf(&inner) != 0; });
      if (main != body.end())
        loc = main->getLoc();
      else if (ValueRange results = body.getTerminator()->getOperands(); !results.empty())
        loc = (*llvm::max_element(llvm::reverse(results), [](Value a, Value b) {
                return estimate(typeOf(a).getNumElements()) < estimate(typeOf(b).getNumElements());
              })).getLoc();
    }
    // An operation's own node is its last origin. Others with that operator were merged with it.
    const SmallVector<Origin> origins = getOrigins(loc);
    StringRef module = origins.empty() ? "" : origins.back().module;
    for (const Origin &origin : origins)
      if (origin.op == origins.back().op)
        module = commonModule(module, origin.module);
    return module;
  }

  void describeWork(kernel::FusionOp fusion, KernelNote &note) const {
    Block &body = fusion.getBody().front();
    sym::Expr flops = 0;
    for (Operation &op : body) {
      flops = flops + flopsOf(&op);
      if (flopsOf(&op) != 0)
        note.operandType = dtypeName(dtypeOf(op.getOperand(0)));
    }
    if (note.operandType == "float32" && Target::of(fusion).isGpu() &&
        function->getParentOp()->hasAttr(cuda::kTf32Attribute))
      note.operandType = "tf32";
    note.symbol = symbolFor(fusion);
    note.flops = flops.str();
    note.bytes = trafficOf(fusion).str();
    note.weightBytes = globalTrafficOf(fusion).str();
    int64_t fresh = body.getNumArguments();
    for (Value result : body.getTerminator()->getOperands()) {
      auto scatter = result.getDefiningOp<ScatterOp>();
      note.results.push_back(
          {scatter ? cast<BlockArgument>(scatter.getDest()).getArgNumber() : fresh++,
           dtypeName(dtypeOf(result)),
           llvm::map_to_vector(shapeOf(result), std::mem_fn(&sym::Expr::str)),
           result.getDefiningOp<ConstantOp>() ? Indices() : graph.find(result.getLoc())});
    }
  }

  void annotate(const Kernel &kernel, int64_t id) const {
    KernelNote note{.id = id, .module = moduleOf(kernel.op), .producers = kernel.producers};
    SmallVector<Location> origins;
    for (const int64_t node : inOrder(kernel.origins))
      origins.push_back(graph.nodes[node].origin);
    auto fusion = dyn_cast<kernel::FusionOp>(kernel.op);
    if (fusion)
      describeWork(fusion, note);
    // Without a graph, its operations' own origins must do.
    if (origins.empty() && fusion) {
      for (Operation &op : fusion.getBody().front())
        if (!isa<ConstantOp>(op))
          origins.push_back(op.getLoc());
    } else if (origins.empty()) {
      origins.push_back(kernel.op->getLoc());
    }
    kernel.op->setLoc(note.attachTo(function->getContext(), origins));
  }

  func::FuncOp function;
  const SymbolTable &symbols;
  Graph graph;
  const bool derived;
  Nodes live, folded, placed;
  std::vector<Kernel> kernels; ///< In the order of launch
  DenseMap<Operation *, int64_t> ids;
  std::vector<int64_t> readyAt; ///< By node
  SmallVector<int64_t> copies;  ///< The exits that no kernel stores
};

struct DescribeKernels : impl::DescribeKernelsBase<DescribeKernels> {
  void runOnOperation() override {
    const SymbolTable symbols(getOperation());
    Graph previous;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.isPublic() || function.isExternal())
        continue;
      Graph own = Graph::load(getOperation(), function.getSymName());
      const bool derived = own.nodes.empty() && !previous.nodes.empty();
      if (!derived)
        previous = std::move(own);
      Describer(function, symbols, previous, derived).run();
    }
  }
};

} // namespace
} // namespace ingot
