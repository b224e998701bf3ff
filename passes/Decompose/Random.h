// What lowerings that draw random numbers share.

#ifndef INGOT_PASSES_DECOMPOSE_RANDOM_H
#define INGOT_PASSES_DECOMPOSE_RANDOM_H

#include "Call.h"

namespace ingot::decompose {

/// In [0, 1), with the shape of `like`, whose dtype is f32 or f64.
Tensor uniformLike(Tensor like);
/// A bool with the shape of `like` that is true with probability `p`.
Tensor chanceLike(Tensor like, double p);
/// `x` where `kept`, scaled to make up for a share `p` that is not. The result is never 16 bits.
Tensor dropout(Tensor x, Tensor kept, double p);
inline Tensor dropout(Tensor x, double p) { return dropout(x, chanceLike(x, 1 - p), p); }

} // namespace ingot::decompose

#endif
