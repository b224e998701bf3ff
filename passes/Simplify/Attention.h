// The rewrites of attention.

#ifndef INGOT_PASSES_SIMPLIFY_ATTENTION_H
#define INGOT_PASSES_SIMPLIFY_ATTENTION_H

#include "Sweep.h"

namespace ingot::prim {

/// A rule that replaces the second product of an attention that is written out.
Tensor recognizeAttention(Tensor result, bool differentiable);

/// Replaces `mask` with what is left of it, which may be nothing, if it has a causal factor.
bool extractCausal(Tensor &mask);

/// The `cells` of an attention with this mask, unless it varies by head.
Tensor summarizeMask(Tensor mask, bool causal);
/// Whether a forward kernel is likely to gain from `cells`.
bool isWorthSummarizing(Tensor mask);

/// True where the key, on the last axis, is not after the query, on the axis before.
Tensor isCausal(Tensor scores);

/// A rule that writes out the attention operations that `target` has no kernel for.
Tensor expandAttention(Tensor result, Target target);

} // namespace ingot::prim

#endif
