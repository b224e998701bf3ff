// Threads the generator's state through the functions that draw random numbers.

#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Dialect/Prim/Random.h"
#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Passes/Control.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_NUMBERDRAWS
#include "ingot/Passes/Control.h.inc"

namespace {

class Numberer {
public:
  explicit Numberer(ModuleOp module)
      : module(module), symbols(module), builder(module.getLoc(), module.getContext()),
        stateType(prim::TensorType::get(module.getContext(), {2}, DType::I64)) {}

  void numberEntry(func::FuncOp entry) {
    if (!draws(entry))
      return;
    builder.setLoc(builder.getUnknownLoc());
    if (!symbols.lookup(kRandomState)) {
      builder.setInsertionPoint(*module.getOps<func::FuncOp>().begin());
      symbols.insert(GlobalOp::create(builder, kRandomState, stateType, 0, nullptr,
                                      /*state=*/true, nullptr));
    }
    builder.setInsertionPointToStart(&entry.front());
    Value state = ReadOp::create(builder, stateType, kRandomState);
    Value last = number(entry, state);
    WriteOp::create(builder, last, state);
  }

private:
  bool draws(Operation *op) {
    if (auto function = dyn_cast<func::FuncOp>(op))
      return llvm::any_of(function.front(), [&](Operation &inner) { return draws(&inner); });
    return isa<DrawOp>(op) || llvm::any_of(calleesOf(op), [&](FlatSymbolRefAttr callee) {
             return draws(symbols.lookup(callee.getValue()));
           });
  }

  Value advance(Value state, int64_t count) {
    return (Tensor(builder, state) + iota(builder, {2}, [&](Sizes at) { return at[0] * count; }))
        .value();
  }

  /// Returns the state after `function`, and leaves the builder before its terminator.
  Value number(func::FuncOp function, Value state) {
    int64_t count = 0;
    for (Operation &op : llvm::make_early_inc_range(function.front())) {
      if (!draws(&op))
        continue;
      builder.setInsertionPoint(&op);
      builder.setLoc(op.getLoc());
      if (auto draw = dyn_cast<DrawOp>(op))
        replace(draw, {builder, state}, count++);
      else
        state = passThrough(&op, advance(state, std::exchange(count, 0)));
    }
    builder.setInsertionPoint(function.front().getTerminator());
    return advance(state, count);
  }

  /// The packs keep the draw's number out of the kernel that uses it, so that like layers still
  /// share their kernels, and are all that a backward pass has to keep.
  void replace(DrawOp draw, Tensor state, int64_t index) {
    Tensor seed = state.select(0, 0).pack(), counter = (state.select(0, 1) + index).pack();
    draw.replaceAllUsesWith(RandomOp::create(builder, draw.getType(),
                                             seed.expand(shapeOf(draw)).value(),
                                             counter.expand(shapeOf(draw)).value())
                                .getResult());
    draw.erase();
  }

  /// Makes the state one more operand and result of a branch or loop, and returns that result.
  Value passThrough(Operation *op, Value state) {
    const bool isLoop = isa<LoopOp>(op);
    const unsigned position = isLoop ? op->getNumResults() : 0;
    for (FlatSymbolRefAttr name : calleesOf(op)) {
      auto callee = symbols.lookup<func::FuncOp>(name.getValue());
      (void)callee.insertArgument(position, stateType, {}, callee.getLoc());
      Value last = number(callee, callee.getArgument(position));
      if (isLoop) {
        WriteOp::create(builder, last, callee.getArgument(position));
        continue;
      }
      callee.front().getTerminator()->insertOperands(callee.getNumResults(), last);
      (void)callee.insertResult(callee.getNumResults(), stateType, {});
    }

    op->insertOperands(position, state);
    OperationState longer(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                          op->getAttrs());
    longer.addTypes(stateType);
    Operation *replacement = OpBuilder(op).create(longer);
    op->replaceAllUsesWith(replacement->getResults().drop_back());
    op->erase();
    return replacement->getResults().back();
  }

  ModuleOp module;
  SymbolTable symbols;
  ImplicitLocOpBuilder builder;
  prim::TensorType stateType;
};

struct NumberDraws : impl::NumberDrawsBase<NumberDraws> {
  void runOnOperation() override {
    Numberer numberer(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic())
        numberer.numberEntry(function);
  }
};

} // namespace
} // namespace ingot
