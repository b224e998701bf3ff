// What the attention kernels share: sizes, the meaning of masks, and the online softmax.
//
// Scores are scaled by log2(e), so that each weight takes one fused multiply-add and one `ex2`.

#pragma once

#include "Vec.cuh"

struct AttentionSizes {
  int batch, heads, keyHeads, queries, keys;

  /// How many heads share a key head.
  INLINE int group() const { return heads / keyHeads; }
};

struct NoMask {
  INLINE f32 operator()(int, int, int, int) const { return 0; }
};

constexpr f32 kLog2e = 1.4426950408889634f;
constexpr f32 kLowest = -3.4028234663852886e38f;

INLINE f32 minusInfinity() { return __uint_as_float(0xFF800000); }

INLINE f32 fastExp2(f32 x) {
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// A mask's value in the units of scores. A finite value stays finite: a query whose keys all have
/// the lowest float attends to them equally, as in eager, whereas minus infinity gives zeros.
INLINE f32 toBias(f32 mask) {
  const f32 bias = mask * kLog2e;
  return bias < kLowest && mask >= kLowest ? kLowest : bias;
}

/// The bias at or below which a key's weight is exactly zero. Beside one key with an ordinary bias,
/// a huge finite one is as good as minus infinity. Key 0 is the witness, as no causal mask hides
/// it.
INLINE f32 hidingBias(f32 biasOfKey0) { return biasOfKey0 > -1e20f ? -1e30f : minusInfinity(); }

/// A row of a tensor-core result is spread over four adjacent lanes.
INLINE f32 maxOverRow(f32 value) {
  value = fmaxf(value, __shfl_xor_sync(~0u, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0u, value, 2));
}

INLINE f32 sumOverRow(f32 value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

/// One query's softmax over the keys so far. A key's weight is 2^(score - max).
struct RunningSoftmax {
  f32 max = kLowest; ///< Finite, so that hidden keys never make infinity minus infinity
  f32 sum = 0;       ///< Of the weights. A NaN score, which `max` ignores, ends up here.

  /// Takes in the maximum of more scores, and returns the factor by which earlier weights shrink.
  INLINE f32 raise(f32 score) {
    const f32 before = max;
    max = fmaxf(max, score);
    const f32 factor = fastExp2(before - max);
    sum *= factor;
    return factor;
  }
};

/// The factor that normalizes weights with this sum. A query that sees no key gives zeros.
INLINE f32 normalizer(f32 sum) {
  f32 inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(sum));
  return sum == 0 ? 0 : inverse;
}
