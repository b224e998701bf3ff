// The parts of `refine-attention`.

#ifndef INGOT_PASSES_OPTIMIZE_ATTENTION_H
#define INGOT_PASSES_OPTIMIZE_ATTENTION_H

#include "ingot/Passes/Attention.h"

namespace ingot::prim {

/// A rule that replaces the second product of an attention that is written out.
Tensor recognizeAttention(Tensor result, bool differentiable);

/// Replaces `mask` with what is left of it, which may be nothing, if it has a causal factor.
bool extractCausal(Tensor &mask);

/// Whether a forward kernel is likely to gain from `cells`.
bool isWorthSummarizing(Tensor mask);

} // namespace ingot::prim

#endif
