// The passes of External.td.

#ifndef INGOT_PASSES_EXTERNAL_H
#define INGOT_PASSES_EXTERNAL_H

#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/External.h.inc"

/// On a module: a dictionary from each custom operator's name in the table to its `symbol` for the
/// target, if it has one, and its `sharding`, if it has one.
constexpr llvm::StringLiteral kOperatorsAttribute = "ingot.operators";

/// Adds an operator to the table for the rest of the process, and returns its name there. Fails if
/// an external call cannot stand for it.
llvm::Expected<llvm::StringRef> declareExternalOperator(llvm::StringRef schema);

/// Declares PyTorch's `_c10d_functional` operators, which become ingot's own collectives.
void declareCollectives();

} // namespace ingot

#endif
