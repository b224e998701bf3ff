#include "Buffers.h"
#include "Steering.h"

#include "ingot/Dialect/Plan/External.h"
#include "ingot/Passes/Plan.h"
#include "ingot/Target/CUDA/Emit.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using ingot::prim::typeOf;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_PLANLAUNCHES
#include "ingot/Passes/Plan.h.inc"

namespace {

Expr bytesOf(prim::TensorType type) { return type.getNumElements() * byteSize(type.getDType()); }
Expr bytesOf(Value tensor) { return bytesOf(typeOf(tensor)); }

/// What an entry point and the functions that it calls share.
struct Entry {
  const SymbolTable &symbols;
  ImplicitLocOpBuilder builder;
  EntryFlow flow;
  DenseMap<Operation *, std::vector<cuda::KernelSource>> sources{};
};

/// Plans one function: an entry point, or in its caller's place a branch or the body of a loop.
class FunctionPlanner {
public:
  FunctionPlanner(func::FuncOp function, Entry &entry)
      : function(function), entry(entry), assignment(function.front()),
        target(Target::of(function)), b(entry.builder),
        steering(function, entry.symbols, entry.flow, b) {}

  void planEntry() {
    auto op = plan::EntryOp::create(b, function.getSymName(), steering.takeGuards(),
                                    function->getAttrOfType<StringAttr>("ingot.calling"));
    b.setInsertionPointToEnd(op.getBody());
    declareSignature();
    // The caller cannot know how much memory these need, so they are computed in the workspace.
    SmallVector<size_t> sizedByData;
    for (auto [index, result] : llvm::enumerate(results())) {
      if (!steering.isUndecided(typeOf(result)))
        continue;
      sizedByData.push_back(index);
      outputs[index] = plan::AllocOp::create(b, bytesOf(result));
    }
    planBody();
    for (const size_t index : sizedByData)
      plan::DeliverOp::create(b, outputs[index], index);
  }

private:
  ValueRange results() { return function.front().getTerminator()->getOperands(); }

  void planBody() {
    for (Operation &op : function.front()) {
      b.setLoc(op.getLoc());
      if (auto call = dyn_cast<kernel::CallOp>(op))
        launch(call);
      else if (auto external = dyn_cast<prim::ExternOp>(op))
        plan::createExtern(b, external, prepareBuffers(external, external.getUpdates()));
      else if (auto size = dyn_cast<prim::SizeOp>(op))
        steering.fetch(size, bufferOf(size.getValue()));
      else if (auto branch = dyn_cast<prim::IfOp>(op))
        planBranch(branch);
      else if (auto loop = dyn_cast<prim::LoopOp>(op))
        planLoop(loop);
    }
    deliverResults();
  }

  void planCall(StringRef name, ArrayRef<Value> arguments, ArrayRef<Value> places) {
    auto callee = entry.symbols.lookup<func::FuncOp>(name);
    FunctionPlanner inner(callee, entry);
    inner.buffers.insert_range(llvm::map_range(callee.getArguments(), [&](BlockArgument argument) {
      return std::pair<Value, Value>(argument, arguments[argument.getArgNumber()]);
    }));
    inner.outputs.assign(places);
    inner.steering.checkGuards();
    inner.planBody();
  }

  SmallVector<Value> buffersOf(ValueRange tensors) {
    return llvm::map_to_vector(tensors, [&](Value tensor) { return bufferOf(tensor); });
  }

  void planBranch(prim::IfOp branch) {
    const SmallVector<Value> inputs = buffersOf(branch.getInputs());
    const SmallVector<Value> places = buffersOf(branch.getResults());
    auto planSide = [&](StringRef name) {
      // A result that takes its size from the branch has no place until that size is assigned.
      ArrayRef<Type> types = entry.symbols.lookup<func::FuncOp>(name).getResultTypes();
      SmallVector<Value> own = places;
      for (auto [place, result, type] : llvm::zip(own, branch.getResults(), types))
        if (type != result.getType())
          place = plan::AllocOp::create(b, bytesOf(cast<prim::TensorType>(type)));
      planCall(name, inputs, own);
      steering.assign(branch, types);
      for (auto [from, to, result] : llvm::zip(own, places, branch.getResults()))
        copy(from, to, result);
    };
    steering.branch(
        branch, branch.getHolds() ? Value() : inputs.back(), [&] { planSide(branch.getOnTrue()); },
        [&] { planSide(branch.getOnFalse()); });
  }

  void planLoop(prim::LoopOp loop) {
    const SmallVector<Value> arguments = prepareBuffers(loop, prim::updatesOf(loop));
    steering.loop(loop, loop.getCount() ? Value() : arguments[0],
                  [&] { planCall(loop.getBody(), arguments, {}); });
  }

  void declareSignature() {
    for (BlockArgument argument : function.getArguments()) {
      unsigned index = argument.getArgNumber();
      auto name = function.getArgAttrOfType<StringAttr>(index, "ingot.name");
      auto order = function.getArgAttrOfType<DenseI64ArrayAttr>(index, "ingot.order");
      sym::Shape logical(prim::shapeOf(argument));
      if (order)
        for (auto [axis, size] : llvm::zip(order.asArrayRef(), prim::shapeOf(argument)))
          logical[axis] = size;
      bool written = llvm::any_of(argument.getUsers(), [&](Operation *user) {
        return isa<prim::WriteOp>(user) && cast<prim::WriteOp>(user).getTarget() == argument;
      });
      buffers[argument] =
          plan::InputOp::create(b, index, name ? name.str() : "input_" + std::to_string(index),
                                typeOf(argument).with(logical), order, written);
    }
    for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
      outputs.push_back(
          plan::OutputOp::create(b, index, cast<prim::TensorType>(type),
                                 function.getResultAttrOfType<StringAttr>(index, "ingot.name")));
  }

  Value bufferOf(Value tensor) {
    Value home = assignment.homeOf(tensor);
    Value &buffer = buffers[home];
    if (buffer)
      return buffer;
    if (auto read = home.getDefiningOp<prim::ReadOp>())
      return buffer = plan::GlobalOp::create(b, read.getLoc(), read.getGlobal());
    if (std::optional<unsigned> output = assignment.outputFor(home))
      return buffer = outputs[*output];
    return buffer = plan::AllocOp::create(b, b.getUnknownLoc(), bytesOf(home));
  }

  void copy(Value from, Value to, Value tensor) {
    if (from != to && bytesOf(tensor) != 0)
      plan::CopyOp::create(b, from, to, bytesOf(tensor));
  }

  /// Those of the operands, and then of the results that update none.
  SmallVector<Value> prepareBuffers(Operation *call, ArrayRef<int64_t> updates) {
    b.setLoc(call->getLoc());
    SmallVector<Value> arguments = buffersOf(call->getOperands());
    for (auto [result, input] : llvm::zip(call->getResults(), updates)) {
      Value buffer = bufferOf(result);
      if (input < 0)
        arguments.push_back(buffer);
      else
        copy(std::exchange(arguments[input], buffer), buffer, result);
    }
    return arguments;
  }

  void launch(kernel::CallOp call) {
    SmallVector<Value> arguments = prepareBuffers(call, call.getUpdates());
    if (call.getFaults())
      arguments.push_back(plan::FaultOp::create(b));

    auto kernel = entry.symbols.lookup<kernel::FuncOp>(call.getCallee());
    Operation *loop = kernel::getMainLoop(kernel);
    if (auto gemm = dyn_cast<kernel::GemmOp>(loop); gemm && !target.isGpu())
      return launchCpuGemm(call, kernel, gemm, arguments);
    auto create = [&](ArrayRef<Value> operands, Attribute schedule, plan::CandidateAttr candidate) {
      plan::LaunchOp::create(b, kernel.getSymName(), call.getName(), stringifyKind(call.getKind()),
                             operands, kernel.getSymbols(), schedule, candidate);
    };
    if (!target.isGpu())
      return create(arguments, splitTasks(cast<kernel::ParallelOp>(loop)), nullptr);

    auto [known, isNew] = entry.sources.try_emplace(kernel);
    if (isNew)
      known->second = selectCandidates(kernel);
    for (auto [index, source] : llvm::enumerate(known->second)) {
      SmallVector<Value> operands(arguments);
      Attribute grid = prepareGrid(source.launch, operands);
      create(operands, grid,
             source.problem.empty()
                 ? nullptr
                 : b.getAttr<plan::CandidateAttr>(source.schedule, source.problem, index,
                                                  known->second.size()));
    }
  }

  /// The tuned schedule if there is one, and otherwise all in a lazy library, or else the first.
  std::vector<cuda::KernelSource> selectCandidates(kernel::FuncOp kernel) {
    Operation *module = kernel->getParentOp();
    cuda::KernelSource first = cuda::emitKernel(kernel, target);
    auto tuning = module->getAttrOfType<DictionaryAttr>(plan::kTuningAttribute);
    if (Attribute tuned = tuning ? tuning.get(first.problem) : nullptr) {
      kernel->setAttr(cuda::kScheduleAttribute, tuned);
      return {cuda::emitKernel(kernel, target)};
    }
    if (module->hasAttr(plan::kLazyAttribute) && !first.problem.empty())
      return cuda::emitCandidates(kernel, target);
    return {first};
  }

  Attribute splitTasks(kernel::ParallelOp loop) {
    constexpr int64_t kElementsWorthAThread = 8192;
    return b.getAttr<plan::TasksAttr>(
        loop.getCount(), sym::ceilDiv(kElementsWorthAThread, sym::max(loop.getWork(), 1)));
  }

  void launchCpuGemm(kernel::CallOp call, kernel::FuncOp kernel, kernel::GemmOp gemm,
                     ArrayRef<Value> arguments) {
    auto bufferFor = [&](Value v) { return arguments[cast<BlockArgument>(v).getArgNumber()]; };
    auto matrix = [&](ArrayRef<Expr> layout) {
      return b.getAttr<plan::MatrixAttr>(gemm.getDtype(), layout.back(), layout.drop_back());
    };
    auto launch = plan::GemmOp::create(b, kernel.getSymName(), call.getName(), gemm.getSizes(),
                                       bufferFor(gemm.getLhs()), matrix(gemm.getLhsLayout()),
                                       bufferFor(gemm.getRhs()), matrix(gemm.getRhsLayout()),
                                       arguments, kernel.getSymbols());
    launch->setDiscardableAttrs(gemm->getDiscardableAttrDictionary());
  }

  /// Adds the descriptors that the kernel takes after its buffers.
  Attribute prepareGrid(const cuda::Launch &launch, SmallVector<Value> &arguments) {
    llvm::StringMap<Value> named;
    for (auto [index, argument] : llvm::enumerate(arguments))
      named[cuda::bufferName(index)] = argument;
    for (const cuda::TensorMapSpec &map : launch.tensorMaps)
      arguments.push_back(plan::TensorMapOp::create(
          b, named.at(map.pointer), map.byteOffset, toType(b.getContext(), map.dtype), map.sizes,
          map.byteStrides, map.box, map.swizzleBytes, map.tf32,
          map.im2col.empty() ? nullptr : b.getDenseI64ArrayAttr(map.im2col)));
    return b.getAttr<plan::GridAttr>(ArrayRef<Expr>(launch.grid), launch.threads,
                                     launch.sharedBytes, launch.cluster, launch.blocksPerProcessor);
  }

  void deliverResults() {
    b.setLoc(b.getUnknownLoc());
    for (auto [result, output] : llvm::zip(results(), outputs))
      copy(bufferOf(result), output, result);

    // All writes happen at once, so a source that another write overwrites is set aside first.
    auto writes = llvm::to_vector(function.getOps<prim::WriteOp>());
    DenseSet<Value> overwritten;
    for (prim::WriteOp write : writes)
      if (bufferOf(write.getValue()) != bufferOf(write.getTarget()))
        overwritten.insert(bufferOf(write.getTarget()));
    auto sources = llvm::map_to_vector(writes, [&](prim::WriteOp write) {
      Value source = bufferOf(write.getValue());
      if (!overwritten.contains(source))
        return source;
      Value aside = plan::AllocOp::create(b, bytesOf(write.getValue()));
      copy(source, aside, write.getValue());
      return aside;
    });
    for (auto [write, source] : llvm::zip(writes, sources))
      copy(source, bufferOf(write.getTarget()), write.getValue());
  }

  func::FuncOp function;
  Entry &entry;
  BufferAssignment assignment;
  Target target;
  ImplicitLocOpBuilder &b;
  Steering steering;
  DenseMap<Value, Value> buffers;
  SmallVector<Value> outputs;
};

struct PlanLaunches : impl::PlanLaunchesBase<PlanLaunches> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    const auto functions = llvm::to_vector(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions) {
      Entry entry{symbols, {function.getLoc(), function}};
      if (function.isPublic())
        FunctionPlanner(function, entry).planEntry();
    }
    for (func::FuncOp function : functions)
      symbols.erase(function);
  }
};

} // namespace
} // namespace ingot
