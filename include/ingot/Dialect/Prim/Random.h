// The prim dialect's random numbers. Random.td documents the operations.

#ifndef INGOT_DIALECT_PRIM_RANDOM_H
#define INGOT_DIALECT_PRIM_RANDOM_H

#include "ingot/Dialect/Prim/Prim.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Random.h.inc"

namespace ingot::prim {

/// The global that holds a context's seed and offset. The C header has it as INGOT_RANDOM_STATE.
constexpr llvm::StringLiteral kRandomState = "ingot.random";

} // namespace ingot::prim

#endif
