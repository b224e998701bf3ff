// Attention's gradient for sm_80 and later, with mma.sync. AttentionGradient.cuh has the formulas.
//
// A block of four warps takes one unit of 64 positions. The next block of columns loads while one
// is multiplied, where there is the shared memory for two.

#pragma once

#include "AttentionGradient.cuh"
#include "AttentionTile.cuh"
#include "GemmOperands.cuh"

template <class T>
struct AttentionGradientOperands {
  HeadRows<const T> query, key, value, gradient;
  HeadRows<T> ofQuery, ofKey, ofValue;
};

template <class T, AttentionGradientConfig Config, class Mask>
class TiledAttentionGradient {
public:
  INLINE TiledAttentionGradient(AttentionGradientOperands<T> operands, QueryTables tables,
                                AttentionSizes sizes, f32 scale, const Mask &mask)
      : operands(operands), tables(tables), sizes(sizes), scale(scale), mask(mask) {}

  INLINE void run() const {
    awaitPreviousKernel();
    releaseNextKernel();
    GradientUnits<Config, 64>{sizes}.forEachTile(blockIdx.x, [&](auto tile) {
      if constexpr (!tile.kKeyRows) {
        sum<true, false>(tile);
      } else if constexpr (Config.depth + Config.width <= 256) {
        sum<true, true>(tile);
      } else {
        // Both sums would not fit in registers.
        sum<true, false>(tile);
        sum<false, true>(tile);
      }
    });
  }

private:
  static constexpr int kColumns = Config.columns, kStages = Config.stages;
  using Scores = f32[kColumns / 2];
  using Packed = u32[kColumns / 4];

  /// Positions of queries and gradients, or of keys and values. `addTiled` in AttentionGradient.cpp
  /// adds up the same.
  template <int Positions>
  struct Pair {
    using First = AttentionTile<Positions, Config.depth>;
    using Second = AttentionTile<Positions, Config.width>;
    static constexpr u32 kBytes = First::kBytes + Second::kBytes;
    First first;
    Second second;

    INLINE explicit Pair(u32 address) : first{address}, second{address + First::kBytes} {}
  };

  INLINE Pair<kColumns> columnPair(int stage) const {
    return Pair<kColumns>(shared + Pair<64>::kBytes + stage * Pair<kColumns>::kBytes);
  }
  INLINE ColumnNumbers<kColumns> numbers(int stage) const {
    return {columnPair(kStages).first.address + stage * ColumnNumbers<kColumns>::kBytes};
  }

  template <bool Keys, int Positions>
  INLINE void startCopy(Pair<Positions> to, int batch, int head, int first) const {
    const int end = Keys ? sizes.keys : sizes.queries;
    to.first.startCopy(Keys ? operands.key : operands.query, batch, head, first, end);
    to.second.startCopy(Keys ? operands.value : operands.gradient, batch, head, first, end);
  }

  INLINE static void multiply(f32 *d, const u32 *a, u32 b0, u32 b1) {
    warpMma<T>(*reinterpret_cast<f32(*)[4]>(d), {a[0], a[1], a[2], a[3]}, b0, b1);
  }

  template <class Rows, class Columns>
  INLINE void addDotProducts(Scores &scores, Rows rows, Columns columns) const {
    FOR_LANES(k, Rows::kSlices) {
      u32 a[4], b[4];
      rows.get(16 * warp, 16 * k, a);
      FOR_LANES(j, kColumns / 16) {
        columns.get(16 * j, 16 * k, b);
        multiply(scores + 8 * j, a, b[0], b[2]);
        multiply(scores + 8 * j + 4, a, b[1], b[3]);
      }
    }
  }

  template <class Columns>
  INLINE static void addSums(f32 *sums, const Packed &factors, Columns columns) {
    FOR_LANES(k, kColumns / 16) FOR_LANES(j, Columns::kSlices) {
      u32 b[4];
      columns.template get<true>(16 * k, 16 * j, b);
      multiply(sums + 8 * j, factors + 4 * k, b[0], b[1]);
      multiply(sums + 8 * j + 4, factors + 4 * k, b[2], b[3]);
    }
  }

  template <int Features, class Tile>
  INLINE void storeSums(const f32 *sums, f32 factor, HeadRows<T> to, Tile tile) const {
    FOR_LANES(h, 2) {
      const int row = tile.row + 16 * warp + lane / 4 + 8 * h;
      if (row >= (Tile::kKeyRows ? sizes.keys : sizes.queries))
        continue;
      FOR_LANES(j, Features / 8) {
        const f32 *from = sums + 4 * j + 2 * h;
        store(to.row(tile.batch, tile.head, row) + 8 * j + lane % 4 * 2,
              convert<T>(Vec<f32, 2>{from[0] * factor, from[1] * factor}));
      }
    }
  }

  struct Block {
    int head, column; ///< The head is the queries', and is negative after the last block
    Coverage cover;
  };

  /// Sums the gradient of the rows' first half, of their second, or of both.
  template <bool OfFirst, bool OfSecond, class Tile>
  INLINE void sum(Tile tile) const {
    constexpr bool kKeyRows = Tile::kKeyRows;
    const int row = tile.row + 16 * warp;
    const Pair<64> rows(shared);
    RowNumbers rowNumbers;
    if constexpr (!kKeyRows)
      rowNumbers.load(tables, sizes, tile.batch, tile.head, row);

    ColumnWalk<Config, 64, Tile, Mask> walk(tile, tile.row, sizes, mask);
    int within = 64; // The walk's cell
    const auto startNext = [&](int stage) -> Block {
      within += kColumns;
      if (within >= 64 || walk.column + within >= (kKeyRows ? sizes.queries : sizes.keys)) {
        if (!walk.next())
          return {-1};
        within = 0;
      }
      const Block block{walk.queryHead(), walk.column + within, walk.cover()};
      startCopy<!kKeyRows>(columnPair(stage), tile.batch, walk.columnHead(), block.column);
      if (kKeyRows && warp == 0)
        numbers(stage).startCopy(tables, sizes, tile.batch, block.head, block.column,
                                 Config.masked);
      return block;
    };

    f32 ofFirst[8 * Pair<64>::First::kSlices] = {}, ofSecond[8 * Pair<64>::Second::kSlices] = {};
    const auto add = [&](Block block, Pair<kColumns> columns, auto numbers) {
      const ScoreStrip<Config, kKeyRows, decltype(numbers)> strip{sizes, tile.batch,   block.head,
                                                                  row,   block.column, numbers};
      Scores weights = {}, ofWeights = {};
      Packed packed;
      addDotProducts(weights, rows.first, columns.first);
      strip.weigh(weights, scale * kLog2e, mask, block.cover);
      if constexpr (OfSecond) {
        FOR_LANES(i, kColumns / 4) packed[i] = pack<T>(weights[2 * i], weights[2 * i + 1]);
        addSums(ofSecond, packed, columns.second);
      }
      if constexpr (OfFirst) {
        addDotProducts(ofWeights, rows.second, columns.second);
        strip.template differentiate<T>(weights, ofWeights, packed);
        addSums(ofFirst, packed, columns.first);
      }
    };

    awaitCopies();
    startCopy<kKeyRows>(rows, tile.batch, tile.head, tile.row);
    Block block = startNext(0), next;
#pragma unroll 1
    for (int stage = 0; block.head >= 0; stage ^= kStages - 1, block = next) {
      awaitCopies();
      if constexpr (kStages == 2)
        next = startNext(stage ^ 1);
      if constexpr (kKeyRows)
        add(block, columnPair(stage), numbers(stage));
      else
        add(block, columnPair(stage), rowNumbers);
      if constexpr (kStages == 1) {
        __syncthreads();
        next = startNext(0);
      }
    }
    if constexpr (OfFirst)
      storeSums<Config.depth>(ofFirst, scale, kKeyRows ? operands.ofKey : operands.ofQuery, tile);
    if constexpr (OfSecond)
      storeSums<Config.width>(ofSecond, 1, operands.ofValue, tile);
  }

  const AttentionGradientOperands<T> operands;
  const QueryTables tables;
  const AttentionSizes sizes;
  const f32 scale;
  const Mask &mask;
  const u32 shared = attentionTilesAddress();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
};

/// Runs in 128 threads, and in one block for each unit.
template <class T, AttentionGradientConfig Config, class Mask>
INLINE void tiledAttentionGradient(AttentionGradientOperands<T> operands, QueryTables tables,
                                   AttentionSizes sizes, f32 scale, const Mask &mask) {
  TiledAttentionGradient<T, Config, Mask>(operands, tables, sizes, scale, mask).run();
}
