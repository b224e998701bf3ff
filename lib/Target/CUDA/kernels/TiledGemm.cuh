// The matrix product for any type, strides and GPU. Eight warps compute one square tile: 16-bit
// floats with mma.sync, and the other types with multiply-adds in the accumulation type.
//
// Operands pass through registers into one of two buffers in shared memory, while the other is
// being multiplied.

#pragma once

#include "GemmEpilogue.cuh"
#include "GemmOperands.cuh"

constexpr int kTiledThreads = 256;

/// How neighbouring threads read an operand.
struct TiledAccess {
  bool alongK; ///< Otherwise along m or n
  int vector;  ///< Elements in one load. Above 1, they are contiguous, aligned and divide the axis.
};

struct TiledSchedule {
  int size;  ///< Of a tile's sides
  int depth; ///< The length along k of one step
  TiledAccess a, b;
};

/// One thread's share of one step of an operand.
template <class T, TiledSchedule S, TiledAccess Access>
class TileShare {
  static constexpr int kInLine = (Access.alongK ? S.depth : S.size) / Access.vector;
  static constexpr int kLinesAtOnce = kTiledThreads / kInLine;
  static constexpr int kCount = S.size * S.depth / Access.vector / kTiledThreads;
  static constexpr int kRowStep = Access.alongK ? kLinesAtOnce : 0;
  static constexpr int kDepthStep = Access.alongK ? 0 : kLinesAtOnce;
  static_assert(kCount > 0);

  const int line = threadIdx.x / kInLine, inLine = threadIdx.x % kInLine * Access.vector;
  const int row = Access.alongK ? line : inLine, k = Access.alongK ? inLine : line;
  const int rows;
  const i64 stride, stepStride;
  const T *next;
  Vec<T, Access.vector> values[kCount];

public:
  INLINE TileShare(const auto &operand, i64 batch, i64 firstRow, int rows)
      : rows(rows), stride(kRowStep * operand.rowStride + kDepthStep * operand.depthStride),
        stepStride(S.depth * operand.depthStride),
        next(operand.start(batch) + (firstRow + row) * operand.rowStride +
             k * operand.depthStride) {}

  /// Loads the next step, of which `depth` is inside the operand. The rest reads as zero.
  INLINE void loadStep(int depth) {
    FOR_LANES(i, kCount) {
      values[i] = {};
      if (row + i * kRowStep < rows && k + i * kDepthStep < depth)
        values[i] = load<Access.vector>(next + i * stride);
    }
    next += stepStride;
  }

  INLINE void putIn(auto &buffer) const {
    FOR_LANES(i, kCount) buffer.put(row + i * kRowStep, k + i * kDepthStep, values[i]);
  }
};

/// Threads form a 16 x 16 grid, and each holds runs of up to 4 x 4 sums, spread over the tile.
template <class T, class Acc, TiledSchedule S, bool OnTensorCores = isHalf<T>>
class TileSums {
  static constexpr int kSide = S.size / 16, kRun = lesser<int>(kSide, 16 / sizeof(Acc));
  static constexpr int kRuns = kSide / kRun;
  const int top = (threadIdx.x / 64 * 4 + threadIdx.x % 32 / 8) * kRun;
  const int left = (threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8) * kRun;
  Vec<Acc, kRun> sums[kSide][kRuns] = {};

public:
  template <TiledAccess Access>
  struct alignas(16) Buffer {
    Acc values[S.depth][S.size + 4];

    INLINE void put(int row, int k, Vec<T, Access.vector> run) {
      if constexpr (Access.alongK)
        FOR_LANES(i, Access.vector) values[k + i][row] = convert<Acc>(run[i]);
      else
        store(&values[k][row], convert<Acc>(run));
    }
  };

  INLINE void add(const auto &a, const auto &b) {
    FOR_LANES(k, S.depth) {
      Vec<Acc, kRun> down[kRuns], across[kRuns];
      FOR_LANES(r, kRuns) {
        down[r] = load<kRun>(&a.values[k][top + 16 * kRun * r]);
        across[r] = load<kRun>(&b.values[k][left + 16 * kRun * r]);
      }
      FOR_LANES(i, kSide) FOR_LANES(r, kRuns) FOR_LANES(j, kRun) {
        sums[i][r][j] += down[i / kRun][i % kRun] * across[r][j];
      }
    }
  }

  INLINE void write(auto &tile) const {
    FOR_LANES(i, kSide) FOR_LANES(r, kRuns) {
      store(&tile[top + i / kRun * 16 * kRun + i % kRun][left + 16 * kRun * r], sums[i][r]);
    }
  }
};

/// Warps form a 2 x 4 grid.
template <class T, TiledSchedule S>
class TileSums<T, f32, S, true> {
  static constexpr int kDown = S.size / 32, kAcross = S.size / 64; // In blocks of 16 x 16
  const int top = threadIdx.x / 128 * (S.size / 2), left = threadIdx.x / 32 % 4 * (S.size / 4);
  f32 sums[kDown][2 * kAcross][4] = {};

public:
  /// It keeps the operand's own orientation, since ldmatrix can transpose.
  template <TiledAccess Access>
  struct alignas(16) Buffer {
    T values[Access.alongK ? S.size : S.depth][(Access.alongK ? S.depth : S.size) + 8];

    INLINE void put(int row, int k, Vec<T, Access.vector> run) {
      store(Access.alongK ? &values[row][k] : &values[k][row], run);
    }

    /// A block of 16 x 16, as `warpMma` takes its A.
    INLINE void get(int row, int k, u32 (&m)[4]) const {
      const int line = threadIdx.x % 8;
      row += threadIdx.x / 8 % 2 * 8, k += threadIdx.x / 16 % 2 * 8;
      const u32 at =
          __cvta_generic_to_shared(Access.alongK ? &values[row + line][k] : &values[k + line][row]);
#define LOAD_MATRICES(order)                                                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                                    \
               : "r"(at)                                                                           \
               : "memory")
      if constexpr (Access.alongK)
        LOAD_MATRICES("");
      else
        LOAD_MATRICES(".trans");
#undef LOAD_MATRICES
    }
  };

  INLINE void add(const auto &a, const auto &b) {
    FOR_LANES(slice, S.depth / 16) {
      u32 down[4], across[kAcross][4];
      FOR_LANES(j, kAcross) b.get(left + 16 * j, 16 * slice, across[j]);
      FOR_LANES(i, kDown) {
        a.get(top + 16 * i, 16 * slice, down);
        FOR_LANES(j, 2 * kAcross) {
          warpMma<T>(sums[i][j], down, across[j / 2][j % 2], across[j / 2][j % 2 + 2]);
        }
      }
    }
  }

  INLINE void write(auto &tile) const {
    const int row = top + threadIdx.x % 32 / 4, column = left + threadIdx.x % 4 * 2;
    FOR_LANES(i, kDown) FOR_LANES(j, 2 * kAcross) FOR_LANES(h, 2) {
      store(&tile[row + 16 * i + 8 * h][column + 8 * j],
            Vec<f32, 2>{sums[i][j][2 * h], sums[i][j][2 * h + 1]});
    }
  }
};

/// The grid has a block for each tile, and `SharedBytes` of dynamic shared memory.
template <class T, class Acc, TiledSchedule S, EpilogueForm Form, int SharedBytes>
INLINE void tiledGemm(GemmShape shape, const auto &a, const auto &b, const auto &epilogue) {
  using Sums = TileSums<T, Acc, S>;
  union Shared {
    struct {
      typename Sums::template Buffer<S.a> a;
      typename Sums::template Buffer<S.b> b;
    } steps[2];
    Acc tile[S.size][S.size + 8];
  };
  static_assert(sizeof(Shared) <= SharedBytes);
  extern __shared__ Vec<u32, 4> tiledShared[];
  Shared &shared = *reinterpret_cast<Shared *>(tiledShared);

  const TilePosition at =
      tileInBands<8>(blockIdx.x, divideUp(shape.m, S.size), divideUp(shape.n, S.size));
  const i64 m = i64(at.row) * S.size, n = i64(at.column) * S.size;
  const TilePlace<i64> tile{at.batch, m, n, int(lesser<i64>(shape.m - m, S.size)),
                            int(lesser<i64>(shape.n - n, S.size))};
  TileShare<T, S, S.a> shareA(a, tile.batch, m, tile.rows);
  TileShare<T, S, S.b> shareB(b, tile.batch, n, tile.columns);
  auto loadStep = [&](i64 k) {
    const int depth = shape.k % S.depth == 0 ? S.depth : lesser<i64>(shape.k - k, S.depth);
    shareA.loadStep(depth);
    shareB.loadStep(depth);
  };

  releaseNextKernel();
  awaitPreviousKernel();
  Sums sums;
  if (shape.k > 0)
    loadStep(0);
#pragma unroll 1
  for (i64 k = 0; k < shape.k; k += S.depth) {
    auto &step = shared.steps[u32(k) / S.depth % 2];
    shareA.putIn(step.a);
    shareB.putIn(step.b);
    __syncthreads();
    if (k + S.depth < shape.k)
      loadStep(k + S.depth);
    sums.add(step.a, step.b);
  }

  __syncthreads();
  sums.write(shared.tile);
  __syncthreads();
  finishTile<Acc, S.size, S.size, Form>(
      epilogue, tile, threadIdx.x / 32, kTiledThreads / 32, [] {},
      [&](int row, int column) { return load<Form.width>(&shared.tile[row][column]); });
}
