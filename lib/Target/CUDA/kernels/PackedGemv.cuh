// The product of a few rows of A with quantized weights, whose time is that of reading them once.
//
// A block takes one or two bands, and its warps share out their tiles. Those go straight to
// registers, the first ones ahead of the wait for the previous kernel. All of A is in shared
// memory.

#pragma once

#include "GemmEpilogue.cuh"
#include "PackedWeights.cuh"

struct PackedGemvSchedule {
  int rows;  ///< The most that m can be
  int bands; ///< 2 for a paired epilogue
  int warps;
  int loads;           ///< The tiles of each band that a warp has in flight
  bool aligned = true; ///< See `stageUnit`
};

/// Fills rows of `pitch` elements from a strided operand or from a prologue, with zeros after k.
template <PackedGemvSchedule S, class T>
INLINE void stageRows(T *to, int pitch, const auto &a, u32 batch, int m, int k) {
  constexpr int kUnit = 16 / sizeof(T);
  const int padded = pitch - kUnit;
  if constexpr (requires { a.start(batch); }) {
    FOR_LANES(row, S.rows) {
      const T *from = a.start(batch) + lesser(row, m - 1) * a.rowStride;
      for (int at = threadIdx.x * kUnit; at < padded; at += 32 * S.warps * kUnit)
        stageUnit<S.aligned>(to + row * pitch + at, from, a.depthStride, at, k);
    }
    commitCopies();
    awaitCopies<0>();
    __syncthreads();
  } else {
#pragma unroll 1
    for (int row = 0; row < m; ++row) {
      if (k + threadIdx.x < padded)
        to[row * pitch + k + threadIdx.x] = T{};
      a(row, threadIdx.x, to + row * (pitch - k));
      __syncthreads();
    }
  }
}

/// The grid has a block for each batch and `S.bands` bands. Dynamic shared memory has `S.rows` rows
/// of whole tiles, each with 16 bytes more to spread them over the banks.
template <class T, Encoding E, PackedGemvSchedule S, EpilogueForm Form, class Epilogue>
INLINE void packedGemv(GemmShape shape, const auto &a, const void *words,
                       const Epilogue &epilogue) {
  using Tile = PackedTile<T, E>;
  constexpr int kColumns = kBandColumns * S.bands, kBandStride = Form.paired ? 32 : kBandColumns;
  constexpr int kRunsInRow = (Form.paired ? kBandColumns : kColumns) / Form.width;
  constexpr int kRound = S.warps * S.loads;
  static_assert(S.rows * kRunsInRow <= 32 * S.warps && (!Form.paired || S.bands == 2));
  __shared__ Vec<f32, kColumns> partials[S.warps][S.rows];
  extern __shared__ Vec<u32, 4> stagedRows[];

  releaseNextKernel();
  const PackedBands<T, E> b(words, shape.n, shape.k);
  const int m = shape.m, warp = threadIdx.x / 32;
  const u32 across = divideUp(shape.n, kColumns);
  const i64 batch = shape.batches == 1 ? 0 : blockIdx.x / across,
            block = blockIdx.x - batch * across;
  const i64 firstColumn =
      Form.paired ? block / 2 * 64 + block % 2 * kBandColumns : block * kColumns;

  const char *bands[S.bands];
  FOR_LANES(g, S.bands) bands[g] = b.at(batch, firstColumn + g * kBandStride);
  Tile tiles[S.loads][S.bands];
  // The first test is one that the compiler can decide.
  auto inside = [&](int tile) { return b.tiles % kRound == 0 || tile < b.tiles; };
  auto loadTiles = [&](int i, int tile) {
    if (inside(tile))
      FOR_LANES(g, S.bands) tiles[i][g].loadGlobal(bands[g] + tile * Tile::kBytes);
  };
  FOR_LANES(i, S.loads) loadTiles(i, warp + i * S.warps);
  Vec<f32, 2> scales[S.bands];
  FOR_LANES(g, S.bands) scales[g] = b.scales(bands[g]);
  awaitPreviousKernel();

  const int row = threadIdx.x / kRunsInRow, run = threadIdx.x % kRunsInRow * Form.width;
  const bool finishes = row < m && firstColumn + run < shape.n;
  typename Epilogue::Fetched fetched;
  if (finishes)
    fetched = epilogue.fetch(batch, row, firstColumn + run);
  T *const rows = reinterpret_cast<T *>(stagedRows);
  const int pitch = b.tiles * kTileDepth + 16 / sizeof(T);
  stageRows<S>(rows, pitch, a, batch, m, shape.k);

  PackedSums<T, S.rows, S.bands> sums;
#pragma unroll 1
  for (int round = 0; round < b.tiles; round += kRound) {
    FOR_LANES(i, S.loads) {
      const int tile = round + warp + i * S.warps;
      if (inside(tile))
        sums.add(tiles[i], [&](int r, int k) { return rows + r * pitch + tile * kTileDepth + k; });
      if (round + kRound < b.tiles)
        loadTiles(i, tile + kRound);
    }
  }

  sums.forEach(scales, [&](int band, int r, int column, f32 sum) {
    partials[warp][r][kBandColumns * band + column] = sum;
  });
  __syncthreads();
  if (!finishes)
    return;
  auto total = [&](int column) {
    return addUp<Form.width, S.warps>([&](int part) { return &partials[part][row][column]; });
  };
  if constexpr (Form.paired)
    epilogue.finish(batch, row, firstColumn + run, fetched, total(run), total(run + kBandColumns));
  else
    epilogue.finish(batch, row, firstColumn + run, fetched, total(run));
}
