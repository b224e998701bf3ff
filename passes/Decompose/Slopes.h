// The derivatives that both a backward operator and ingot's own differentiation use.

#ifndef INGOT_PASSES_DECOMPOSE_SLOPES_H
#define INGOT_PASSES_DECOMPOSE_SLOPES_H

#include "Formulas.h"

#include <numbers>

namespace ingot::decompose {

inline Tensor siluSlope(Tensor x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

inline Tensor geluSlope(Tensor x, bool approximate) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  if (!approximate)
    return 0.5 * (1 + erf(x * (sqrt2 / 2))) + x * exp(-0.5 * square(x)) * (inv_sqrtpi / sqrt2);
  constexpr double kScale = sqrt2 * inv_sqrtpi, kCubic = 0.044715;
  Tensor gate = tanh(kScale * (x + kCubic * (square(x) * x)));
  return 0.5 * (1 + gate) + 0.5 * x * (1 - square(gate)) * (kScale * (1 + 3 * kCubic * square(x)));
}

} // namespace ingot::decompose

#endif
