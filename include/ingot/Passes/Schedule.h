// The passes of Schedule.td.

#ifndef INGOT_PASSES_SCHEDULE_H
#define INGOT_PASSES_SCHEDULE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Schedule.h.inc"

} // namespace ingot

#endif
