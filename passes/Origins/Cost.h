// The least work that a kernel must do, from which `bench --profile` derives a floor for its time.

#ifndef INGOT_PASSES_ORIGINS_COST_H
#define INGOT_PASSES_ORIGINS_COST_H

#include "ingot/Dialect/Kernel/Kernel.h"

namespace ingot::provenance {

/// Twice the multiply-adds of a product or an attention, and 0 for any other operation.
sym::Expr flopsOf(mlir::Operation *op);

/// What the kernel writes, and each element that it reads, once.
sym::Expr trafficOf(kernel::FusionOp fusion);

/// The part of that which is weights and state.
sym::Expr globalTrafficOf(kernel::FusionOp fusion);

} // namespace ingot::provenance

#endif
