// Attention for sm_80 and later, with mma.sync, in the manner of FlashAttention-2.
//
// A block of four warps takes one tile of queries through its keys. A block's values load while its
// keys are multiplied, and the next block's keys load while its values are.

#pragma once

#include "AttentionMasks.cuh"
#include "AttentionOperands.cuh"
#include "AttentionSoftmax.cuh"
#include "AttentionTile.cuh"
#include "GemmOperands.cuh"

struct TiledAttentionConfig {
  int depth, width; ///< Multiples of 8
  bool causal;
  MaskKind mask;
  int strips;    ///< Of 16 queries, for each warp
  int blockKeys; ///< A multiple of 16
  bool nanIfHidden = false, fills = false, statistics = false;
};

template <class T, TiledAttentionConfig Config, class Mask>
class TiledAttention {
public:
  /// The last queries, which see most keys under a causal mask, go first.
  INLINE TiledAttention(AttentionOperands<T> operands, AttentionSizes sizes, f32 scale,
                        const Mask &mask, f32 *statistics)
      : operands(operands), sizes(sizes), scale(scale * kLog2e), mask(mask),
        statistics(statistics) {
    const u32 tiles = (sizes.queries + kQueries - 1) / kQueries, heads = sizes.batch * sizes.heads;
    const u32 flatHead = Config.causal ? blockIdx.x % heads : blockIdx.x / tiles;
    firstQuery = (Config.causal ? tiles - 1 - blockIdx.x / heads : blockIdx.x % tiles) * kQueries;
    batch = flatHead / sizes.heads;
    head = flatHead % sizes.heads;
  }

  INLINE void run() const {
    const int keyHead = head / sizes.group();
    const int end = Config.causal ? min(sizes.keys, firstQuery + kQueries) : sizes.keys;
    awaitPreviousKernel();
    releaseNextKernel();
    // A per-key mask never skips the first block, whose loads so need not wait for it.
    KeyBlock block;
    if constexpr (Config.mask == MaskKind::PerScore)
      seek(block, end, 0);
    if (block.key < end) {
      queries.startCopy(operands.query, batch, head, firstQuery, sizes.queries);
      keys.startCopy(operands.key, batch, keyHead, block.key, sizes.keys);
    }
    f32 hiding = 0;
    if constexpr (Config.mask == MaskKind::PerKey) {
      block.biases.evaluate(mask, sizes, batch, head, 0);
      hiding = hidingBias(block.biases.of(0, 0));
    }

    Strip strips[kStrips];
    while (block.key < end) {
      awaitCopies();
      values.startCopy(operands.value, batch, keyHead, block.key, sizes.keys);
      Scores scores[kStrips] = {};
      multiplyKeys(scores);
      const f32 pending = applyMasks(scores, block);

      block.key += kKeys;
      seek(block, end, hiding);
      awaitCopies();
      if (block.key < end)
        keys.startCopy(operands.key, batch, keyHead, block.key, sizes.keys);
      multiplyValues(strips, scores, pending);
    }
    FOR_LANES(s, kStrips) storeOutput(strips[s], firstQuery + rowOfStrip(s));
  }

private:
  static constexpr int kStrips = Config.strips, kQueries = 64 * kStrips, kKeys = Config.blockKeys;

  using QueryTile = AttentionTile<kQueries, Config.depth>;
  using KeyTile = AttentionTile<kKeys, Config.depth>;
  using ValueTile = AttentionTile<kKeys, Config.width>;
  using Scores = f32[kKeys / 2];

  struct Strip {
    RunningSoftmax rows[2];
    f32 output[8 * ValueTile::kSlices] = {};
  };

  struct KeyBlock {
    int key = 0;
    KeyBiases<kKeys> biases; ///< Of a per-key mask
    Coverage cover;          ///< Of a per-score mask
  };

  /// Moves on to a block that is not hidden. All warps do the same, and so agree.
  INLINE void seek(KeyBlock &block, int end, f32 hiding) const {
    for (; Config.mask != MaskKind::None && block.key < end; block.key += kKeys) {
      if constexpr (Config.mask == MaskKind::PerKey) {
        block.biases.evaluate(mask, sizes, batch, head, block.key);
        if (!block.biases.allAtMost(hiding))
          return;
      } else {
        block.cover = coverage<kQueries, kKeys>(mask, sizes, batch, firstQuery, block.key);
        if (block.cover != Coverage::Hidden)
          return;
      }
    }
  }

  INLINE int rowOfStrip(int strip) const { return 16 * (threadIdx.x / 32 * kStrips + strip); }

  INLINE static void multiply(f32 *d, const u32 (&a)[4], u32 b0, u32 b1) {
    warpMma<T>(*reinterpret_cast<f32(*)[4]>(d), a, b0, b1);
  }

  INLINE void multiplyKeys(Scores (&scores)[kStrips]) const {
    FOR_LANES(k, KeyTile::kSlices) {
      u32 a[kStrips][4], b[4];
      FOR_LANES(s, kStrips) queries.get(rowOfStrip(s), 16 * k, a[s]);
      FOR_LANES(j, kKeys / 16) {
        keys.get(16 * j, 16 * k, b);
        FOR_LANES(s, kStrips) {
          multiply(scores[s] + 8 * j, a[s], b[0], b[2]);
          multiply(scores[s] + 8 * j + 4, a[s], b[1], b[3]);
        }
      }
    }
  }

  /// Returns the scale that is yet to be applied.
  INLINE f32 applyMasks(Scores (&scores)[kStrips], const KeyBlock &block) const {
    const int key = block.key;
    f32 pending = scale;
    if (Config.mask == MaskKind::PerScore && block.cover != Coverage::Clear) {
      FOR_LANES(s, kStrips) {
        addScoreMask<Config.fills>(scores[s], scale, mask, sizes, batch, head,
                                   firstQuery + rowOfStrip(s), key);
      }
      pending = 1;
    } else if (Config.mask == MaskKind::PerKey && !block.biases.allZero()) {
      FOR_LANES(j, kKeys / 8) FOR_LANES(e, 2) {
        const f32 bias = block.biases.of(j / 4, j % 4 * 8 + lane % 4 * 2 + e);
        FOR_LANES(s, kStrips) FOR_LANES(h, 2) {
          f32 &score = scores[s][4 * j + 2 * h + e];
          score = addBias<Config.fills>(score, scale, bias);
        }
      }
      pending = 1;
    }
    FOR_LANES(s, kStrips) {
      hideOutOfBounds<Config.causal>(scores[s], sizes, firstQuery + rowOfStrip(s), key);
    }
    return pending;
  }

  INLINE void multiplyValues(Strip (&strips)[kStrips], const Scores (&scores)[kStrips],
                             f32 pending) const {
    FOR_LANES(s, kStrips) {
      Strip &strip = strips[s];
      const Vec<f32, 2> maxima = rowMaxima(scores[s], pending);
      const f32 factor[2] = {strip.rows[0].raise(maxima[0]), strip.rows[1].raise(maxima[1])};
      FOR_LANES(i, 8 * ValueTile::kSlices) strip.output[i] *= factor[i / 2 % 2];
    }
    FOR_LANES(k, kKeys / 16) {
      u32 a[kStrips][4], b[4];
      FOR_LANES(s, kStrips) FOR_LANES(i, 4) {
        a[s][i] = weighPair<T>(scores[s], 4 * k + i, pending, strips[s].rows);
      }
      FOR_LANES(j, ValueTile::kSlices) {
        values.template get<true>(16 * k, 16 * j, b);
        FOR_LANES(s, kStrips) {
          multiply(strips[s].output + 8 * j, a[s], b[0], b[1]);
          multiply(strips[s].output + 8 * j + 4, a[s], b[2], b[3]);
        }
      }
    }
  }

  INLINE void storeOutput(const Strip &strip, int first) const {
    FOR_LANES(h, 2) {
      const f32 sum = sumOverRow(strip.rows[h].sum), factor = normalizer<Config.nanIfHidden>(sum);
      const int query = first + lane / 4 + 8 * h;
      if (query >= sizes.queries)
        continue;
      if (Config.statistics && lane % 4 == 0)
        store(statistics + statisticsIndex(sizes, batch, head, query),
              logSum<Config.nanIfHidden>({strip.rows[h].max, sum}));
      FOR_LANES(j, Config.width / 8) {
        const f32 *from = strip.output + 4 * j + 2 * h;
        store(operands.out.row(batch, head, query) + 8 * j + lane % 4 * 2,
              convert<T>(Vec<f32, 2>{from[0] * factor, from[1] * factor}));
      }
    }
  }

  const AttentionOperands<T> operands;
  const AttentionSizes sizes;
  const f32 scale;
  const Mask &mask;
  f32 *const statistics;
  const QueryTile queries{attentionTilesAddress()};
  const KeyTile keys{queries.address + QueryTile::kBytes};
  const ValueTile values{keys.address + KeyTile::kBytes};
  const int lane = threadIdx.x % 32;
  int batch, head, firstQuery;
};

/// Runs in 128 threads, and in one block for each tile of queries of each head.
template <class T, TiledAttentionConfig Config, class Mask>
INLINE void tiledAttention(AttentionOperands<T> operands, AttentionSizes sizes, f32 scale,
                           const Mask &mask, f32 *statistics = nullptr) {
  TiledAttention<T, Config, Mask>(operands, sizes, scale, mask, statistics).run();
}
