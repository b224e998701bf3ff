// Ordered writes and kept values. Effects.td documents the operations.

#ifndef INGOT_DIALECT_PRIM_EFFECTS_H
#define INGOT_DIALECT_PRIM_EFFECTS_H

#include "ingot/Dialect/Prim/Prim.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Effects.h.inc"

namespace ingot::prim {

/// On a module: operators that compute the same thing are not merged.
constexpr llvm::StringLiteral kKeepRepeatsAttribute = "ingot.keep_repeats";
/// On a scatter that was a store: it is a launch of its own, and no work moves across it.
constexpr llvm::StringLiteral kOrderedAttribute = "prim.ordered";

} // namespace ingot::prim

#endif
