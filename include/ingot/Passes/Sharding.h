// The passes of Sharding.td.

#ifndef INGOT_PASSES_SHARDING_H
#define INGOT_PASSES_SHARDING_H

#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Sharding.h.inc"

constexpr llvm::StringLiteral kShardPlanAttribute = "ingot.shard_plan";

/// Whether a plan may give `text` as a placement or a style.
bool isPlacementOrStyle(llvm::StringRef text);

} // namespace ingot

#endif
