// The passes of Origins.td.

#ifndef INGOT_PASSES_ORIGINS_H
#define INGOT_PASSES_ORIGINS_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Origins.h.inc"

} // namespace ingot

#endif
