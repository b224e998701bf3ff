// Moves the reads of weights into the branches and loops that use them.

#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Passes/Control.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_SINKWEIGHTS
#include "ingot/Passes/Control.h.inc"

namespace {

/// Whether `value` costs nothing to make again, and is the same throughout a run.
bool isFixed(Value value, const SymbolTable &symbols) {
  if (auto view = value.getDefiningOp<ViewOp>())
    return isFixed(view.getSource(), symbols);
  if (auto read = value.getDefiningOp<ReadOp>())
    return !symbols.lookup<GlobalOp>(read.getGlobal()).getState();
  return isa_and_nonnull<ConstantOp, IotaOp>(value.getDefiningOp());
}

Value remake(Value value, OpBuilder &builder) {
  Operation *op = value.getDefiningOp();
  auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return remake(v, builder); });
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  return copy->getResult(0);
}

void sinkFrom(func::FuncOp function, const SymbolTable &symbols) {
  for (Operation &op : function.front()) {
    auto callees = llvm::map_to_vector(calleesOf(&op), [&](FlatSymbolRefAttr name) {
      return symbols.lookup<func::FuncOp>(name.getValue());
    });
    if (callees.empty())
      continue;
    const unsigned carried = isa<LoopOp>(op) ? op.getNumResults() : 0;
    for (unsigned index = callees[0].getNumArguments(); index-- > carried;) {
      if (!isFixed(op.getOperand(index), symbols))
        continue;
      for (func::FuncOp callee : callees) {
        auto builder = OpBuilder::atBlockBegin(&callee.front());
        callee.getArgument(index).replaceAllUsesWith(remake(op.getOperand(index), builder));
        (void)callee.eraseArgument(index);
      }
      op.eraseOperand(index);
    }
    for (func::FuncOp callee : callees)
      sinkFrom(callee, symbols);
  }
}

struct SinkWeights : impl::SinkWeightsBase<SinkWeights> {
  void runOnOperation() override {
    const SymbolTable symbols(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic())
        sinkFrom(function, symbols);
  }
};

} // namespace
} // namespace ingot
