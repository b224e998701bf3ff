// The kernel dialect. Kernel.td documents the operations.

#ifndef INGOT_DIALECT_KERNEL_KERNEL_H
#define INGOT_DIALECT_KERNEL_KERNEL_H

#include "ingot/Dialect/Prim/Prim.h"

#include "ingot/Dialect/Kernel/KernelDialect.h.inc"
#include "ingot/Dialect/Kernel/KernelEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Kernel/KernelTypes.h.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Kernel/KernelOps.h.inc"

namespace ingot::kernel {

/// Marks a multiplication in a fusion whose result has several uses in the function. It fuses with
/// no sum, so that every kernel which recomputes it gets the same bits.
constexpr llvm::StringLiteral kSharedAttribute = "kernel.shared";

/// The `kernel.parallel`, `kernel.gemm` or `kernel.attention` that a kernel consists of.
inline mlir::Operation *getMainLoop(FuncOp kernel) { return &kernel.getBody()->front(); }

} // namespace ingot::kernel

#endif
