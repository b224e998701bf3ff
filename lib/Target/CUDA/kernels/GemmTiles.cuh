// The sizes of a matrix product, and how its result is cut into numbered tiles.

#pragma once

#include "Vec.cuh"

template <class T>
INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
INLINE constexpr T divideUp(T a, int b) {
  return (a + b - 1) / b;
}

struct GemmShape {
  i64 batches, m, n, k;
};

/// Each run of rows has its own B. Group g has the rows from `ends[g - 1]` to `ends[g]`.
template <int Groups>
struct GroupedShape {
  const i32 *ends;
  i64 m, n, k;
};

/// The blocks of a cluster take neighbouring tiles, under one number.
struct TileSize {
  int rows, columns;
  int clusterM = 1, clusterN = 1;
  bool backwards = false; ///< The last tile comes first, unless there are groups
};

/// A tile of C. `rows` and `columns` count those inside C, and are not positive if none is.
template <class Index>
struct TilePlace {
  Index batch, m, n;
  int rows, columns;
  int matrixB;         ///< The batch or the group
  bool vacant = false; ///< Its rows belong to no group, so its sums are zero
};

struct TilePosition {
  u32 row, column;
};

/// Numbers tiles down bands of `Band` rows, so that blocks that run together share operands in L2.
template <u32 Band>
INLINE TilePosition tileInBands(u32 tile, u32 down, u32 across) {
  const u32 top = tile / (Band * across) * Band;
  const u32 height = lesser(down - top, Band), inBand = tile - top * across;
  return {top + inBand % height, inBand / height};
}

template <class Shape, TileSize Size, class Index>
class Tiles;

template <TileSize Size, class Index>
class Tiles<GemmShape, Size, Index> {
  const bool batched;
  const Index m, n;
  const u32 down, across;

public:
  const u32 count;

  INLINE explicit Tiles(GemmShape shape)
      : batched(shape.batches > 1), m(shape.m), n(shape.n),
        down(divideUp(m, Size.rows * Size.clusterM)),
        across(divideUp(n, Size.columns * Size.clusterN)), count(shape.batches * down * across) {}

  INLINE TilePlace<Index> place(u32 tile) const {
    if constexpr (Size.backwards)
      tile = count - 1 - tile;
    const u32 batch = batched ? tile / (down * across) : 0;
    const auto at = tileInBands<16 / Size.clusterM>(tile - batch * down * across, down, across);
    const Index row = Index(at.row * Size.clusterM + blockIdx.x % Size.clusterM) * Size.rows;
    const Index column =
        Index(at.column * Size.clusterN + blockIdx.x % Size.clusterN) * Size.columns;
    return {Index(batch),
            row,
            column,
            int(lesser<Index>(m - row, Size.rows)),
            int(lesser<Index>(n - column, Size.columns)),
            int(batch)};
  }
};

/// No tile spans two groups, so their number is known only on the device. The whole block
/// constructs this, which waits for the previous kernel.
template <int Groups, TileSize Size, class Index>
class Tiles<GroupedShape<Groups>, Size, Index> {
  static_assert(Size.clusterM * Size.clusterN == 1);

  struct Start {
    int row, tileRow;
  };

  /// Where each group starts, then the vacant rows, and then where those end.
  static INLINE Start *starts() {
    __shared__ Start table[Groups + 2];
    return table;
  }

  /// Combines the values of this lane and all lower ones.
  static INLINE int scan(int value, auto combine) {
    FOR_LANES(i, 5) {
      const int lower = __shfl_up_sync(~0u, value, 1 << i);
      if (threadIdx.x >= 1 << i)
        value = combine(value, lower);
    }
    return value;
  }

  static INLINE u32 countTileRows(const i32 *ends, int m) {
    awaitPreviousKernel();
    if (threadIdx.x < 32) {
      Start done = starts()[0] = {0, 0};
#pragma unroll 4
      for (int first = 0; first <= Groups; first += 32) {
        const int group = first + threadIdx.x, given = group < Groups ? ends[group] : m;
        const int end =
            scan(greater(done.row, lesser(given, m)), [](int a, int b) { return greater(a, b); });
        const int before = __shfl_up_sync(~0u, end, 1);
        const int own = divideUp(end - (threadIdx.x == 0 ? done.row : before), Size.rows);
        const int tileRow = done.tileRow + scan(own, [](int a, int b) { return a + b; });
        if (group <= Groups)
          starts()[group + 1] = {end, tileRow};
        done = {__shfl_sync(~0u, end, 31), __shfl_sync(~0u, tileRow, 31)};
      }
    }
    __syncthreads();
    return starts()[Groups + 1].tileRow;
  }

  const Index n;
  const u32 across;

public:
  const u32 count;

  INLINE explicit Tiles(GroupedShape<Groups> shape)
      : n(shape.n), across(divideUp(n, Size.columns)),
        count(countTileRows(shape.ends, shape.m) * across) {}

  INLINE TilePlace<Index> place(u32 tile) const {
    const int tileRow = tile / across;
    int group = 0; // The last that starts at or before the tile
    for (int span = Groups + 1; span > 1; span -= span / 2)
      group += starts()[group + span / 2].tileRow <= tileRow ? span / 2 : 0;
    const Start start = starts()[group], end = starts()[group + 1];
    const auto at =
        tileInBands<16>(tile - start.tileRow * across, end.tileRow - start.tileRow, across);
    const int row = start.row + at.row * Size.rows;
    const Index column = Index(at.column) * Size.columns;
    return {0,
            row,
            column,
            lesser(end.row - row, Size.rows),
            int(lesser<Index>(n - column, Size.columns)),
            group,
            group == Groups};
  }
};
