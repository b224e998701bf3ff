// The matrix product for bf16 and f16 on sm_90a. A block is a pipeline of three roles:
//
//   loader --(ring of operand tiles)--> multipliers --(one tile of sums)--> finishers
//
// One thread loads with TMA. A warpgroup for each 64 rows multiplies with wgmma, leaves its sums in
// shared memory and starts on the next tile. Other warps run the epilogue meanwhile, so it costs
// the tensor cores no time and the accumulators no registers. The multipliers help them with the
// block's last tile, which has nothing to hide behind.

#pragma once

#include "GemmEpilogue.cuh"
#include "Hopper.cuh"

/// At most one of `clusterM`, `clusterN` and `splits` exceeds 1, and it is the cluster's size.
struct HopperSchedule {
  int rows, columns; ///< Of a tile: 64 or 128, and a multiple of 16
  int stages;
  int clusterM = 1;        ///< Blocks, one below the other, that each load a part of B for all
  int clusterN = 1;        ///< Blocks, side by side, that each load a part of A for all
  int splits = 1;          ///< Blocks that each take a part of k, then add up a part of the rows
  int finishers = 3;       ///< Warps
  bool persistent = false; ///< Otherwise the grid has a block for every tile and split
  bool roundSums = false;  ///< Sums wait for the epilogue in the operands' type, not in f32
  int prefetchSteps = 0;   ///< Steps beyond the ring whose weights go to L2 ahead of the wait
};

/// The length along k of one step of the main loop.
constexpr int kStepDepth = 64;

/// An operand behind a tensor map, whose axes are k and m or n (swapped if `Transposed`), then the
/// batch's. `inBatch(batch, use)` calls `use` with the batch's coordinates.
template <bool Transposed, bool Constant, class InBatch>
struct TmaOperand {
  static constexpr bool kTransposed = Transposed, kConstant = Constant;
  const TensorMap &map;
  InBatch inBatch;

  /// A transposed tile is cut into panels whose rows each span one swizzle.
  template <int Extent>
  static constexpr int kRowBytes = 2 * (Transposed ? lesser(Extent & -Extent, 64) : kStepDepth);

  /// Calls `copy(offset, coordinates...)` for each box in one of a tile's `Parts` parts.
  template <int Extent, int Parts>
  INLINE void forBoxes(int batch, int first, int k, int part, auto copy) const {
    constexpr int kBytes = kRowBytes<Extent>;
    inBatch(batch, [&](auto... outer) {
      if constexpr (Transposed) {
        const int row = part * (kStepDepth / Parts);
        FOR_LANES(panel, 2 * Extent / kBytes) {
          copy((panel * kStepDepth + row) * kBytes, first + panel * kBytes / 2, k + row, outer...);
        }
      } else {
        const int row = part * (Extent / Parts);
        copy(row * kBytes, k, first + row, outer...);
      }
    });
  }

  /// Loads this block's part of a tile for the `Parts` blocks that share it.
  template <int Extent, int Parts>
  INLINE void load(u32 to, Barrier full, int batch, int first, int k) const {
    forBoxes<Extent, Parts>(batch, first, k, blockIdx.x % Parts, [&](u32 offset, auto... at) {
      if constexpr (Parts == 1)
        tmaLoad(to + offset, map, full, at...);
      else
        tmaMulticast(to + offset, map, full, (1 << Parts) - 1, at...);
    });
  }

  template <int Extent, int Parts>
  INLINE void prefetch(int batch, int first, int k) const {
    forBoxes<Extent, Parts>(batch, first, k, blockIdx.x % Parts,
                            [&](u32, auto... at) { tmaPrefetch(map, at...); });
  }

  /// The descriptor of the `slice`th 16 of k.
  template <int Extent>
  static INLINE u64 describe(u32 tile, int slice) {
    constexpr int kBytes = kRowBytes<Extent>;
    return advanceDescriptor(matrixDescriptor<kBytes>(tile, Transposed ? kStepDepth * kBytes : 16),
                             slice * (Transposed ? 16 * kBytes : 32));
  }
};

template <bool Transposed, bool Constant, class InBatch>
INLINE auto tmaOperand(const TensorMap &map, InBatch inBatch) {
  return TmaOperand<Transposed, Constant, InBatch>{map, inBatch};
}

/// The launch has `SharedBytes` of dynamic shared memory.
template <class Half, HopperSchedule S, EpilogueForm Form, int SharedBytes>
class HopperGemm {
  static constexpr int kCluster = S.clusterM * S.clusterN * S.splits;
  static constexpr int kSharers = S.clusterM * S.clusterN;
  static constexpr int kMultiplierWarps = S.rows / 16, kFinisherWarps = S.finishers;
  static_assert(S.splits == 1 || (kSharers == 1 && !S.persistent && !S.roundSums));

  static constexpr u32 kBytesA = S.rows * kStepDepth * 2;
  static constexpr u32 kStageBytes = kBytesA + S.columns * kStepDepth * 2;
  static constexpr u32 kRingBytes = S.stages * kStageBytes;
  /// The padding spreads a column of sums over the banks.
  static constexpr u32 kSumBytes = S.roundSums ? 2 : 4, kPitch = (S.columns + 8) * kSumBytes;
  /// With one tile to a block and nothing arriving from others, the sums overwrite the ring.
  static constexpr bool kSumsInRing = !S.persistent && S.splits == 1;
  static constexpr u32 kSumsAt = kSumsInRing ? 0 : kRingBytes;
  static constexpr u32 kSumsEnd = kSumsAt + S.rows * kPitch;
  static constexpr u32 kBarriersAt = kSumsEnd > kRingBytes ? kSumsEnd : kRingBytes;
  static_assert(1024 + kBarriersAt + 8 * (2 * S.stages + 2) <= SharedBytes);
  static constexpr int kOwnRows = S.rows / S.splits;

  using Sums = f32[S.columns / 2];

  const bool batched;
  const int m, n;
  const u32 tilesDown, tilesAcross, tiles; // Counted in whole clusters
  const int firstStep, endStep;
  const u32 ring = alignedSharedMemory(), sums = ring + kSumsAt;
  const Barrier full{ring + kBarriersAt}, empty = full[S.stages];
  const Barrier sumsFull = empty[S.stages], sumsEmpty = sumsFull[1];
  const int warp = warpUniform(threadIdx.x / 32);
  const u32 lane = threadIdx.x % 32;

  static INLINE u32 firstTile() { return blockIdx.x / kCluster; }
  INLINE u32 nextTile(u32 tile) const { return S.persistent ? tile + gridDim.x / kCluster : tiles; }

  INLINE TilePlace<int> place(u32 tile) const {
    const TilePosition at = tileInBands<16 / S.clusterM>(tile, tilesDown, tilesAcross);
    const int row = (at.row * S.clusterM + blockIdx.x % S.clusterM) * S.rows;
    const int column = (at.column * S.clusterN + blockIdx.x % S.clusterN) * S.columns;
    return {batched ? int(at.batch) : 0, row, column, lesser(m - row, S.rows),
            lesser(n - column, S.columns)};
  }

  INLINE void initBarriers() const {
    FOR_LANES(stage, S.stages) {
      full[stage].init(1);
      empty[stage].init(kMultiplierWarps * kSharers);
    }
    sumsFull.init(S.splits > 1 ? 1 : 32 * kMultiplierWarps);
    sumsEmpty.init(32 * kFinisherWarps);
    if constexpr (S.splits > 1)
      sumsFull.arriveExpecting(S.rows * S.columns * kSumBytes);
    fenceBarrierInit();
  }

  template <class A, class B>
  INLINE void loadTiles(const A &a, const B &b) const {
    TilePlace<int> at = place(firstTile());
    auto loadStep = [&](u32 stage, int step, bool weights, bool others) {
      const u32 to = ring + stage * kStageBytes;
      const int k = step * kStepDepth;
      if (A::kConstant ? weights : others)
        a.template load<S.rows, S.clusterN>(to, full[stage], at.batch, at.m, k);
      if (B::kConstant ? weights : others)
        b.template load<S.columns, S.clusterM>(to + kBytesA, full[stage], at.batch, at.n, k);
    };

    // Weights fill the ring while the previous kernel still runs.
    const int early = lesser(endStep - firstStep, S.stages);
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage) {
      full[stage].arriveExpecting(kStageBytes);
      loadStep(stage, firstStep + stage, true, false);
    }
    if (B::kConstant && S.prefetchSteps > 0 && at.m == 0) {
      const int end = lesser(endStep, firstStep + early + S.prefetchSteps);
#pragma unroll 1
      for (int step = firstStep + early; step < end; ++step)
        b.template prefetch<S.columns, S.clusterM>(at.batch, at.n, step * kStepDepth);
    }
    awaitPreviousKernel();
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage)
      loadStep(stage, firstStep + stage, false, true);

    Ring<S.stages> slot;
    slot.advance(early);
    int step = firstStep + early;
    for (u32 tile = firstTile(); tile < tiles; tile = nextTile(tile), step = firstStep) {
      at = place(tile);
#pragma unroll 1
      for (; step < endStep; ++step, slot.advance()) {
        empty[slot.stage].wait(slot.parity ^ 1);
        full[slot.stage].arriveExpecting(kStageBytes);
        loadStep(slot.stage, step, true, true);
      }
    }

    // The block must outlive the last arrivals that its neighbours send it.
    if constexpr (kSharers > 1) {
#pragma unroll 1
      for (int i = 0; i < S.stages; ++i, slot.advance())
        empty[slot.stage].wait(slot.parity ^ 1);
    }
  }

  /// Tells each loader that writes to this stage that this warp has read it.
  INLINE void release(u32 stage) const {
    if (lane >= kSharers)
      return;
    if constexpr (kSharers == 1)
      empty[stage].arrive();
    else
      empty[stage].arriveInBlock(lane);
  }

  template <class A, class B>
  INLINE void multiplyTile(Sums &d, Ring<S.stages> &slot) const {
    u32 previous = 0;
#pragma unroll 1
    for (int step = firstStep; step < endStep; ++step, slot.advance()) {
      const u32 stage = ring + slot.stage * kStageBytes;
      const u32 ownRows = stage + warp / 4 * 64 * kStepDepth * 2;
      full[slot.stage].wait(slot.parity);
      wgmmaFence();
      FOR_LANES(slice, kStepDepth / 16) {
        wgmma<Half, A::kTransposed, B::kTransposed>(
            d, A::template describe<S.rows>(ownRows, slice),
            B::template describe<S.columns>(stage + kBytesA, slice), slice > 0 || step > firstStep);
      }
      wgmmaCommit();
      wgmmaWait<1>();
      if (step > firstStep)
        release(previous);
      previous = slot.stage;
    }
    wgmmaWait<0>();
    pinRegisters(d);
    release(previous);
  }

  INLINE void storeSums(const Sums &d) const {
    if constexpr (S.roundSums) {
      const u32 to = sums + (16 * warp + lane % 16) * kPitch + lane / 16 * 16;
      FOR_LANES(j, S.columns / 16) {
        const f32 *v = d + 8 * j;
        storeMatrices(to + 32 * j, pack<Half>(v[0], v[1]), pack<Half>(v[2], v[3]),
                      pack<Half>(v[4], v[5]), pack<Half>(v[6], v[7]));
      }
    } else {
      f32 *to = sharedPointer<f32>(sums + (16 * warp + lane / 4) * kPitch + lane % 4 * 8);
      FOR_LANES(j, S.columns / 8) FOR_LANES(h, 2) {
        store(to + 2 * h * kPitch + 8 * j, Vec<f32, 2>{d[4 * j + 2 * h], d[4 * j + 2 * h + 1]});
      }
    }
    sumsFull.arrive();
  }

  /// Sends each row of partial sums to the block that owns it, which has a slab for every sender.
  INLINE void sendSums(const Sums &d) const {
    FOR_LANES(h, 2) {
      const u32 row = 16 * warp + 8 * h + lane / 4, owner = row / kOwnRows;
      const u32 slabRow = blockIdx.x % S.splits * kOwnRows + row % kOwnRows;
      const u32 to = inBlock(sums + slabRow * kPitch + lane % 4 * 8, owner);
      const u32 barrier = inBlock(sumsFull.address, owner);
      FOR_LANES(j, S.columns / 8) {
        sendPair(to + 32 * j, barrier, d[4 * j + 2 * h], d[4 * j + 2 * h + 1]);
      }
    }
  }

  INLINE auto readSums(int row, int column) const {
    const u32 at = sums + row * kPitch + column * kSumBytes;
    if constexpr (S.roundSums) {
      return load<Form.width>(sharedPointer<Half>(at));
    } else {
      auto total = load<Form.width>(sharedPointer<f32>(at));
      FOR_LANES(other, S.splits - 1) {
        const auto part =
            load<Form.width>(sharedPointer<f32>(at + (other + 1) * kOwnRows * kPitch));
        FOR_LANES(i, Form.width) total[i] += part[i];
      }
      return total;
    }
  }

  /// A position in the block's list of tiles, with the parity of its phase of `sumsFull`.
  struct Turn {
    u32 tile, parity;
  };

  /// Returns the last turn.
  template <class A, class B>
  INLINE Turn multiplyTiles() const {
    Ring<S.stages> slot;
    Sums d;
    for (Turn turn{firstTile(), 0};; turn = {nextTile(turn.tile), turn.parity ^ 1}) {
      multiplyTile<A, B>(d, slot);
      if constexpr (S.persistent)
        sumsEmpty.wait(turn.parity ^ 1);
      else if constexpr (kSumsInRing)
        syncNamed(1, 32 * kMultiplierWarps);
      if constexpr (S.splits > 1)
        sendSums(d);
      else
        storeSums(d);
      if (nextTile(turn.tile) >= tiles)
        return turn;
    }
  }

  INLINE void finishTiles(const auto &epilogue, Turn turn) const {
    constexpr int kWarps = kFinisherWarps + kMultiplierWarps;
    const int rank = (warp + kFinisherWarps) % kWarps; // Finishers first: they fetch early
    awaitPreviousKernel();
    for (;; turn = {nextTile(turn.tile), turn.parity ^ 1}) {
      const bool last = nextTile(turn.tile) >= tiles;
      TilePlace<int> at = place(turn.tile);
      const int skipped = blockIdx.x % S.splits * kOwnRows;
      at.m += skipped;
      at.rows = lesser(at.rows - skipped, kOwnRows);
      auto awaitSums = [&] { sumsFull.wait(turn.parity); };
      finishTile<f32, kOwnRows, S.columns, Form>(
          epilogue, at, rank, last ? kWarps : kFinisherWarps, awaitSums,
          [&](int row, int column) { return readSums(row, column); });
      // A thread with nothing to finish must neither run a phase ahead, nor let the block end while
      // sums are on their way to it.
      awaitSums();
      if (last)
        return;
      sumsEmpty.arrive();
    }
  }

  static INLINE int splitStart(i64 k, u32 split) {
    return divideUp(u32(k), kStepDepth) * split / S.splits;
  }

public:
  /// Every block has a tile, and every split at least one step.
  INLINE explicit HopperGemm(GemmShape shape)
      : batched(shape.batches > 1), m(shape.m), n(shape.n),
        tilesDown(divideUp<u32>(m, S.rows * S.clusterM)),
        tilesAcross(divideUp<u32>(n, S.columns * S.clusterN)),
        tiles(shape.batches * tilesDown * tilesAcross),
        firstStep(splitStart(shape.k, blockIdx.x % S.splits)),
        endStep(splitStart(shape.k, blockIdx.x % S.splits + 1)) {}

  template <class A, class B>
  INLINE void run(const A &a, const B &b, const auto &epilogue) const {
    constexpr int kLoaderWarp = kMultiplierWarps + kFinisherWarps;
    if (warp == kLoaderWarp && electOne()) {
      prefetchTensorMap(a.map);
      prefetchTensorMap(b.map);
      initBarriers();
    }
    __syncthreads();
    if constexpr (kCluster > 1) {
      arriveCluster();
      waitCluster();
    }
    releaseNextKernel();

    if (warp != kLoaderWarp)
      finishTiles(epilogue, warp < kMultiplierWarps ? multiplyTiles<A, B>() : Turn{firstTile(), 0});
    else if (electOne())
      loadTiles(a, b);
  }
};
