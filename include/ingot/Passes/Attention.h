// What several passes build for a `prim.attention`: parts of its mask, and its gradient.

#ifndef INGOT_PASSES_ATTENTION_H
#define INGOT_PASSES_ATTENTION_H

#include "ingot/Dialect/Prim/Tensor.h"

namespace ingot::prim {

/// True where the key, on the last axis, is not after the query, on the axis before.
Tensor isCausal(Tensor scores);

/// The `cells` of an attention with this mask, unless it varies by head.
Tensor summarizeMask(Tensor mask, bool causal);

/// Each has the type of its operand.
struct AttentionGradients {
  Tensor query, key, value, mask;
};

/// Builds with the builder of `gradient`, which is that of the result. Where the module's target
/// has a fused kernel, this also puts a `prim.attention_statistics` after `op`. There is a gradient
/// for the mask only if `ofMask`.
AttentionGradients attentionGradients(AttentionOp op, Tensor gradient, bool ofMask);

} // namespace ingot::prim

#endif
