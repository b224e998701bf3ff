// What the kernels for attention's gradient share.
//
// A tile of rows stays in place while blocks of columns stream past it. With queries as rows it
// sums their gradient, and with keys as rows the gradients of keys and values. Each side computes
// the scores for itself. That takes seven products where five would do, but no sum is shared
// between tiles, so there are no atomics, no float32 copy of a gradient and no order to enforce.
//
//                    rows of queries    rows of keys
//     scores         Q . K              K . Q
//     ofWeights      dO . V             V . dO
//     weights        2^(scores - log-sum-exp)
//     ofScores       weights * (ofWeights - delta)
//     sums           dQ += ofScores K   dK += ofScores Q, and dV += weights dO

#pragma once

#include "AttentionMasks.cuh"
#include "AttentionOperands.cuh"
#include "AttentionSoftmax.cuh"

struct AttentionGradientConfig {
  int depth, width; ///< Multiples of 8
  bool causal, masked, fills;
  bool ofQuery, ofKeys;
  int columns; ///< In a block: 16, 32 or 64
  int stages;
};

/// What is known of each query: its log-sum-exp, what rounding that lost, and its delta.
enum QueryNumber { kLogSum, kLogSumRest, kDelta, kQueryNumbers };

struct QueryTables {
  const f32 *statistics, *deltas;

  INLINE const f32 *find(int number, AttentionSizes sizes, int batch, int head, int query) const {
    return number == kDelta ? deltas + (i64(batch) * sizes.queries + query) * sizes.heads + head
                            : statistics + statisticsIndex(sizes, batch, head, query) + number;
  }
};

/// The numbers of the two queries that a lane's scores belong to.
struct RowNumbers {
  f32 numbers[kQueryNumbers][2];

  INLINE void load(QueryTables tables, AttentionSizes sizes, int batch, int head, int firstQuery) {
    FOR_LANES(number, kQueryNumbers) FOR_LANES(h, 2) {
      const int query = min(firstQuery + int(threadIdx.x % 32 / 4) + 8 * h, sizes.queries - 1);
      numbers[number][h] = *tables.find(number, sizes, batch, head, query);
    }
  }

  INLINE f32 operator()(QueryNumber number, int score) const {
    return numbers[number][score / 2 % 2];
  }
};

/// The numbers of a block of queries, in shared memory.
template <int Columns>
struct ColumnNumbers {
  static constexpr u32 kBytes = 4 * Columns * kQueryNumbers;
  u32 address;

  /// One warp starts the copies.
  INLINE void startCopy(QueryTables tables, AttentionSizes sizes, int batch, int head,
                        int firstQuery, bool withRest) const {
    FOR_LANES(i, (Columns + 31) / 32) FOR_LANES(number, kQueryNumbers) {
      const int column = 32 * i + threadIdx.x % 32;
      const int query = min(firstQuery + column, sizes.queries - 1);
      if (column < Columns && (withRest || number != kLogSumRest))
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(
                         address + 4 * (number * Columns + column)),
                     "l"(tables.find(number, sizes, batch, head, query))
                     : "memory");
    }
  }

  INLINE f32 operator()(QueryNumber number, int score) const {
    const auto *all = static_cast<const f32 *>(__cvta_shared_to_generic(address));
    return load<2>(all + number * Columns + score / 4 * 8 + threadIdx.x % 4 * 2)[score % 2];
  }
};

template <bool KeyRows>
struct GradientTile {
  static constexpr bool kKeyRows = KeyRows;
  int batch, head, row; ///< The head is a key head if the rows are keys
};

/// A unit of work is the same `Rows` positions of a key head and of the heads that share it. Under
/// a causal mask early keys and late queries cost most, so all units cost about the same.
template <AttentionGradientConfig Config, int Rows>
struct GradientUnits {
  AttentionSizes sizes;

  INLINE u32 perHead() const {
    return ((Config.ofQuery ? sizes.queries : sizes.keys) + Rows - 1) / Rows;
  }
  INLINE u32 count() const { return sizes.batch * sizes.keyHeads * perHead(); }

  template <class Visit>
  INLINE void forEachTile(u32 unit, Visit visit) const {
    const int row = unit % perHead() * Rows, keyHead = unit / perHead() % sizes.keyHeads;
    const int batch = unit / perHead() / sizes.keyHeads;
    if constexpr (Config.ofKeys)
      visit(GradientTile<true>{batch, keyHead, row});
    if constexpr (Config.ofQuery) {
#pragma unroll 1
      for (int member = 0; member < sizes.group(); ++member)
        visit(GradientTile<false>{batch, keyHead * sizes.group() + member, row});
    }
  }
};

/// Goes through the cells of 64 columns that are not hidden from all of a tile's `Rows` rows. A
/// whole warp does so together.
template <AttentionGradientConfig Config, int Rows, class Tile, class Mask>
class ColumnWalk {
public:
  /// `cover` is to be that of the 64 rows from `ownRow`.
  INLINE ColumnWalk(Tile tile, int ownRow, AttentionSizes sizes, const Mask &mask)
      : tile(tile), ownRow(ownRow), sizes(sizes), mask(mask) {}

  INLINE bool next() {
    do {
      column += 64;
      if (column >= end()) {
        if (!kKeyRows || ++member >= sizes.group() || begin() >= end())
          return false;
        column = begin();
      }
      if constexpr (kHasCells)
        if (bit() == 1)
          readCells();
    } while (kHasCells && !(needed & bit()));
    return true;
  }

  /// The head of the queries, and that of the columns.
  INLINE int queryHead() const { return kKeyRows ? tile.head * sizes.group() + member : tile.head; }
  INLINE int columnHead() const { return kKeyRows ? queryHead() : u32(tile.head) / sizes.group(); }

  INLINE Coverage cover() const {
    if (ownRow >= rows() || (Config.causal && (kKeyRows ? column < ownRow : column > ownRow)))
      return Coverage::Hidden;
    if constexpr (kHasCells)
      return clear & bit() ? Coverage::Clear : seen & bit() ? Coverage::Mixed : Coverage::Hidden;
    return Config.masked ? Coverage::Mixed : Coverage::Clear;
  }

private:
  static constexpr bool kKeyRows = Tile::kKeyRows;
  static constexpr bool kHasCells = requires(Mask summarized) { summarized.cells; };

  INLINE int rows() const { return kKeyRows ? sizes.keys : sizes.queries; }
  INLINE int begin() const { return kKeyRows && Config.causal ? tile.row : 0; }
  INLINE int end() const {
    return kKeyRows ? sizes.queries : Config.causal ? min(sizes.keys, tile.row + Rows) : sizes.keys;
  }
  INLINE u32 bit() const { return 1u << (u32(column - begin()) / 64 % 32); }

  /// Each lane looks at one of the next 32 cells.
  INLINE void readCells() {
    const int across = min(column + 64 * int(threadIdx.x % 32), end() - 1) / 64;
    needed = 0;
    FOR_LANES(i, Rows / 64) {
      const int row = tile.row + 64 * i, down = min(row, rows() - 1) / 64;
      const auto cell = Coverage(
          mask.cells[tile.batch * mask.batchStride + (kKeyRows ? across : down) * mask.queryStride +
                     (kKeyRows ? down : across) * mask.keyStride]);
      const u32 any = __ballot_sync(~0u, cell != Coverage::Hidden);
      needed |= any;
      if (row == ownRow)
        seen = any, clear = __ballot_sync(~0u, cell == Coverage::Clear);
    }
  }

  const Tile tile;
  const int ownRow;
  const AttentionSizes sizes;
  const Mask &mask;
  int member = 0;
  u32 needed = 0, seen = 0, clear = 0; ///< A bit for each cell

public:
  int column = begin() - 64;
};

/// The arithmetic on one warp's scores: 16 rows from `row`, by 2 * `Count` columns from `column`.
template <AttentionGradientConfig Config, bool KeyRows, class Numbers>
struct ScoreStrip {
  AttentionSizes sizes;
  int batch, head, row, column;
  Numbers numbers;

  /// Turns scores into weights. `scale` includes log2(e).
  template <int Count, class Mask>
  INLINE void weigh(f32 (&scores)[Count], f32 scale, const Mask &mask, Coverage cover) const {
    if (Config.masked && cover == Coverage::Mixed) {
      const int lane = threadIdx.x % 32;
      FOR_LANES(i, Count) {
        const int down = row + lane / 4 + i / 2 % 2 * 8;
        const int across = column + i / 4 * 8 + lane % 4 * 2 + i % 2;
        const f32 bias = toBias(mask(batch, head, min(KeyRows ? across : down, sizes.queries - 1),
                                     min(KeyRows ? down : across, sizes.keys - 1)));
        scores[i] = addBias<Config.fills>(scores[i], scale, bias);
      }
      hide(scores);
      FOR_LANES(i, Count) {
        scores[i] = fastExp2(scores[i] - numbers(kLogSum, i) - numbers(kLogSumRest, i));
      }
    } else {
      hide(scores);
      FOR_LANES(i, Count) scores[i] = fastExp2(fmaf(scores[i], scale, -numbers(kLogSum, i)));
    }
  }

  /// The gradient of the scores, less their scale, as the A of a product takes it.
  template <class T, int Count>
  INLINE void differentiate(const f32 (&weights)[Count], const f32 (&ofWeights)[Count],
                            u32 (&ofScores)[Count / 2]) const {
    const auto at = [&](int i) {
      // A filled score has weight only if all of its query's scores are filled.
      if (Config.fills && numbers(kLogSum, i) <= kAbsorbingBias)
        return 0.f;
      return weights[i] * (ofWeights[i] - numbers(kDelta, i));
    };
    FOR_LANES(i, Count / 2) ofScores[i] = pack<T>(at(2 * i), at(2 * i + 1));
  }

private:
  /// Hides the columns past the end, and what a causal mask hides.
  template <int Count>
  INLINE void hide(f32 (&scores)[Count]) const {
    if constexpr (!KeyRows) {
      hideOutOfBounds<Config.causal>(scores, sizes, row, column);
    } else if ((Config.causal && column < row + 15) ||
               (sizes.queries % (2 * Count) && column + 2 * Count > sizes.queries)) {
      const int lane = threadIdx.x % 32, first = column + lane % 4 * 2;
      FOR_LANES(i, Count) {
        const int offset = i / 4 * 8 + i % 2;
        if ((Config.causal && offset - i / 2 % 2 * 8 < row + lane / 4 - first) ||
            (sizes.queries % (2 * Count) && offset >= sizes.queries - first))
          scores[i] = minusInfinity();
      }
    }
  }
};
