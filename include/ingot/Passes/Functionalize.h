// The passes that remove views and mutation. Functionalize.td documents them.

#ifndef INGOT_PASSES_FUNCTIONALIZE_H
#define INGOT_PASSES_FUNCTIONALIZE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Functionalize.h.inc"

} // namespace ingot

#endif
