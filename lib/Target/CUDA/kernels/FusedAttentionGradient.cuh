// Attention's gradient on Hopper. AttentionGradient.cuh has the formulas.
//
// Blocks are persistent. One warp loads a tile's rows and then its blocks of columns, through a
// ring. Two warpgroups own 64 rows each, and one's exponentials overlap the other's products.

#pragma once

#include "AttentionGradient.cuh"
#include "Hopper.cuh"

/// Axes are [feature, position, head, batch]. Boxes are 64 features by 64 positions of an operand,
/// or by 16 of a result.
struct AttentionGradientMaps {
  const TensorMap &query, &key, &value, &gradient, &ofQuery, &ofKey, &ofValue;
};

template <class T, AttentionGradientConfig Config, class Mask>
class FusedAttentionGradient {
public:
  INLINE FusedAttentionGradient(AttentionGradientMaps maps, QueryTables tables,
                                AttentionSizes sizes, f32 scale, const Mask &mask)
      : maps(maps), tables(tables), sizes(sizes), scale(scale), mask(mask) {}

  INLINE void run() const {
    const int warp = warpUniform(threadIdx.x / 32);
    if (warp == 0 && electOne()) {
      prefetchTensorMap(maps.query);
      prefetchTensorMap(maps.key);
      prefetchTensorMap(maps.value);
      prefetchTensorMap(maps.gradient);
      FOR_LANES(stage, kStages + kRowStages) {
        full()[stage].init(Config.ofKeys && stage < kStages ? 1 + 32 : 1);
        empty()[stage].init(4 * kConsumers);
      }
      fenceBarrierInit();
    }
    __syncthreads();
    awaitPreviousKernel();
    releaseNextKernel();

    Progress progress;
    if (warp < 4) {
      shrinkRegisters<kNarrow ? 40 : 24>();
      if (warp == 0)
        forEachTile([&](auto tile) { produce(tile, progress); });
    } else {
      growRegisters<kNarrow ? 232 : 240>();
      if (warp >= 8)
        passTurn(1);
      forEachTile([&](auto tile) { consume(tile, progress, warp - 4); });
      awaitStoreReads<0>();
    }
  }

private:
  // TMA pads the features with zeros.
  static constexpr int kDepth = (Config.depth + 15) & ~15, kWidth = (Config.width + 15) & ~15;
  static constexpr int kConsumers = 2, kRows = 64 * kConsumers, kStages = Config.stages;
  /// There are the registers to start a step before the last has ended.
  static constexpr bool kNarrow = kDepth <= 64 && kWidth <= 64;
  static constexpr int kRowStages = kNarrow ? 2 : 1;
  static_assert(Config.columns == 64);

  template <class Tile>
  using Walk = ColumnWalk<Config, kRows, Tile, Mask>;

  struct Progress {
    Ring<kStages> ring;
    Ring<kRowStages> rows;
  };

  /// Blocks take units back and forth, which evens out what difference there is between them.
  template <class Visit>
  INLINE void forEachTile(Visit visit) const {
    const GradientUnits<Config, kRows> units{sizes};
#pragma unroll 1
    for (u32 round = 0;; ++round) {
      const u32 unit = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (unit >= units.count())
        break;
      units.forEachTile(unit, visit);
    }
  }

  //===--- Shared memory; `addFused` in AttentionGradient.cpp adds up the same ---===//

  // A pair is 64 positions of queries and gradients, or of keys and values. Each half is kept as
  // panels of 64 features.
  static constexpr int kDepthPanels = (kDepth + 63) / 64, kWidthPanels = (kWidth + 63) / 64;
  static constexpr u32 kPanel = 64 * 128, kSecondHalf = kDepthPanels * kPanel;
  static constexpr u32 kPairBytes = kSecondHalf + kWidthPanels * kPanel, kOutPanel = 16 * 128;

  INLINE u32 rowPair(int stage, int consumer) const {
    return shared + (stage * kConsumers + consumer) * kPairBytes;
  }
  INLINE u32 columnPair(int stage) const { return rowPair(kRowStages, stage); }
  INLINE u32 outSlab(int warp) const { return columnPair(kStages) + warp * 2 * kOutPanel; }
  INLINE ColumnNumbers<64> numbers(int stage) const {
    return {outSlab(4 * kConsumers) + stage * ColumnNumbers<64>::kBytes};
  }
  /// One for each stage of columns, and then of rows.
  INLINE Barrier full() const { return {numbers(kStages).address}; }
  INLINE Barrier empty() const { return full()[kStages + kRowStages]; }

  //===--- The producer ---===//

  template <bool Keys>
  INLINE void loadPair(u32 to, Barrier full, int position, int head, int batch) const {
    FOR_LANES(i, kDepthPanels) {
      tmaLoad(to + i * kPanel, Keys ? maps.key : maps.query, full, 64 * i, position, head, batch);
    }
    FOR_LANES(i, kWidthPanels) {
      tmaLoad(to + kSecondHalf + i * kPanel, Keys ? maps.value : maps.gradient, full, 64 * i,
              position, head, batch);
    }
  }

  template <class Tile>
  INLINE void produce(Tile tile, Progress &progress) const {
    const u32 rowStage = progress.rows.stage;
    empty()[kStages + rowStage].wait(progress.rows.parity ^ 1);
    progress.rows.advance();
    if (electOne()) {
      const Barrier arrived = full()[kStages + rowStage];
      arrived.arriveExpecting(kConsumers * kPairBytes);
      FOR_LANES(i, kConsumers) {
        loadPair<Tile::kKeyRows>(rowPair(rowStage, i), arrived, tile.row + 64 * i, tile.head,
                                 tile.batch);
      }
    }
    Ring<kStages> &ring = progress.ring;
    Walk<Tile> walk(tile, tile.row, sizes, mask);
#pragma unroll 1
    for (; walk.next(); ring.advance()) {
      const Barrier arrived = full()[ring.stage];
      empty()[ring.stage].wait(ring.parity ^ 1);
      if constexpr (Tile::kKeyRows)
        numbers(ring.stage)
            .startCopy(tables, sizes, tile.batch, walk.queryHead(), walk.column, Config.masked);
      if constexpr (Config.ofKeys)
        arrived.arriveAfterCopies();
      if (electOne()) {
        arrived.arriveExpecting(kPairBytes);
        loadPair<!Tile::kKeyRows>(columnPair(ring.stage), arrived, walk.column, walk.columnHead(),
                                  tile.batch);
      }
    }
  }

  //===--- The consumers ---===//

  using Scores = f32[32];
  using Packed = u32[16];

  INLINE void release(int stage) const {
    __syncwarp();
    if (lane == 0)
      empty()[stage].arrive();
  }

  /// The rows stay in shared memory. Were they in registers, ptxas 13.0 might reuse those for
  /// another product's A, although the loop still needs them.
  template <int Features>
  INLINE static void startDotProducts(Scores &scores, u32 rows, u32 columns) {
    const u64 a = matrixDescriptor(rows), b = matrixDescriptor(columns);
    wgmmaFence();
    FOR_LANES(k, Features / 16) {
      const u32 offset = k / 4 * kPanel + k % 4 * 32;
      wgmma<T>(scores, advanceDescriptor(a, offset), advanceDescriptor(b, offset), k > 0);
    }
    wgmmaCommit();
  }

  template <int Count>
  INLINE static void startSums(f32 (&sums)[Count], Packed &factors, u32 columns) {
    const u64 b = matrixDescriptor(columns, kPanel);
    pinRegisters(factors);
    wgmmaFence();
    FOR_LANES(k, 4) {
      wgmmaFromRegisters<T, true>(sums, factors + 4 * k, advanceDescriptor(b, k * 16 * 128), true);
    }
    wgmmaCommit();
  }

  /// Each warp stores its 16 rows by itself, from panel `first` of its slab.
  template <int Count, class Tile>
  INLINE void storeSums(const f32 (&sums)[Count], f32 factor, const TensorMap &map, Tile tile,
                        int warp, int first) const {
    const u32 slab = outSlab(warp) + first * kOutPanel;
    if (first == 0)
      awaitStoreReads<0>();
    __syncwarp();
    FOR_LANES(j, Count / 8) {
      const auto pair = [&](int i) {
        return pack<T>(sums[8 * j + 2 * i] * factor, sums[8 * j + 2 * i + 1] * factor);
      };
      const u32 offset = swizzled(lane % 16 * 128 + lane / 16 * 16) ^ j % 4 * 32;
      storeMatrices(slab + j / 4 * kOutPanel + offset, pair(0), pair(1), pair(2), pair(3));
    }
    fenceAsyncProxy();
    __syncwarp();
    const int row = tile.row + 16 * warp;
    if (row < (Tile::kKeyRows ? sizes.keys : sizes.queries) && electOne()) {
      FOR_LANES(i, (Count + 31) / 32) {
        tmaStore(map, slab + i * kOutPanel, 64 * i, row, tile.head, tile.batch);
      }
      commitStores();
    }
  }

  // Warpgroups take turns at the exponentials. In lockstep, they would both want those, and then
  // both want the tensor cores.
  INLINE static void awaitTurn(int consumer) { syncNamed(1 + consumer, 256); }
  INLINE static void passTurn(int consumer) { arriveNamed(2 - consumer, 256); }

  template <class Tile>
  INLINE void consume(Tile tile, Progress &progress, int warp) const {
    constexpr bool kKeyRows = Tile::kKeyRows;
    const int consumer = warp / 4, row = tile.row + 16 * warp;
    Ring<kStages> &ring = progress.ring;
    RowNumbers rowNumbers;
    if constexpr (!kKeyRows)
      rowNumbers.load(tables, sizes, tile.batch, tile.head, row);
    Walk<Tile> walk(tile, tile.row + 64 * consumer, sizes, mask);
    const auto stripAt = [&](auto numbers) {
      return ScoreStrip<Config, kKeyRows, decltype(numbers)>{sizes, tile.batch,  walk.queryHead(),
                                                             row,   walk.column, numbers};
    };

    const u32 rowStage = progress.rows.stage, rows = rowPair(rowStage, consumer);
    full()[kStages + rowStage].wait(progress.rows.parity);
    progress.rows.advance();

    f32 ofFirst[kDepth / 2] = {}, ofSecond[kKeyRows ? kWidth / 2 : 1] = {};
    pinRegisters(ofFirst);
    pinRegisters(ofSecond);
    int inUse = -1; // The stage that unfinished sums are reading
    const auto releaseLast = [&] {
      if (inUse >= 0)
        release(inUse);
      inUse = -1;
    };
#pragma unroll 1
    for (; walk.next(); ring.advance()) {
      full()[ring.stage].wait(ring.parity);
      const Coverage cover = walk.cover();
      if (cover == Coverage::Hidden) {
        wgmmaWait<0>();
        releaseLast();
        release(ring.stage);
        awaitTurn(consumer);
        passTurn(consumer);
        continue;
      }
      const u32 columns = columnPair(ring.stage);
      const auto strip = [&] {
        if constexpr (kKeyRows)
          return stripAt(numbers(ring.stage));
        else
          return stripAt(rowNumbers);
      }();

      Scores weights, ofWeights;
      startDotProducts<kDepth>(weights, rows, columns);
      startDotProducts<kWidth>(ofWeights, rows + kSecondHalf, columns + kSecondHalf);
      wgmmaWait<1>();
      pinRegisters(weights);
      releaseLast();
      awaitTurn(consumer);
      pinRegisters(weights);
      strip.weigh(weights, scale * kLog2e, mask, cover);
      pinRegisters(weights);

      Packed packed, ofScores;
      wgmmaWait<0>();
      pinRegisters(ofWeights);
      strip.template differentiate<T>(weights, ofWeights, ofScores);
      pinRegisters(ofScores);
      passTurn(consumer);
      if constexpr (kKeyRows) {
        FOR_LANES(i, 16) packed[i] = pack<T>(weights[2 * i], weights[2 * i + 1]);
        startSums(ofSecond, packed, columns + kSecondHalf);
      }
      startSums(ofFirst, ofScores, columns);
      inUse = ring.stage;
      if constexpr (!kNarrow && kKeyRows) {
        wgmmaWait<0>();
        releaseLast();
      }
    }
    release(kStages + rowStage);
    wgmmaWait<0>();
    pinRegisters(ofFirst);
    pinRegisters(ofSecond);
    releaseLast();

    storeSums(ofFirst, scale, kKeyRows ? maps.ofKey : maps.ofQuery, tile, warp, 0);
    if constexpr (kKeyRows)
      storeSums(ofSecond, 1, maps.ofValue, tile, warp, kNarrow);
  }

  const AttentionGradientMaps maps;
  const QueryTables tables;
  const AttentionSizes sizes;
  const f32 scale;
  const Mask &mask;
  const u32 shared = alignedSharedMemory();
  const int lane = threadIdx.x % 32;
};

/// Runs in 384 threads.
template <class T, AttentionGradientConfig Config, class Mask>
INLINE void fusedAttentionGradient(AttentionGradientMaps maps, QueryTables tables,
                                   AttentionSizes sizes, f32 scale, const Mask &mask) {
  FusedAttentionGradient<T, Config, Mask>(maps, tables, sizes, scale, mask).run();
}
