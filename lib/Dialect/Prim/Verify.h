// What the verifiers of several files share.

#ifndef INGOT_LIB_DIALECT_PRIM_VERIFY_H
#define INGOT_LIB_DIALECT_PRIM_VERIFY_H

#include "ingot/Dialect/Prim/Tensor.h"

namespace ingot::prim {

/// `role` names the value in the message. An optional operand that is absent passes.
mlir::LogicalResult expectType(mlir::Operation *op, llvm::StringRef role, mlir::Value value,
                               Sizes shape, DType dtype);

} // namespace ingot::prim

#endif
