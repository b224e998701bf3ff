// The loop that hands a finished tile of a matrix product to the generated epilogue. Templates.h
// describes the epilogue's interface.

#pragma once

#include "GemmTiles.cuh"

/// How the epilogue is called.
struct EpilogueForm {
  int width = 1;
  bool paired = false;
  int depth = 1; ///< The most runs that a thread fetches before it finishes one; a power of two
};

/// The largest power of two up to `limit` such that as many `Item`s fit in `bytes`; at least 1.
template <class Item>
INLINE constexpr int countThatFits(int limit, int bytes) {
  int count = 1;
  while (2 * count <= limit && 2 * count * sizeof(Item) <= bytes)
    count *= 2;
  return count;
}

/// The sum of the runs at `address(0)` to `address(Parts - 1)`, always in that order.
template <int Width, int Parts>
INLINE auto addUp(auto address) {
  auto total = load<Width>(address(0));
  if constexpr (Parts > 1) {
    FOR_LANES(other, Parts - 1) {
      const auto part = load<Width>(address(other + 1));
      FOR_LANES(i, Width) total[i] += part[i];
    }
  }
  return total;
}

/// Runs the epilogue over a tile of sums, as warp `warp` of `warps`.
///
/// `read(row, column)` gives a run of sums, from shared memory. A thread calls `awaitSums` before
/// it reads and after it fetches, so the first fetches overlap the main loop.
///
/// A warp takes one patch at a time. Its lanes lie along rows, so that stores coalesce at any
/// width, and each lane stays in one column, so that it loads a bias once.
template <class Acc, int Rows, int Columns, EpilogueForm Form, class Epilogue, class Index>
INLINE void finishTile(const Epilogue &epilogue, TilePlace<Index> tile, int warp, int warps,
                       auto awaitSums, auto read) {
  using Fetched = typename Epilogue::Fetched;
  static_assert(!Form.paired || Columns % 64 == 0);
  constexpr int kPatchColumns =
      Form.paired ? 64
                  : lesser(Columns > 128 ? 64 : lesser(Columns & -Columns, 64), 32 * Form.width);
  constexpr int kLanesInRow = (Form.paired ? 32 : kPatchColumns) / Form.width;
  constexpr int kRowsAtOnce = 32 / kLanesInRow;
  constexpr int kDepth =
      countThatFits<Fetched>(lesser(Form.depth, (Rows & -Rows) / kRowsAtOnce), 1024);
  constexpr int kPatchRows = kDepth * kRowsAtOnce;
  constexpr int kAcross = divideUp(Columns, kPatchColumns);
  constexpr int kPatches = kAcross * divideUp(Rows, kPatchRows);
  static_assert(Rows % kPatchRows == 0 || kDepth == 1);

  // Free of branches, so that all loads are in flight together and the runs interleave.
  auto finishRuns = [&]<int Count>(int top, int column) {
    const Index m = tile.m + top, n = tile.n + column;
    Fetched fetched[Count];
    FOR_LANES(i, Count) fetched[i] = epilogue.fetch(tile.batch, m + i * kRowsAtOnce, n);
    awaitSums();
    FOR_LANES(i, Count) {
      const int down = i * kRowsAtOnce;
      const auto sums = convert<Acc>(read(top + down, column));
      if constexpr (Form.paired)
        epilogue.finish(tile.batch, m + down, n, fetched[i], sums,
                        convert<Acc>(read(top + down, column + 32)));
      else
        epilogue.finish(tile.batch, m + down, n, fetched[i], sums);
    }
  };

  const u32 lane = threadIdx.x % 32;
#pragma unroll 1
  for (u32 patch = warp; patch < kPatches; patch += warps) {
    const int top = patch / kAcross * kPatchRows + lane / kLanesInRow;
    const int column = patch % kAcross * kPatchColumns + lane % kLanesInRow * Form.width;
    if (column >= tile.columns)
      continue;
    if (top + kPatchRows - kRowsAtOnce < tile.rows) {
      finishRuns.template operator()<kDepth>(top, column);
    } else if constexpr (kDepth > 1) {
#pragma unroll 1
      for (int row = top; row < tile.rows; row += kRowsAtOnce)
        finishRuns.template operator()<1>(row, column);
    }
  }
}
