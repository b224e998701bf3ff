// The online softmax of the attention kernels.
//
// Scores are scaled by log2(e), so that each weight takes one fused multiply-add and one `ex2`.

#pragma once

#include "Vec.cuh"

constexpr f32 kLog2e = 1.4426950408889634f;
constexpr f32 kLowest = -3.4028234663852886e38f;

INLINE f32 minusInfinity() { return __uint_as_float(0xFF800000); }

INLINE f32 fastExp2(f32 x) {
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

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

/// The factor that normalizes weights with this sum. A query that sees no key gives zeros or, as
/// zero times infinity, NaN.
template <bool NanIfHidden>
INLINE f32 normalizer(f32 sum) {
  f32 inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(sum));
  return sum == 0 && !NanIfHidden ? 0 : inverse;
}

/// A finished row's log-sum-exp, and what rounding that lost.
template <bool NanIfHidden>
INLINE Vec<f32, 2> logSum(RunningSoftmax row) {
  if (row.sum == 0)
    return {__uint_as_float(NanIfHidden ? 0x7FC00000 : 0x7F800000), 0};
  const f32 rest = __log2f(row.sum), rounded = row.max + rest;
  return {rounded, row.max - rounded + rest};
}

// A warp's tensor-core result for 16 queries is the same for mma.sync and wgmma: a lane's element i
// is in row lane / 4 + 8 * (i / 2 % 2) and column 8 * (i / 4) + 2 * (lane % 4) + i % 2.

/// The maxima of the lane's two rows, times a positive `scale`.
template <int Count>
INLINE Vec<f32, 2> rowMaxima(const f32 (&scores)[Count], f32 scale) {
  f32 most[4];
  FOR_LANES(i, Count) most[i % 4] = i < 4 ? scores[i] : fmaxf(most[i % 4], scores[i]);
  return {maxOverRow(fmaxf(most[0], most[1])) * scale, maxOverRow(fmaxf(most[2], most[3])) * scale};
}

/// The weights of scores 2i and 2i + 1, as the A of the next product takes them. Adds them to the
/// sums of `rows`, whose maxima have been raised.
template <class T, int Count>
INLINE u32 weighPair(const f32 (&scores)[Count], int i, f32 scale, RunningSoftmax (&rows)[2]) {
  RunningSoftmax &row = rows[i % 2];
  const f32 low = fastExp2(fmaf(scores[2 * i], scale, -row.max));
  const f32 high = fastExp2(fmaf(scores[2 * i + 1], scale, -row.max));
  row.sum += low + high;
  return pack<T>(low, high);
}
