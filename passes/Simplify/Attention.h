// The parts of the refine-attention pass.

#ifndef INGOT_PASSES_SIMPLIFY_ATTENTION_H
#define INGOT_PASSES_SIMPLIFY_ATTENTION_H

#include "Sweep.h"

namespace ingot::prim {

/// A rule that replaces the second product of an attention that is written out.
Tensor recognizeAttention(Tensor result);

/// Replaces `mask` with what is left of it, which may be nothing, if it has a causal factor.
bool extractCausal(Tensor &mask);

/// The `cells` of an attention with this mask, if they are likely to let it skip work.
Tensor summarizeMask(Tensor mask, bool causal);

} // namespace ingot::prim

#endif
