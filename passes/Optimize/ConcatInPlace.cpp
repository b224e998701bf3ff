#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_CONCATINPLACE
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// Whether `tensor` is computed element by element from a product that a GEMM could store anywhere.
bool endsAnEpilogue(Value tensor, int depth = 6) {
  Operation *op = lookThroughReshapes(tensor).getDefiningOp();
  if (isProduct(op))
    return true;
  return depth > 0 && isa_and_nonnull<MapOp, CastOp>(op) &&
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return endsAnEpilogue(operand, depth - 1); });
}

bool mustBeInMemory(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isProduct(user) || user->hasTrait<OpTrait::IsTerminator>() ||
           (isa<ViewOp>(user) && mustBeInMemory(user));
  });
}

Tensor scatterParts(Tensor result, const SymbolTable &globals) {
  auto op = result.value().getDefiningOp<ConcatOp>();
  if (!op || !mustBeInMemory(op) || isWeight(op, globals))
    return {};
  // Each part that joins no epilogue takes a launch, where the concatenation took one.
  auto others = llvm::count_if(op.getInputs(), [](Value part) { return !endsAnEpilogue(part); });
  if (others > 1)
    return {};
  Tensor whole = result.wrap(EmptyOp::create(result.getBuilder(), result.type()));
  sym::Expr start = 0;
  for (Value part : op.getInputs()) {
    whole = scatter(whole, result.wrap(part), [&](Sizes at) {
      sym::Shape indices(at);
      indices[op.getAxis()] = indices[op.getAxis()] + start;
      return indices;
    });
    start = start + shapeOf(part)[op.getAxis()];
  }
  return whole;
}

struct ConcatInPlace : impl::ConcatInPlaceBase<ConcatInPlace> {
  void runOnOperation() override {
    const SymbolTable globals(getOperation());
    sweep(getOperation(), [&](Tensor result) { return scatterParts(result, globals); });
  }
};

} // namespace
} // namespace ingot
