// Which elements of its operands an operation reads. A position is a row-major element number.

#ifndef INGOT_DIALECT_PRIM_ACCESS_H
#define INGOT_DIALECT_PRIM_ACCESS_H

#include "ingot/Dialect/Prim/Prim.h"

namespace ingot::prim {

struct Element {
  mlir::Value tensor;
  sym::Expr position;
};

/// `map` at the indices of `position` in `shape`.
sym::Shape mapPosition(llvm::ArrayRef<sym::Expr> map, sym::Expr position,
                       llvm::ArrayRef<sym::Expr> shape);

/// The same element, in the first tensor behind it that is not a view.
Element lookThroughViews(Element element);
/// The element of `tensor` at its own axis variables.
Element genericElement(mlir::Value tensor);

struct StridedView {
  mlir::Value base;
  sym::Shape strides; ///< 0 for an axis of size 1
  sym::Expr offset;
};

/// `tensor` as strides over the first tensor behind it that is not a view, if it is that regular.
std::optional<StridedView> asStrided(mlir::Value tensor);

/// The tensor that `tensor` is a reshape of, or else itself.
mlir::Value lookThroughReshapes(mlir::Value tensor);

/// True where `index` is in [0, size).
sym::Expr isWithin(sym::Expr index, sym::Expr size);

/// Whether `op`, which may be null, is the main loop of a GEMM.
inline bool isProduct(mlir::Operation *op) {
  return llvm::isa_and_nonnull<MatmulOp, GroupedMatmulOp, ConvOp>(op);
}
/// A product's result as [batches, m, n].
sym::Shape productDomain(mlir::Operation *product);

/// Whether `op` can be evaluated while compiling, given its operands: it involves no size symbol,
/// cannot fault, and runs on a CPU.
bool isFoldable(mlir::Operation *op);

/// A plausible value of a size, for ranking choices that are all correct.
int64_t estimate(sym::Expr size);

} // namespace ingot::prim

#endif
