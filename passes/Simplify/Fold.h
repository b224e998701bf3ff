// The rule that every sweep applies first.

#ifndef INGOT_PASSES_SIMPLIFY_FOLD_H
#define INGOT_PASSES_SIMPLIFY_FOLD_H

#include "ingot/Passes/Sweep.h"

namespace ingot::prim {

Tensor fold(Tensor result, const mlir::SymbolTable &globals);

} // namespace ingot::prim

#endif
