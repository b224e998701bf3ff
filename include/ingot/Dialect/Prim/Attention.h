// The operations that run in attention kernels. Attention.td documents those for training.

#ifndef INGOT_DIALECT_PRIM_ATTENTION_H
#define INGOT_DIALECT_PRIM_ATTENTION_H

#include "ingot/Dialect/Prim/Prim.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Attention.h.inc"

namespace ingot::prim {

/// A unit attribute on an attention operation. Where its mask is at most `kAbsorbingScore`, that
/// takes the place of the score, as in `masked_fill`: neither NaN nor a gradient gets past it.
constexpr llvm::StringLiteral kFillsAttribute = "fills";
/// Adding this or less to a finite score absorbs it.
constexpr double kAbsorbingScore = -1e30;

inline bool isAttention(mlir::Operation *op) {
  return llvm::isa<AttentionOp, AttentionStatisticsOp, AttentionGradientOp>(op);
}

/// The operands of an attention operation, by how its kernel reads them.
struct AttentionOperands {
  mlir::ValueRange rows;   ///< Strided [batch, head, position, feature]
  mlir::ValueRange tables; ///< Dense
  mlir::Value mask, cells;
};
AttentionOperands attentionOperands(mlir::Operation *op);

/// The attention that these are the statistics of, if it comes earlier in their block.
AttentionOp attentionOf(AttentionStatisticsOp statistics);

} // namespace ingot::prim

#endif
