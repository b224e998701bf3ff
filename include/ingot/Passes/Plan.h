// The passes of Plan.td.

#ifndef INGOT_PASSES_PLAN_H
#define INGOT_PASSES_PLAN_H

#include "ingot/Dialect/Plan/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Plan.h.inc"

} // namespace ingot

#endif
