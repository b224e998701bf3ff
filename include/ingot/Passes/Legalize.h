// The passes of Legalize.td.

#ifndef INGOT_PASSES_LEGALIZE_H
#define INGOT_PASSES_LEGALIZE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Legalize.h.inc"

} // namespace ingot

#endif
