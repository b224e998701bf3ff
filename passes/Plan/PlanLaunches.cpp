#include "Buffers.h"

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

Expr bytesOf(Value tensor) {
  return typeOf(tensor).getNumElements() * byteSize(prim::dtypeOf(tensor));
}

class EntryBuilder {
public:
  EntryBuilder(func::FuncOp function, const SymbolTable &symbols)
      : function(function), symbols(symbols), assignment(function.front()),
        target(Target::of(function)), b(function.getLoc(), function) {}

  void build() {
    auto entry = plan::EntryOp::create(b, function.getSymName(),
                                       function->getAttrOfType<ArrayAttr>("ingot.guards"),
                                       function->getAttrOfType<StringAttr>("ingot.calling"));
    b.setInsertionPointToEnd(entry.getBody());
    declareSignature();
    for (Operation &op : function.front()) {
      if (auto call = dyn_cast<kernel::CallOp>(op))
        launch(call);
      else if (auto external = dyn_cast<prim::ExternOp>(op))
        plan::createExtern(b, external, prepareBuffers(external, external.getUpdates()));
    }
    deliverResults();
  }

private:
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
    auto arguments = llvm::map_to_vector(call->getOperands(), [&](Value v) { return bufferOf(v); });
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

    auto kernel = symbols.lookup<kernel::FuncOp>(call.getCallee());
    Operation *loop = kernel::getMainLoop(kernel);
    if (auto gemm = dyn_cast<kernel::GemmOp>(loop); gemm && !target.isGpu())
      return launchCpuGemm(call, kernel, gemm, arguments);
    auto create = [&](ArrayRef<Value> operands, Attribute schedule, plan::CandidateAttr candidate) {
      plan::LaunchOp::create(b, kernel.getSymName(), call.getName(), stringifyKind(call.getKind()),
                             operands, kernel.getSymbols(), schedule, candidate);
    };
    if (!target.isGpu())
      return create(arguments, splitTasks(cast<kernel::ParallelOp>(loop)), nullptr);

    auto [known, isNew] = sources.try_emplace(kernel);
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

  /// Adds the scratch memory and descriptors that the kernel takes after its buffers.
  Attribute prepareGrid(const cuda::Launch &launch, SmallVector<Value> &arguments) {
    llvm::StringMap<Value> named;
    for (auto [index, argument] : llvm::enumerate(arguments))
      named[cuda::bufferName(index)] = argument;
    for (const cuda::ScratchSpec &scratch : launch.scratch)
      arguments.push_back(named[scratch.name] = plan::AllocOp::create(b, scratch.bytes));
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
    for (auto [result, output] :
         llvm::zip(function.front().getTerminator()->getOperands(), outputs))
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
  const SymbolTable &symbols;
  BufferAssignment assignment;
  Target target;
  ImplicitLocOpBuilder b;
  DenseMap<Value, Value> buffers;
  SmallVector<Value> outputs;
  DenseMap<Operation *, std::vector<cuda::KernelSource>> sources;
};

struct PlanLaunches : impl::PlanLaunchesBase<PlanLaunches> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto function : llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>())) {
      EntryBuilder(function, symbols).build();
      symbols.erase(function);
    }
  }
};

} // namespace
} // namespace ingot
