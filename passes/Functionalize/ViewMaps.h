// The index map of each view operator.

#ifndef INGOT_PASSES_FUNCTIONALIZE_VIEWMAPS_H
#define INGOT_PASSES_FUNCTIONALIZE_VIEWMAPS_H

#include "ingot/Dialect/Aten/Contracts.h"
#include "ingot/Dialect/Prim/Expectations.h"

namespace ingot::functionalize {

using prim::Sizes;

/// Which elements of a source a view holds.
struct ViewMap {
  sym::Shape shape;
  /// The source's indices, in the axis variables of `shape`.
  sym::Shape map;
  /// If the view holds each element once: its indices, in the axis variables of the source.
  std::optional<sym::Shape> inverse;
  /// If not null, an i64 of rank 0 that is added to the index on the source's `offsetAxis`.
  mlir::Value offset;
  int64_t offsetAxis = 0;

  static ViewMap reshape(Sizes source, Sizes shape);
  /// Axis i of the view is axis order[i] of the source.
  static ViewMap permute(Sizes source, llvm::ArrayRef<int64_t> order);
  static ViewMap broadcast(Sizes source, Sizes shape);

  prim::Tensor read(prim::Tensor source) const;
  /// The source with `updates` in this view's place.
  prim::Tensor write(prim::Tensor source, prim::Tensor updates) const;
};

using ValueOf = llvm::function_ref<prim::Tensor(mlir::Value)>;

/// The map by which a view or scatter operator takes `shape` from `source`, for its result number
/// `result`. Adds guards to the function for the sizes at which eager would give another shape.
/// Strided and Bitcast views, which depend on the storage, are not handled here.
mlir::FailureOr<ViewMap> getViewMap(aten::CallOp call, unsigned result, Sizes source, Sizes shape,
                                    ValueOf valueOf);

/// Requires of `call` that a tensor has the shape which was traced for it, however that is spelled.
mlir::LogicalResult requireShape(aten::CallOp call, Sizes actual, Sizes traced);

/// `Tensor.view(dtype)`, whose last axis changes with the width of an element.
prim::Tensor reinterpret(prim::Tensor source, Sizes shape, DType dtype);

} // namespace ingot::functionalize

#endif
