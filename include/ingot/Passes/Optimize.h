// The passes of Optimize.td.

#ifndef INGOT_PASSES_OPTIMIZE_H
#define INGOT_PASSES_OPTIMIZE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Optimize.h.inc"

} // namespace ingot

#endif
