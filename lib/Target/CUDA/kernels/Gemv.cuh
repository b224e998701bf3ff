// The matrix product for a few rows of A, whose time is that of reading B once.
//
// A block takes one or two groups of 8 columns, and its warps share out k. B goes straight from
// global memory to registers, many loads at a time, and the first ones ahead of the wait for the
// previous kernel. Both operands are contiguous along k, in whole 16-byte units.

#pragma once

#include "GemmEpilogue.cuh"
#include "GemmOperands.cuh"

struct GemvSchedule {
  int rows;   ///< The most that m can be: up to 16 for 16-bit floats, and 8 otherwise
  int groups; ///< Of 8 columns; 2 for a paired epilogue
  int warps;
  int loads;             ///< For each group, that a thread has in flight
  bool constant = false; ///< B is a weight
  int eagerBlocks = 0;   ///< These first blocks also bring a second round of a weight into L2
};

/// The sums of one warp and group. Lane l multiplies 16 bytes of column l / 4 of B at a time, which
/// it finds at `k`; `a` is row 0 of A.
template <class T, class Acc, int Rows, bool OnTensorCores = isHalf<T>>
struct GemvSums {
  static constexpr int kUnit = 16 / sizeof(T);
  using Inputs = Vec<T, kUnit>[Rows];
  Acc sums[Rows] = {};

  static INLINE void loadInputs(Inputs &inputs, const T *a, i64 stride, int m) {
    FOR_LANES(row, Rows) inputs[row] = load<kUnit>(a + lesser(row, m - 1) * stride);
  }

  INLINE void add(const Inputs &inputs, Vec<u32, 4> bits) {
    const auto weights = convert<Acc>(bitcast<Vec<T, kUnit>>(bits));
    FOR_LANES(row, Rows) FOR_LANES(i, kUnit) sums[row] += convert<Acc>(inputs[row][i]) * weights[i];
  }

  INLINE void write(auto at) {
    FOR_LANES(row, Rows) {
      sums[row] += __shfl_xor_sync(~0u, sums[row], 1);
      sums[row] += __shfl_xor_sync(~0u, sums[row], 2);
      if (threadIdx.x % 4 == 0)
        at(row, threadIdx.x % 32 / 4) = sums[row];
    }
  }
};

/// A sum does not care about the order of k, so 16 contiguous bytes serve as two fragments of
/// mma.sync as they are, if A is read the same way.
template <class T, int Rows>
struct GemvSums<T, f32, Rows, true> {
  static constexpr int kHalves = Rows > 8 ? 2 : 1;
  using Inputs = Vec<u32, 4>[kHalves];
  f32 sums[4] = {};

  static INLINE void loadInputs(Inputs &inputs, const T *a, i64 stride, int m) {
    FOR_LANES(h, kHalves) {
      const int row = Rows == 1 ? 0 : lesser<int>(threadIdx.x % 32 / 4 + 8 * h, m - 1);
      inputs[h] = bitcast<Vec<u32, 4>>(load<8>(a + row * stride));
    }
  }

  INLINE void add(const Inputs &inputs, Vec<u32, 4> weights) {
    const Vec<u32, 4> top = inputs[0], bottom = inputs[kHalves - 1];
    warpMma<T>(sums, {top[0], bottom[0], top[1], bottom[1]}, weights[0], weights[1]);
    warpMma<T>(sums, {top[2], bottom[2], top[3], bottom[3]}, weights[2], weights[3]);
  }

  INLINE void write(auto at) {
    FOR_LANES(h, kHalves) FOR_LANES(e, 2) {
      const int row = threadIdx.x % 32 / 4 + 8 * h;
      if (row < Rows)
        at(row, threadIdx.x % 4 * 2 + e) = sums[2 * h + e];
    }
  }
};

/// An A that each block computes for itself, into dynamic shared memory; see Templates.h.
template <class T, class Prologue>
struct ComputedOperand {
  const Prologue &prologue;
  i64 rowStride;

  INLINE T *start(u32) const {
    extern __shared__ Vec<u32, 4> computedRows[];
    return reinterpret_cast<T *>(computedRows);
  }

  INLINE void compute(int rows) const {
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      prologue(row, threadIdx.x, start(0));
      __syncthreads();
    }
  }
};

template <class T, class Prologue>
INLINE ComputedOperand<T, Prologue> computedOperand(const Prologue &prologue, i64 depth) {
  return {prologue, depth};
}

/// The grid has a block for each batch and `8 * S.groups` columns.
template <class T, class Acc, GemvSchedule S, EpilogueForm Form, class Epilogue>
INLINE void gemv(GemmShape shape, const auto &a, const auto &b, const Epilogue &epilogue) {
  using Sums = GemvSums<T, Acc, S.rows>;
  constexpr int kUnit = 16 / sizeof(T), kChunk = 4 * kUnit; // Of k, for a lane and for a warp
  constexpr int kRound = S.warps * S.loads * kChunk;
  constexpr int kColumns = 8 * S.groups, kGroupStride = Form.paired ? 32 : 8;
  constexpr int kRunsInRow = (Form.paired ? 8 : kColumns) / Form.width;
  static_assert(S.rows * kRunsInRow <= 32 * S.warps && (!Form.paired || S.groups == 2));
  __shared__ Vec<Acc, kColumns> partials[S.warps][S.rows];

  releaseNextKernel();
  const int m = shape.m, depth = shape.k, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 across = divideUp(shape.n, kColumns);
  const i64 batch = shape.batches == 1 ? 0 : blockIdx.x / across,
            block = blockIdx.x - batch * across;
  const i64 firstColumn = Form.paired ? block / 4 * 64 + block % 4 * 8 : block * kColumns;
  const int firstK = warp * S.loads * kChunk + lane % 4 * kUnit;

  const T *columns[S.groups];
  FOR_LANES(g, S.groups) {
    const i64 column = lesser(firstColumn + g * kGroupStride + lane / 4, shape.n - 1);
    columns[g] = b.start(batch) + column * b.rowStride + firstK;
  }
  // The first test is one that the compiler can decide when k is static.
  auto inside = [&](int round, int i) {
    return depth % kRound == 0 || round + firstK + i * kChunk < depth;
  };
  Vec<u32, 4> weights[S.groups][S.loads];
  auto loadWeights = [&](int round) {
    FOR_LANES(g, S.groups) FOR_LANES(i, S.loads) {
      weights[g][i] =
          inside(round, i) ? loadStreaming<4>(columns[g] + round + i * kChunk) : splat<4>(0u);
    }
  };

  if constexpr (S.constant) {
    loadWeights(0);
    if (blockIdx.x < S.eagerBlocks) {
      // One lane asks for each line of 128 bytes.
      FOR_LANES(g, S.groups) FOR_LANES(i, divideUp(S.loads, 8)) {
        const int load = 8 * i + lane % 4 * 2, offset = kRound + load * kChunk - lane % 4 * kUnit;
        if (load < S.loads && firstK + offset < depth)
          prefetchLine(columns[g] + offset);
      }
    }
    awaitPreviousKernel();
  } else {
    awaitPreviousKernel();
    loadWeights(0);
  }

  const int row = threadIdx.x / kRunsInRow, run = threadIdx.x % kRunsInRow * Form.width;
  const bool finishes = row < m && firstColumn + run < shape.n;
  typename Epilogue::Fetched fetched;
  if (finishes)
    fetched = epilogue.fetch(batch, row, firstColumn + run);
  if constexpr (requires { a.compute(m); })
    a.compute(m);

  Sums sums[S.groups];
#pragma unroll 1
  for (int round = 0;;) {
    FOR_LANES(i, S.loads) {
      typename Sums::Inputs inputs = {};
      if (inside(round, i))
        Sums::loadInputs(inputs, a.start(batch) + round + firstK + i * kChunk, a.rowStride, m);
      FOR_LANES(g, S.groups) sums[g].add(inputs, weights[g][i]);
    }
    round += kRound;
    if (round >= depth)
      break;
    loadWeights(round);
  }

  FOR_LANES(g, S.groups) {
    sums[g].write([&](int r, int column) -> Acc & { return partials[warp][r][8 * g + column]; });
  }
  __syncthreads();
  if (!finishes)
    return;
  auto total = [&](int column) {
    return addUp<Form.width, S.warps>([&](int part) { return &partials[part][row][column]; });
  };
  if constexpr (Form.paired)
    epilogue.finish(batch, row, firstColumn + run, fetched, total(run), total(run + 8));
  else
    epilogue.finish(batch, row, firstColumn + run, fetched, total(run));
}
