// What the gradient rule of one prim operation sees, and the rules themselves.

#ifndef INGOT_PASSES_AUTODIFF_STEP_H
#define INGOT_PASSES_AUTODIFF_STEP_H

#include "ingot/Dialect/Prim/Tensor.h"

namespace ingot::autodiff {

using namespace prim;

/// The gradient of one value, while its users are still adding to it.
struct Adjoint {
  /// A gradient of the elements from `start` on.
  struct Box {
    Tensor part;
    sym::Shape start;
  };

  void add(Tensor more, Tensor itsRowSums = {});
  /// Null if nothing was added.
  Tensor total(TensorType type);

  Tensor whole;
  llvm::SmallVector<Box, 0> boxes;
  /// The sums of the rows of `whole`, if they are known without adding them up.
  Tensor rowSums;
};

struct Adjoints {
  llvm::DenseSet<mlir::Value> active; ///< The values that depend on something that is trained
  llvm::DenseMap<mlir::Value, Adjoint> of;
};

/// Every tensor here builds in the backward pass, with the operation's origins.
class Step {
public:
  Step(Adjoints &adjoints, Tensor result, Tensor grad, Tensor rowSums)
      : op(result.value().getDefiningOp()), result(result), grad(grad), rowSums(rowSums),
        adjoints(adjoints), forward(op->getLoc(), op) {}

  Tensor operand(unsigned index) const { return result.wrap(op->getOperand(index)); }
  bool needs(unsigned index) const { return adjoints.active.contains(op->getOperand(index)); }

  /// Adds to an operand's gradient, if it needs one. `gradient` is cast and broadcast to fit.
  void give(unsigned index, Tensor gradient, Tensor itsRowSums = {});
  /// Adds to the elements from `start` on. Those that fall outside the operand are dropped.
  void giveBox(unsigned index, Tensor part, Sizes start);

  /// An operand that builds in the forward pass, just before the operation.
  Tensor before(unsigned index) { return {forward, op->getOperand(index)}; }
  /// Has the forward pass use an equal tensor, built from `before`, in place of the result.
  void replaceResult(Tensor equal);

  mlir::Operation *op;
  Tensor result, grad;
  Tensor rowSums; ///< Of `grad`, with a last axis of size 1. May be null.

private:
  Adjoints &adjoints;
  mlir::ImplicitLocOpBuilder forward;
};

inline Tensor widened(Tensor x) { return x.to(computeType(x.dtype())); }
inline Tensor zerosLike(Tensor x) { return full(x.getBuilder(), x.shape(), x.dtype(), 0); }
inline sym::Shape joined(Sizes a, Sizes b) {
  return llvm::to_vector<4>(llvm::concat<const sym::Expr>(a, b));
}

// ElementwiseGradients.cpp
void differentiate(MapOp op, Step &s);

// ViewGradients.cpp: gives operand 0 the gradient of its elements at `map`, which if `padded` may
// lie outside it.
void differentiateView(Step &s, Sizes map, bool padded);

// MovementGradients.cpp
void differentiate(PadOp op, Step &s);
void differentiate(ConcatOp op, Step &s);
void differentiate(GatherOp op, Step &s);
void differentiate(ScatterOp op, Step &s);
/// For an operation that writes operand 1 over the elements at `map` of operand 0.
void differentiateWrite(Step &s, Sizes map);

// ReductionGradients.cpp
void differentiate(ReduceOp op, Step &s);
mlir::LogicalResult differentiate(ScanOp op, Step &s);
void differentiate(SoftmaxOp op, Step &s);
void differentiate(NormOp op, Step &s);

// ProductGradients.cpp
void differentiate(MatmulOp op, Step &s);
void differentiate(GroupedMatmulOp op, Step &s);
void differentiate(ConvOp op, Step &s);
void differentiate(AttentionOp op, Step &s);

} // namespace ingot::autodiff

#endif
