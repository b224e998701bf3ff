// The passes of Passes.td.

#ifndef INGOT_TARGET_CPU_PASSES_H
#define INGOT_TARGET_CPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot::cpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Target/CPU/Passes.h.inc"

} // namespace ingot::cpu

#endif
