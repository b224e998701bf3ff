// The passes of Quantize.td.

#ifndef INGOT_PASSES_QUANTIZE_H
#define INGOT_PASSES_QUANTIZE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Quantize.h.inc"

} // namespace ingot

#endif
