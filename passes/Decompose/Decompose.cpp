// Replaces each `aten.call` with what its lowering builds.

#include "ingot/Passes/Decompose.h"

#include "Formulas.h"
#include "Lowering.h"

#include "ingot/Dialect/Aten/Steering.h"

namespace ingot {

#define GEN_PASS_DEF_DECOMPOSE
#include "ingot/Passes/Decompose.h.inc"

namespace decompose {
namespace {

bool isEmptyResult(mlir::Value result) { return typeOf(result).getNumElements() == 0; }

/// Sizes that are equal may be spelled differently, so only a proven difference counts.
bool mayEqual(Sizes a, Sizes b) {
  return llvm::equal(a, b,
                     [](Expr x, Expr y) { return !provablyLess(x, y) && !provablyLess(y, x); });
}

/// Gives `built` the type that the call declares for result `index`.
Tensor conform(Call &call, llvm::StringRef family, unsigned index, Tensor built) {
  Sizes shape = call.shape(index);
  if (!built)
    return call.refuse("where the program uses result " + llvm::Twine(index));
  if (shape.empty() && built.rank() == 1 && built.numel() == 1)
    built = built.select(0, 0);
  if (!mayEqual(built.shape(), shape))
    return call.refuse("where its arguments give the shape " + spell(built.shape()) +
                       " and the archive declares " + spell(shape));
  // Only these families compute integers as floats.
  if (isFloat(built.dtype()) && !isFloat(call.dtype(index)) &&
      !llvm::is_contained({"Creation", "Random", "Solver"}, family))
    return call.refuse("where its arguments give floats and the archive declares " +
                       dtypeName(call.dtype(index)));
  return built.to(call.dtype(index)).expand(shape);
}

/// Lowerings build freely what only some overloads return.
void eraseUnused(mlir::Operation *last, mlir::Operation *stop) {
  for (mlir::Operation *op = last; op != stop;) {
    mlir::Operation *built = std::exchange(op, op->getPrevNode());
    if (mlir::isOpTriviallyDead(built))
      built->erase();
  }
}

/// The operations' own verifiers find the types that do not go together.
void verifyBuilt(Call &call, mlir::Operation *last, mlir::Operation *stop) {
  std::string cause;
  if (last != stop && !call.refused()) {
    mlir::ScopedDiagnosticHandler handler(
        last->getContext(), [&](mlir::Diagnostic &diagnostic) { cause = diagnostic.str(); });
    for (mlir::Operation *op = last; op != stop; op = op->getPrevNode())
      (void)op->getName().verifyInvariants(op);
  }
  if (!cause.empty())
    call.refuse("on these types: " + cause);
}

mlir::LogicalResult lower(aten::CallOp op) {
  const Lowering *lowering = findLowering(op.getCallee());
  if (!lowering || !llvm::all_of(op.getResultTypes(), llvm::IsaPred<TensorType>))
    return op.emitOpError("must be functionalized before it is decomposed");

  mlir::Operation *before = op->getPrevNode();
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  Call call(op, builder);
  // No lowering need handle a call that has no element to compute, and nothing else to do.
  bool isIdle = llvm::all_of(op.getResults(), isEmptyResult) && !aten::steersRun(op);
  Tensors built = isIdle ? Tensors() : (*lowering)(call);
  built.resize(op.getNumResults());
  for (auto [index, result] : llvm::enumerate(op.getResults())) {
    if (result.use_empty() || call.refused())
      continue;
    Tensor value = isEmptyResult(result)
                       ? call.full(call.shape(index), call.dtype(index), 0)
                       : conform(call, op.getOperator().family, index, built[index]);
    if (value)
      result.replaceAllUsesWith(value.value());
  }
  eraseUnused(op->getPrevNode(), before);
  verifyBuilt(call, op->getPrevNode(), before);
  if (call.refused())
    return mlir::failure();
  op.erase();
  return mlir::success();
}

} // namespace
} // namespace decompose

namespace {

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    // Going on after a refusal reports all of them in one run.
    getOperation().walk([&](aten::CallOp op) {
      if (mlir::failed(decompose::lower(op)))
        signalPassFailure();
    });
  }
};

} // namespace
} // namespace ingot
