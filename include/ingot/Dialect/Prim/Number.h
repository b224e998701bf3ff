// Numbers that export stores as tensors.

#ifndef INGOT_DIALECT_PRIM_NUMBER_H
#define INGOT_DIALECT_PRIM_NUMBER_H

#include "llvm/ADT/StringRef.h"

namespace ingot::prim {

/// On a `prim.global` that a literal such as `torch.tensor(0.0)` made: its one element, as an f64.
constexpr llvm::StringLiteral kNumberAttribute = "ingot.number";

} // namespace ingot::prim

#endif
