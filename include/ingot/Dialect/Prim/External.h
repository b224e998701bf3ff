// The operation of External.td.

#ifndef INGOT_DIALECT_PRIM_EXTERNAL_H
#define INGOT_DIALECT_PRIM_EXTERNAL_H

#include "ingot/Dialect/Prim/Control.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/External.h.inc"

namespace ingot::prim {

/// Whether `op` stands between kernels and belongs to none. It takes its operands from memory, and
/// leaves its results there.
inline bool isOpaque(mlir::Operation *op) {
  return llvm::isa_and_nonnull<ExternOp>(op) || isControl(op);
}

/// The argument of an external call that stands for an operand.
mlir::Attribute getInputArgument(mlir::MLIRContext *context, int64_t index);
std::optional<int64_t> asInputArgument(mlir::Attribute argument);

} // namespace ingot::prim

#endif
