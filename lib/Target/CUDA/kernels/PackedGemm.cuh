// The product of any number of rows of A with quantized weights.
//
// Each warp takes its own bands of a tile of C, and all its rows. Both operands arrive in a ring of
// buffers in shared memory. Weights are decoded in registers, from where wgmma takes them on sm_90a
// and mma.sync elsewhere. A processor holds several blocks, so one decodes while another
// multiplies.

#pragma once

#include "GemmEpilogue.cuh"
#include "PackedWeights.cuh"

struct PackedSchedule {
  int rows;            ///< Of a tile: 8, or a multiple of 16
  int warps;           ///< 4 or 8
  int bands;           ///< For each warp
  int layers;          ///< The weights' tiles along k in one step
  int stages;          ///< Steps that the ring holds
  int splits = 1;      ///< Blocks of a cluster that each take a part of k, then a part of the rows
  bool wgmma = false;  ///< For 16-bit floats on sm_90a
  bool aligned = true; ///< See `stageUnit`
};

template <class T, Encoding E, PackedSchedule S, EpilogueForm Form, int SharedBytes>
class PackedGemm {
  using Tile = PackedTile<T, E>;
  using Sums = PackedSums<T, S.rows, S.bands>;
  static constexpr int kThreads = 32 * S.warps, kBands = S.warps * S.bands;
  static constexpr int kColumns = kBands * kBandColumns, kOwnRows = S.rows / S.splits;
  static constexpr int kUnit = 16 / sizeof(T), kUnitsInRow = kTileDepth / kUnit;

  static constexpr u32 kRowBytes = kTileDepth * sizeof(T), kLayerBytes = S.rows * kRowBytes;
  static constexpr u32 kBytesA = S.layers * kLayerBytes, kBandBytes = S.layers * Tile::kBytes;
  static constexpr u32 kBytesB = kBands * kBandBytes;
  /// The sums later take the ring's place. The padding spreads a fragment over the banks.
  static constexpr int kPitch = kColumns + 4;
  static_assert(1024 + greater<u32>(S.stages * (kBytesA + kBytesB), 4 * S.rows * kPitch) <=
                SharedBytes);

  const u32 ring = alignedSharedMemory();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  INLINE u32 layerOfA(int stage, int layer) const {
    return ring + stage * kBytesA + layer * kLayerBytes;
  }

  static INLINE T *element(u32 layer, int row, int k) {
    const u32 offset = row * kRowBytes + k * sizeof(T);
    return sharedPointer<T>(layer + (isHalf<T> ? swizzled(offset) : offset));
  }

  INLINE char *bandOfB(int stage, int band) const {
    return sharedPointer<char>(ring + S.stages * kBytesA + stage * kBytesB +
                               (warp * S.bands + band) * kBandBytes);
  }

  /// Rows past the tile's end repeat its last, and their sums are dropped.
  INLINE void loadA(int stage, int step, const auto &a, TilePlace<i64> at, int depth) const {
    FOR_LANES(layer, S.layers) FOR_LANES(i, divideUp(S.rows * kUnitsInRow, kThreads)) {
      const int row = (i * kThreads + threadIdx.x) / kUnitsInRow;
      const int k = threadIdx.x % kUnitsInRow * kUnit;
      if (S.rows * kUnitsInRow % kThreads == 0 || row < S.rows)
        stageUnit<S.aligned>(element(layerOfA(stage, layer), row, k),
                             a.start(at.batch) + (at.m + lesser(row, at.rows - 1)) * a.rowStride,
                             a.depthStride, (step * S.layers + layer) * kTileDepth + k, depth);
    }
  }

  INLINE void loadB(int stage, int step, const char *const (&bands)[S.bands], int tiles) const {
    FOR_LANES(band, S.bands) FOR_LANES(i, divideUp(kBandBytes, 512)) {
      const u32 offset = 512 * i + 16 * lane, from = step * kBandBytes + offset;
      const bool inside = tiles % S.layers == 0 || from < tiles * Tile::kBytes;
      if (offset < kBandBytes)
        copyAsync<16>(bandOfB(stage, band) + offset, bands[band] + (inside ? from : 0), inside);
    }
  }

  /// Calls `meanwhile` where it delays the tensor cores least.
  INLINE void multiply(Sums &sums, int stage, auto meanwhile) const {
    Tile tiles[S.layers][S.bands];
    FOR_LANES(layer, S.layers) FOR_LANES(band, S.bands) {
      tiles[layer][band].loadShared(bandOfB(stage, band) + layer * Tile::kBytes);
    }
    if constexpr (S.wgmma) {
      u32 weights[S.layers][S.bands][16];
      FOR_LANES(layer, S.layers) FOR_LANES(band, S.bands) {
        u32(&own)[16] = weights[layer][band];
        FOR_LANES(i, 16) own[i] = tiles[layer][band].halves(i / 4, i % 4);
        pinRegisters(own);
        wgmmaFence();
        const u64 rows = matrixDescriptor(layerOfA(stage, layer));
        FOR_LANES(slice, 4) {
          wgmmaFromRegisters<T>(sums.d[band], own + 4 * slice, advanceDescriptor(rows, 32 * slice),
                                true);
        }
      }
      wgmmaCommit();
      meanwhile();
      wgmmaWait<0>();
      FOR_LANES(band, S.bands) pinRegisters(sums.d[band]);
    } else {
      meanwhile();
      FOR_LANES(layer, S.layers) {
        sums.add(tiles[layer], [&](int r, int k) { return element(layerOfA(stage, layer), r, k); });
      }
    }
  }

  INLINE const f32 *sumsOf(u32 split, int row, int column) const {
    const f32 *sums = sharedPointer<f32>(ring) + row * kPitch + column;
    if constexpr (S.splits > 1)
      sums = inBlock(sums, split);
    return sums;
  }

  /// Adds up and stores this block's part of the rows, once all blocks have written their sums.
  INLINE void finish(const auto &epilogue, TilePlace<i64> at, int split) const {
    if constexpr (S.splits > 1) {
      releaseSharedMemory();
      arriveCluster();
    } else {
      __syncthreads();
    }
    bool waited = S.splits == 1;
    auto awaitSums = [&] {
      if constexpr (S.splits > 1) {
        if (!waited)
          waitCluster();
      }
      waited = true;
    };
    const int skipped = split * kOwnRows;
    at.m += skipped;
    at.rows = lesser(at.rows - skipped, kOwnRows);
    finishTile<f32, kOwnRows, kColumns, Form>(epilogue, at, warp, S.warps, awaitSums,
                                              [&](int row, int column) {
                                                return addUp<Form.width, S.splits>([&](int part) {
                                                  return sumsOf(part, skipped + row, column);
                                                });
                                              });
    // A block's sums must outlive their readers.
    if constexpr (S.splits > 1) {
      awaitSums();
      arriveCluster();
      waitCluster();
    }
  }

public:
  template <class Shape>
  INLINE void run(Shape shape, const auto &a, const void *words, const auto &epilogue) const {
    releaseNextKernel();
    const Tiles<Shape, TileSize{S.rows, kColumns}, i64> tiles(shape);
    if (blockIdx.x / S.splits >= tiles.count)
      return;
    TilePlace<i64> at = tiles.place(blockIdx.x / S.splits);
    const PackedBands<T, E> b(words, shape.n, shape.k);
    const int split = blockIdx.x % S.splits, allSteps = at.vacant ? 0 : divideUp(b.tiles, S.layers);
    const int first = allSteps * split / S.splits, end = allSteps * (split + 1) / S.splits;

    const char *bands[S.bands];
    Vec<f32, 2> scales[S.bands];
    FOR_LANES(band, S.bands) {
      bands[band] = b.at(at.vacant ? 0 : at.matrixB, at.n + (warp * S.bands + band) * kBandColumns);
      scales[band] = at.vacant ? splat<2>(0.f) : b.scales(bands[band]);
    }
    // Weights fill the ring while the previous kernel still runs.
    FOR_LANES(stage, S.stages - 1) {
      if (first + stage < end)
        loadB(stage, first + stage, bands, b.tiles);
    }
    awaitPreviousKernel();
    FOR_LANES(stage, S.stages - 1) {
      if (first + stage < end)
        loadA(stage, first + stage, a, at, shape.k);
      commitCopies();
    }

    Sums sums;
    int stage = 0, spent = S.stages - 1;
#pragma unroll 1
    for (int step = first; step < end; ++step) {
      awaitCopies<S.stages - 2>();
      if constexpr (S.wgmma)
        fenceAsyncProxy();
      __syncthreads();
      multiply(sums, stage, [&] {
        if (const int ahead = step + S.stages - 1; ahead < end) {
          loadA(spent, ahead, a, at, shape.k);
          loadB(spent, ahead, bands, b.tiles);
        }
        commitCopies();
      });
      spent = stage;
      stage = stage + 1 == S.stages ? 0 : stage + 1;
    }

    __syncthreads();
    sums.forEach(scales, [&](int band, int row, int column, f32 sum) {
      sharedPointer<f32>(ring)[row * kPitch + (warp * S.bands + band) * kBandColumns + column] =
          sum;
    });
    finish(epilogue, at, split);
  }
};

/// The grid has a block for every tile and split, with `SharedBytes` of dynamic shared memory.
template <class T, Encoding E, PackedSchedule S, EpilogueForm Form, int SharedBytes>
INLINE void packedGemm(auto shape, const auto &a, const void *words, const auto &epilogue) {
  PackedGemm<T, E, S, Form, SharedBytes>().run(shape, a, words, epilogue);
}
