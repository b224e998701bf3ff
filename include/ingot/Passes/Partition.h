// The passes of Partition.td.

#ifndef INGOT_PASSES_PARTITION_H
#define INGOT_PASSES_PARTITION_H

#include "ingot/Dialect/Kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Partition.h.inc"

} // namespace ingot

#endif
