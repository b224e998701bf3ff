// The prim dialect's control operations. Control.td documents them.

#ifndef INGOT_DIALECT_PRIM_CONTROL_H
#define INGOT_DIALECT_PRIM_CONTROL_H

#include "ingot/Dialect/Prim/Prim.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Control.h.inc"

namespace ingot::prim {

inline bool isControl(mlir::Operation *op) {
  return llvm::isa_and_nonnull<SizeOp, IfOp, LoopOp>(op);
}

/// The importer gives each size that depends on data a symbol of its own, which begins with "u".
inline bool dependsOnData(sym::Expr size) {
  return llvm::any_of(size.leaves(), [](auto *leaf) { return leaf->name.starts_with("u"); });
}

/// For each result of a loop, the operand that it starts as, as in `kernel.call`'s `updates`.
inline llvm::SmallVector<int64_t> updatesOf(LoopOp loop) {
  return llvm::to_vector(llvm::seq<int64_t>(loop.getNumResults()));
}

/// The functions that `op` may call. Each takes its leading operands, and has no other caller.
llvm::SmallVector<mlir::FlatSymbolRefAttr, 2> calleesOf(mlir::Operation *op);

} // namespace ingot::prim

#endif
