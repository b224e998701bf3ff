// The passes of Simplify.td.

#ifndef INGOT_PASSES_SIMPLIFY_H
#define INGOT_PASSES_SIMPLIFY_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Simplify.h.inc"

} // namespace ingot

#endif
