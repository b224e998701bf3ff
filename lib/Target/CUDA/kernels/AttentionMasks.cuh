// How the attention kernels apply a generated mask, the causal rule, and the end of the keys.

#pragma once

#include "AttentionOperands.cuh"
#include "AttentionSoftmax.cuh"

enum class MaskKind {
  None,
  PerKey, ///< The same for all queries
  PerScore
};

struct NoMask {
  INLINE f32 operator()(int, int, int, int) const { return 0; }
};

/// A mask's value in the units of scores. A finite value stays finite: a query whose keys all have
/// the lowest float attends to them equally, as in eager, whereas minus infinity gives zeros.
INLINE f32 toBias(f32 mask) {
  const f32 bias = mask * kLog2e;
  return bias < kLowest && mask >= kLowest ? kLowest : bias;
}

constexpr f32 kAbsorbingBias = -1e30f;

/// Scales a score and adds its bias. With `Fills`, a bias that hides the key hides its NaN too.
template <bool Fills>
INLINE f32 addBias(f32 score, f32 scale, f32 bias) {
  return Fills && bias <= kAbsorbingBias ? bias : fmaf(score, scale, bias);
}

/// The bias at or below which a key's weight is exactly zero. Beside one key with an ordinary bias,
/// a huge finite one is as good as minus infinity. Key 0 is the witness, as no causal mask hides
/// it.
INLINE f32 hidingBias(f32 biasOfKey0) {
  return biasOfKey0 > -1e20f ? kAbsorbingBias : minusInfinity();
}

/// A per-key mask over one block of keys, spread over the lanes of a warp.
template <int Keys>
struct KeyBiases {
  static constexpr int kCount = (Keys + 31) / 32;
  f32 bias[kCount]; ///< Of keys lane, 32 + lane and so on. Those out of bounds repeat the last.

  template <class Mask>
  INLINE void evaluate(const Mask &mask, AttentionSizes sizes, int batch, int head, int firstKey) {
    FOR_LANES(i, kCount) {
      const int key = firstKey + min(32 * i + int(threadIdx.x % 32), Keys - 1);
      bias[i] = toBias(mask(batch, head, 0, min(key, sizes.keys - 1)));
    }
  }

  /// The bias of key 32 * i + lane.
  INLINE f32 of(int i, int lane) const { return __shfl_sync(~0u, bias[i], lane); }

  INLINE bool allAtMost(f32 limit) const {
    bool all = true;
    FOR_LANES(i, kCount) all &= bias[i] <= limit;
    return __all_sync(~0u, all);
  }

  INLINE bool allZero() const {
    bool all = true;
    FOR_LANES(i, kCount) all &= bias[i] == 0;
    return __all_sync(~0u, all);
  }
};

/// What a mask does to all the scores of a block.
enum class Coverage : u8 { Hidden, Mixed, Clear };

/// A mask that varies by query, with the coverage of each cell of 64 queries by 64 keys.
template <class Mask>
struct SummarizedMask {
  const Mask &mask;
  const u8 *cells;
  i64 batchStride, queryStride, keyStride;

  INLINE f32 operator()(int batch, int head, int query, int key) const {
    return mask(batch, head, query, key);
  }
};

template <class Mask>
INLINE SummarizedMask<Mask> summarized(const Mask &mask, const void *cells, i64 batchStride,
                                       i64 queryStride, i64 keyStride) {
  return {mask, static_cast<const u8 *>(cells), batchStride, queryStride, keyStride};
}

/// A whole warp finds the coverage of a block, whose first query is a multiple of 64.
template <int Queries, int Keys, class Mask>
INLINE Coverage coverage(const Mask &mask, AttentionSizes sizes, int batch, int firstQuery,
                         int firstKey) {
  if constexpr (requires { mask.cells; }) {
    static_assert(Queries <= 4 * 64 && Keys <= 7 * 64);
    const int lane = threadIdx.x % 32;
    const int query = min(firstQuery + min(lane / 8 * 64, Queries - 1), sizes.queries - 1);
    const int key = min(firstKey + min(lane % 8 * 64, Keys - 1), sizes.keys - 1);
    const auto cell = Coverage(mask.cells[batch * mask.batchStride + key / 64 * mask.keyStride +
                                          max(query, 0) / 64 * mask.queryStride]);
    if (__all_sync(~0u, cell == Coverage::Hidden))
      return Coverage::Hidden;
    if (__all_sync(~0u, cell == Coverage::Clear))
      return Coverage::Clear;
  }
  return Coverage::Mixed;
}

/// Scales a warp's scores for 16 queries, and adds a mask that varies by query.
template <bool Fills, int Count, class Mask>
INLINE void addScoreMask(f32 (&scores)[Count], f32 scale, const Mask &mask, AttentionSizes sizes,
                         int batch, int head, int firstQuery, int firstKey) {
  const int lane = threadIdx.x % 32;
  FOR_LANES(i, Count) {
    const int query = max(0, min(firstQuery + lane / 4 + i / 2 % 2 * 8, sizes.queries - 1));
    int key = firstKey + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (sizes.keys % (2 * Count))
      key = min(key, sizes.keys - 1);
    scores[i] = addBias<Fills>(scores[i], scale, toBias(mask(batch, head, query, key)));
  }
}

/// Hides those of a warp's scores for 16 queries whose keys are past the end or, if `Causal`, past
/// the query. Keys past the end were read as zeros.
template <bool Causal, int Count>
INLINE void hideOutOfBounds(f32 (&scores)[Count], AttentionSizes sizes, int firstQuery,
                            int firstKey) {
  const auto seenBy = [&](int query) {
    return (Causal ? min(sizes.keys, query + 1) : sizes.keys) - firstKey;
  };
  if ((!Causal && sizes.keys % (2 * Count) == 0) || seenBy(firstQuery) >= 2 * Count)
    return;
  const int lane = threadIdx.x % 32, query = firstQuery + lane / 4, column = lane % 4 * 2;
  const int limit[2] = {seenBy(query) - column, seenBy(query + 8) - column};
  FOR_LANES(i, Count) {
    // Adding is cheaper than selecting, but would let a later key's NaN reach an earlier query.
    if (i / 4 * 8 + i % 2 >= limit[i / 2 % 2])
      scores[i] = Causal ? minusInfinity() : scores[i] + minusInfinity();
  }
}
