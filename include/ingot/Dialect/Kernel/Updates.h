// Which results of a fusion are stored over its inputs.

#ifndef INGOT_DIALECT_KERNEL_UPDATES_H
#define INGOT_DIALECT_KERNEL_UPDATES_H

#include "ingot/Dialect/Kernel/Kernel.h"

namespace ingot::kernel {

/// On a pointwise fusion: what `getUpdates` gives.
constexpr llvm::StringLiteral kUpdatesAttribute = "kernel.updates";

/// For each result, the input that it updates in place, or -1. A scatter updates its destination.
inline llvm::SmallVector<int64_t> getUpdates(FusionOp fusion) {
  if (auto chosen = fusion->getAttrOfType<mlir::DenseI64ArrayAttr>(kUpdatesAttribute))
    return llvm::to_vector(chosen.asArrayRef());
  llvm::SmallVector<int64_t> updates;
  for (mlir::Value result : fusion.getBody().front().getTerminator()->getOperands()) {
    auto scatter = result.getDefiningOp<prim::ScatterOp>();
    updates.push_back(
        scatter ? int64_t{mlir::cast<mlir::BlockArgument>(scatter.getDest()).getArgNumber()} : -1);
  }
  return updates;
}

} // namespace ingot::kernel

#endif
