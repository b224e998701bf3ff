// The passes of Control.td.

#ifndef INGOT_PASSES_CONTROL_H
#define INGOT_PASSES_CONTROL_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Control.h.inc"

} // namespace ingot

#endif
