// Computes symbolic expressions in i64 arithmetic.

#ifndef INGOT_LIB_TARGET_CPU_INDICES_H
#define INGOT_LIB_TARGET_CPU_INDICES_H

#include "ingot/Symbolic/Expr.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/DenseMap.h"

namespace ingot::cpu {

/// The values of expressions that have been computed. It starts with those of the leaves.
using KnownValues = llvm::DenseMap<sym::Expr, mlir::Value>;

/// Builds `expr` at the builder's position, adding the terms of outer loops first so that their
/// sum can be hoisted.
mlir::Value buildIndex(mlir::ImplicitLocOpBuilder &builder, sym::Expr expr, KnownValues known);

} // namespace ingot::cpu

#endif
