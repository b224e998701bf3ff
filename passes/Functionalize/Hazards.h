// Programs whose result in eager hangs on more than the values of their inputs.

#ifndef INGOT_PASSES_FUNCTIONALIZE_HAZARDS_H
#define INGOT_PASSES_FUNCTIONALIZE_HAZARDS_H

#include "ingot/Analysis/ViewOrigins.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ingot::functionalize {

/// Refuses a write whose outcome depends on the order in which eager visits the elements, or on
/// whether it reallocates a tensor.
mlir::LogicalResult checkWrite(aten::CallOp call, const ViewOrigins &origins);

/// Whether a write can show if `result`, of an operator such as `reshape`, is a view or a copy.
bool showsSharing(aten::CallOp call, mlir::Value source, mlir::Value result,
                  const ViewOrigins &origins);

/// Adds the example's layout to the `ingot.calling` entry of each input whose strides decide what
/// the program computes, so that no caller's wrapper hides other strides behind a copy.
void recordLayouts(mlir::func::FuncOp function, const ViewOrigins &origins);

} // namespace ingot::functionalize

#endif
