// The longer rules of `expand-composites`. Each gives nothing for what the target runs as it is.

#ifndef INGOT_PASSES_LEGALIZE_EXPANSIONS_H
#define INGOT_PASSES_LEGALIZE_EXPANSIONS_H

#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Target.h"

namespace ingot::prim {

/// For an attention or its statistics.
Tensor expandAttention(Tensor result, Target target);
Tensor expandConvolution(ConvOp op, Tensor result, Target target);
Tensor expandArgsort(ArgsortOp op, Tensor result);

inline Tensor rowSum(Tensor x) { return reduce(Combiner::Sum, x, {-1}, true); }
inline Tensor rowMax(Tensor x) { return reduce(Combiner::Max, x, {-1}, true); }

} // namespace ingot::prim

#endif
