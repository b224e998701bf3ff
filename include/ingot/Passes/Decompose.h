// The pass of Decompose.td.

#ifndef INGOT_PASSES_DECOMPOSE_H
#define INGOT_PASSES_DECOMPOSE_H

#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Decompose.h.inc"

/// Describes each functional row of the operator table that has no lowering, and each lowering or
/// entry of Ranks.def that has no row or shares its name with another.
std::vector<std::string> findLoweringMismatches();

} // namespace ingot

#endif
