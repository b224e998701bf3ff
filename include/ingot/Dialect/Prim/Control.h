// The prim dialect's control operations. Control.td documents them.

#ifndef INGOT_DIALECT_PRIM_CONTROL_H
#define INGOT_DIALECT_PRIM_CONTROL_H

#include "ingot/Dialect/Prim/Prim.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/ControlOps.h.inc"

namespace ingot::prim {

inline bool isControl(mlir::Operation *op) {
  return llvm::isa_and_nonnull<SizeOp, IfOp, LoopOp>(op);
}

/// The functions that `op` may call. Each takes its leading operands, and has no other caller.
llvm::SmallVector<mlir::FlatSymbolRefAttr, 2> calleesOf(mlir::Operation *op);

} // namespace ingot::prim

#endif
