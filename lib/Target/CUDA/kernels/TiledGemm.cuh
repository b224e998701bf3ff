// The matrix product for any type, strides and GPU. Eight warps compute one square tile, with
// mma.sync or with multiply-adds in the accumulation type.
//
// Operands arrive in a ring of buffers in shared memory, a few steps ahead of their use.

#pragma once

#include "AsyncCopy.cuh"
#include "GemmEpilogue.cuh"
#include "GemmOperands.cuh"
#include "GemmPatches.cuh"

constexpr int kTiledThreads = 256;
constexpr int kTiledStages = 4;

/// How neighbouring threads read an operand.
struct TiledAccess {
  bool alongK; ///< Otherwise along m or n
  int vector;  ///< Elements in one load. Above 1, they are contiguous, aligned and divide the axis.
};

struct TiledSchedule {
  int size;         ///< Of a tile's sides
  int depth;        ///< The length along k of one step
  bool tensorCores; ///< For 16-bit floats, or for f32 as TensorFloat-32
  TiledAccess a, b;
};

template <class T>
struct PatchOperand {
  const T *images;
  Patches patches;

  INLINE i64 matrixFor(TilePlace<i64> tile) const { return patches.groupOf(tile.n); }
};

/// Finds a thread's elements of an operand, step by step. Element i is `i * RowStep` and
/// `i * DepthStep` from the first. `find` clears `inside` for one that is padding.
template <class Operand, class T, int RowStep, int DepthStep>
class Walk {
  const i64 stride, depthStride;
  const T *first;

public:
  INLINE Walk(const Operand &operand, i64 batch, i64 row, int k)
      : stride(RowStep * operand.rowStride + DepthStep * operand.depthStride),
        depthStride(operand.depthStride),
        first(operand.start(batch) + row * operand.rowStride + k * operand.depthStride) {}

  INLINE const T *find(int i, bool &) const { return first + i * stride; }
  INLINE void advance(int depth) { first += depth * depthStride; }
};

template <class T, int RowStep>
class Walk<PatchOperand<T>, T, RowStep, 0> {
  const PatchOperand<T> operand;
  const u32 group, row;
  u32 k;

public:
  INLINE Walk(const PatchOperand<T> &operand, i64 group, i64 row, int k)
      : operand(operand), group(group), row(row), k(k) {}

  INLINE const T *find(int i, bool &inside) const {
    const Patches &patches = operand.patches;
    const Patches::Corner corner = patches.corner(row + i * RowStep);
    const Patches::Tap tap = patches.tap(group, k);
    const u32 y = corner.y + tap.y, x = corner.x + tap.x;
    inside &= y < u32(patches.y.input) && x < u32(patches.x.input);
    const u32 pixel = (corner.image * patches.y.input + y) * patches.x.input + x;
    return operand.images + i64(pixel) * patches.pitch() + tap.channel;
  }

  INLINE void advance(int depth) { k += depth; }
};

/// One thread's share of one step of an operand.
template <class T, TiledSchedule S, TiledAccess Access, class Operand>
class TileShare {
  static constexpr int kInLine = (Access.alongK ? S.depth : S.size) / Access.vector;
  static constexpr int kLinesAtOnce = kTiledThreads / kInLine;
  static constexpr int kCount = S.size * S.depth / Access.vector / kTiledThreads;
  static constexpr int kRowStep = Access.alongK ? kLinesAtOnce : 0;
  static constexpr int kDepthStep = Access.alongK ? 0 : kLinesAtOnce;
  /// Pieces too small for `copyAsync` pass through registers.
  static constexpr int kBytes = Access.vector * sizeof(T);
  static constexpr bool kAsync = kBytes >= 4;
  static_assert(kCount > 0);

  const int line = threadIdx.x / kInLine, inLine = threadIdx.x % kInLine * Access.vector;
  const int row = Access.alongK ? line : inLine, k = Access.alongK ? inLine : line;
  const int rows;
  Walk<Operand, T, kRowStep, kDepthStep> walk;
  Vec<T, Access.vector> values[kCount];

public:
  INLINE TileShare(const Operand &operand, i64 batch, i64 firstRow, int rows)
      : rows(rows), walk(operand, batch, firstRow + row, k) {}

  /// Starts on the next step, of which `depth` is inside the operand. The rest reads as zero.
  INLINE void start(auto &buffer, int depth) {
    FOR_LANES(i, kCount) {
      bool inside = row + i * kRowStep < rows && k + i * kDepthStep < depth;
      const T *from = walk.find(i, inside);
      if constexpr (kAsync)
        copyAsync<kBytes>(buffer.at(row + i * kRowStep, k + i * kDepthStep), from, inside);
      else
        values[i] = inside ? load<Access.vector>(from) : Vec<T, Access.vector>{};
    }
    walk.advance(S.depth);
  }

  INLINE void complete(auto &buffer) const {
    if constexpr (!kAsync)
      FOR_LANES(i, kCount) store(buffer.at(row + i * kRowStep, k + i * kDepthStep), values[i]);
  }
};

/// Threads form a square grid, and each holds runs of up to 4 x 4 sums, spread over the tile. The
/// smallest tile has too few runs for all threads, so four grids each take a part of every step.
template <class T, class Acc, TiledSchedule S, bool OnTensorCores = S.tensorCores>
class TileSums {
  static constexpr int kGrid = lesser(S.size / 4, 16), kSide = S.size / kGrid;
  static constexpr int kRun = 16 / sizeof(Acc), kRuns = kSide / kRun;
  const int part = threadIdx.x / (kGrid * kGrid), member = threadIdx.x % (kGrid * kGrid);
  const int top = (member / (4 * kGrid) * 4 + member % 32 / 8) * kRun;
  const int left = (member / 32 % (kGrid / 8) * 8 + member % 8) * kRun;
  Vec<Acc, kRun> sums[kSide][kRuns] = {};

public:
  static constexpr int kParts = kTiledThreads / (kGrid * kGrid);

  template <TiledAccess Access>
  struct alignas(16) Buffer {
    static_assert(!Access.alongK || Access.vector == 1);
    T values[S.depth][S.size + 16 / sizeof(T)];

    INLINE T *at(int row, int k) { return &values[k][row]; }
  };

  INLINE void add(const auto &a, const auto &b) {
    FOR_LANES(inPart, S.depth / kParts) {
      const int k = kParts == 1 ? inPart : inPart * kParts + part;
      Vec<Acc, kRun> down[kRuns], across[kRuns];
      FOR_LANES(r, kRuns) {
        down[r] = convert<Acc>(load<kRun>(&a.values[k][top + kGrid * kRun * r]));
        across[r] = convert<Acc>(load<kRun>(&b.values[k][left + kGrid * kRun * r]));
      }
      FOR_LANES(i, kSide) FOR_LANES(r, kRuns) FOR_LANES(j, kRun) {
        sums[i][r][j] += down[i / kRun][i % kRun] * across[r][j];
      }
    }
  }

  INLINE void write(auto &parts) const {
    FOR_LANES(i, kSide) FOR_LANES(r, kRuns) {
      store(&parts[part][top + i / kRun * kGrid * kRun + i % kRun][left + kGrid * kRun * r],
            sums[i][r]);
    }
  }
};

/// Warps form a 2 x 4 grid.
template <class T, TiledSchedule S>
class TileSums<T, f32, S, true> {
  static constexpr int kDown = S.size / 32, kAcross = S.size / 64; // In blocks of 16 x 16
  static constexpr int kSlice = 32 / sizeof(T);                    // Of k, for one instruction
  const int top = threadIdx.x / 128 * (S.size / 2), left = threadIdx.x / 32 % 4 * (S.size / 4);
  f32 sums[kDown][2 * kAcross][4] = {};

public:
  static constexpr int kParts = 1;

  /// It keeps the operand's own orientation, since ldmatrix can transpose.
  template <TiledAccess Access>
  struct alignas(16) Buffer {
    T values[Access.alongK ? S.size : S.depth][Access.alongK ? S.depth + kSlice / 2 : S.size + 8];

    INLINE T *at(int row, int k) { return Access.alongK ? &values[row][k] : &values[k][row]; }

    /// A slice of 16 rows, as `warpMma` takes its A.
    INLINE void get(int row, int k, u32 (&m)[4])
      requires(!isHalf<T>)
    {
      FOR_LANES(i, 4) {
        const f32 value =
            *at(row + threadIdx.x % 32 / 4 + i % 2 * 8, k + threadIdx.x % 4 + i / 2 * 4);
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(m[i]) : "f"(value));
      }
    }

    INLINE void get(int row, int k, u32 (&m)[4])
      requires(isHalf<T>)
    {
      const int line = threadIdx.x % 8;
      row += threadIdx.x / 8 % 2 * 8, k += threadIdx.x / 16 % 2 * 8;
      const u32 from =
          __cvta_generic_to_shared(Access.alongK ? at(row + line, k) : at(row, k + line));
      loadMatrices<!Access.alongK>(from, m);
    }
  };

  INLINE void add(auto &a, auto &b) {
    FOR_LANES(slice, S.depth / kSlice) {
      u32 down[4], across[kAcross][4];
      FOR_LANES(j, kAcross) b.get(left + 16 * j, kSlice * slice, across[j]);
      FOR_LANES(i, kDown) {
        a.get(top + 16 * i, kSlice * slice, down);
        FOR_LANES(j, 2 * kAcross) {
          warpMma<T>(sums[i][j], down, across[j / 2][j % 2], across[j / 2][j % 2 + 2]);
        }
      }
    }
  }

  INLINE void write(auto &parts) const {
    const int row = top + threadIdx.x % 32 / 4, column = left + threadIdx.x % 4 * 2;
    FOR_LANES(i, kDown) FOR_LANES(j, 2 * kAcross) FOR_LANES(h, 2) {
      store(&parts[0][row + 16 * i + 8 * h][column + 8 * j],
            Vec<f32, 2>{sums[i][j][2 * h], sums[i][j][2 * h + 1]});
    }
  }
};

/// The grid has at least a block for each tile, and `SharedBytes` of dynamic shared memory.
template <class T, class Acc, TiledSchedule S, EpilogueForm Form, int SharedBytes, class Shape,
          class A, class B>
INLINE void tiledGemm(Shape shape, const A &a, const B &b, const auto &epilogue) {
  using Sums = TileSums<T, Acc, S>;
  union Shared {
    struct {
      typename Sums::template Buffer<S.a> a;
      typename Sums::template Buffer<S.b> b;
    } ring[kTiledStages];
    Acc parts[Sums::kParts][S.size][S.size + 8];
  };
  static_assert(sizeof(Shared) <= SharedBytes);
  extern __shared__ Vec<u32, 4> tiledShared[];
  Shared &shared = *reinterpret_cast<Shared *>(tiledShared);

  const Tiles<Shape, TileSize{S.size, S.size}, i64> tiles(shape);
  if (blockIdx.x >= tiles.count)
    return;
  const TilePlace<i64> tile = tiles.place(blockIdx.x);
  TileShare<T, S, S.a, A> shareA(a, a.matrixFor(tile), tile.m, tile.rows);
  TileShare<T, S, S.b, B> shareB(b, tile.matrixB, tile.n, tile.columns);
  const u32 steps = tile.vacant ? 0 : divideUp(shape.k, S.depth);
  // Loads a step, if there is such a one, around other work.
  auto loadStep = [&](u32 step, auto meanwhile) {
    auto &buffers = shared.ring[step % kTiledStages];
    if (step < steps) {
      const int depth =
          shape.k % S.depth == 0 ? S.depth : lesser<i64>(shape.k - i64(step) * S.depth, S.depth);
      shareA.start(buffers.a, depth);
      shareB.start(buffers.b, depth);
    }
    commitCopies();
    meanwhile();
    if (step < steps) {
      shareA.complete(buffers.a);
      shareB.complete(buffers.b);
    }
  };

  awaitPreviousKernel();
#pragma unroll 1
  for (u32 step = 0; step < kTiledStages - 1; ++step)
    loadStep(step, [] {});
  Sums sums;
#pragma unroll 1
  for (u32 step = 0; step < steps; ++step) {
    awaitCopies<kTiledStages - 2>();
    __syncthreads();
    auto &buffers = shared.ring[step % kTiledStages];
    loadStep(step + kTiledStages - 1, [&] { sums.add(buffers.a, buffers.b); });
  }

  // Any earlier, and waiting blocks would crowd those that follow onto a few processors.
  releaseNextKernel();
  __syncthreads();
  sums.write(shared.parts);
  __syncthreads();
  finishTile<Acc, S.size, S.size, Form>(
      epilogue, tile, threadIdx.x / 32, kTiledThreads / 32, [] {},
      [&](int row, int column) {
        return addUp<Form.width, Sums::kParts>(
            [&](int part) { return &shared.parts[part][row][column]; });
      });
}
