// The matrix product on sm_90a's tensor cores, where f32 counts as TensorFloat-32. A block is a
// pipeline of three roles:
//
//   loader --(ring of operand tiles)--> multipliers --(one tile of sums)--> finishers
//
// One thread loads with TMA. A warpgroup for each 64 rows multiplies with wgmma, leaves its sums in
// shared memory and starts on the next tile. Other warps run the epilogue meanwhile, so it costs
// the tensor cores no time and the accumulators no registers. The multipliers help them with the
// block's last tile, which has nothing to hide behind.

#pragma once

#include "GemmEpilogue.cuh"
#include "HopperGemmOperands.cuh"

/// At most one of `clusterM`, `clusterN` and `splits` exceeds 1, and it is the cluster's size.
struct HopperSchedule {
  int rows, columns; ///< Of a tile: multiples of 64 and of 16
  /// Fewer than `rows` if m is. The others are multiplied from whatever follows, and dropped.
  int loadedRows;
  int layers;        ///< In one step. Narrow tiles take several, to pay less often for a barrier.
  int stages;        ///< Steps that the ring holds
  int clusterM = 1;  ///< Blocks, one below the other, that each load a part of B for all
  int clusterN = 1;  ///< Blocks, side by side, that each load a part of A for all
  int splits = 1;    ///< Blocks that each take a part of k, then add up a part of the rows
  int finishers = 3; ///< Warps
  bool persistent = false; ///< Otherwise the grid has a block for every tile and split
  bool roundSums = false;  ///< Sums wait for the epilogue in the operands' type, not in f32
  bool backwards = false;  ///< Start with the last rows
};

template <class T, HopperSchedule S, EpilogueForm Form, int SharedBytes, class Shape>
class HopperGemm {
  static constexpr int kCluster = S.clusterM * S.clusterN * S.splits;
  static constexpr int kSharers = S.clusterM * S.clusterN;
  static constexpr int kMultiplierWarps = S.rows / 16, kFinisherWarps = S.finishers;
  static_assert(S.splits == 1 || (kSharers == 1 && !S.persistent && !S.roundSums));

  static constexpr int kLayerDepth = kLayerRowBytes / sizeof(T),
                       kStepDepth = S.layers * kLayerDepth;
  static constexpr int kOwnRows = S.rows / S.splits;
  static_assert(kOwnRows % 16 == 0);

  static constexpr u32 kBytesA = S.loadedRows * kLayerRowBytes;
  static constexpr u32 kLayerBytes = kBytesA + S.columns * kLayerRowBytes;
  static constexpr u32 kStageBytes = S.layers * kLayerBytes;
  /// The padding spreads a column of sums over the banks.
  static constexpr u32 kSumBytes = S.roundSums ? 2 : 4, kPitch = (S.columns + 8) * kSumBytes;
  static constexpr u32 kAllSumBytes = S.rows * kPitch;
  static constexpr u32 kOverrun = (S.rows - S.loadedRows) * kLayerRowBytes;
  /// In a block with one tile, the multipliers write over the ring when they are done with it.
  static constexpr u32 kRingBytes = greater(S.stages * kStageBytes + kOverrun, kAllSumBytes);
  static constexpr u32 kSumsAt = S.persistent || S.splits > 1 ? kRingBytes : 0;
  static constexpr u32 kBarriersAt = greater(kRingBytes, kSumsAt + kAllSumBytes);
  static_assert(1024 + kBarriersAt + 8 * (2 * S.stages + 2) <= SharedBytes);

  using Sums = f32[S.columns / 2];

  const Tiles<Shape, TileSize{S.rows, S.columns, S.clusterM, S.clusterN, S.backwards}, int> tiles;
  const int m;
  const int firstStep, endStep;
  const u32 ring = alignedSharedMemory(), sums = ring + kSumsAt;
  const Barrier full{ring + kBarriersAt}, empty = full[S.stages];
  const Barrier sumsFull = empty[S.stages], sumsEmpty = sumsFull[1];
  const int warp = warpUniform(threadIdx.x / 32);
  const u32 lane = threadIdx.x % 32;

  static INLINE u32 firstTile() { return blockIdx.x / kCluster; }
  INLINE u32 nextTile(u32 tile) const {
    return S.persistent ? tile + gridDim.x / kCluster : tiles.count;
  }

  /// TMA is several times slower outside a tensor than inside, so a tile that hangs over the edge
  /// is computed this much earlier, where it overlaps its neighbour. Multiples of 8 stay aligned.
  static INLINE int overlap(int first, int inside, int extent) {
    return lesser(first, extent - inside) & ~7;
  }
  static INLINE int rowOverlap(TilePlace<int> at) {
    return S.splits > 1 ? 0 : overlap(at.m, at.rows, S.rows);
  }
  static INLINE int columnOverlap(TilePlace<int> at) {
    return overlap(at.n, at.columns, S.columns);
  }

  INLINE void initBarriers() const {
    FOR_LANES(stage, S.stages) {
      full[stage].init(1);
      empty[stage].init(kMultiplierWarps * kSharers);
    }
    sumsFull.init(32 * kOwnRows / 16 + (S.splits > 1));
    sumsEmpty.init(32 * kFinisherWarps);
    if constexpr (S.splits > 1)
      sumsFull.arriveExpecting((S.rows - kOwnRows) * kPitch);
    fenceBarrierInit();
  }

  template <class A, class B>
  INLINE void loadTiles(const A &a, const B &b) const {
    TilePlace<int> at = tiles.place(firstTile());
    auto loadStep = [&](u32 stage, int step, bool weights, bool others) {
      FOR_LANES(layer, S.layers) {
        const u32 to = ring + stage * kStageBytes + layer * kLayerBytes;
        const int k = step * kStepDepth + layer * kLayerDepth;
        const int row = at.vacant ? m : at.m - rowOverlap(at); // Past the end, A reads as zero
        const int column = at.n - columnOverlap(at);
        if (A::kConstant ? weights : others)
          a.template load<S.loadedRows, S.clusterN>(to, full[stage], at.batch, row, k);
        if (B::kConstant ? weights : others)
          b.template load<S.columns, S.clusterM>(to + kBytesA, full[stage], at.matrixB, column, k);
      }
    };

    // Weights fill the ring while the previous kernel still runs.
    const int early = lesser(endStep - firstStep, S.stages);
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage) {
      full[stage].arriveExpecting(kStageBytes);
      loadStep(stage, firstStep + stage, true, false);
    }
    awaitPreviousKernel();
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage)
      loadStep(stage, firstStep + stage, false, true);

    Ring<S.stages> slot;
    slot.advance(early);
    int step = firstStep + early;
    for (u32 tile = firstTile(); tile < tiles.count; tile = nextTile(tile), step = firstStep) {
      at = tiles.place(tile);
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
      const u64 tileA = A::template describe<S.rows>(stage, warp / 4 * 64);
      const u64 tileB = B::template describe<S.columns>(stage + kBytesA, 0);
      full[slot.stage].wait(slot.parity);
      wgmmaFence();
      FOR_LANES(layer, S.layers) FOR_LANES(slice, kLayerRowBytes / kSliceRowBytes) {
        const u32 offset = layer * kLayerBytes;
        wgmma<T, A::kTransposed, B::kTransposed>(
            d, advanceDescriptor(tileA, offset + A::template sliceOffset<S.rows>(slice)),
            advanceDescriptor(tileB, offset + B::template sliceOffset<S.columns>(slice)),
            layer > 0 || slice > 0 || step > firstStep);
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

  /// Stores the warp's 16 rows.
  INLINE void storeSums(const Sums &d, u32 rows) const {
    if constexpr (S.roundSums) {
      const u32 to = rows + lane % 16 * kPitch + lane / 16 * 16;
      FOR_LANES(j, S.columns / 16) {
        const f32 *v = d + 8 * j;
        storeMatrices(to + 32 * j, pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]),
                      pack<T>(v[6], v[7]));
      }
    } else {
      const u32 to = rows + lane / 4 * kPitch + lane % 4 * 8;
      FOR_LANES(j, S.columns / 8) FOR_LANES(h, 2) {
        store(sharedPointer<f32>(to + 8 * h * kPitch + 32 * j),
              Vec<f32, 2>{d[4 * j + 2 * h], d[4 * j + 2 * h + 1]});
      }
    }
  }

  /// Hands the warp's rows to the block that finishes them, which has a slab for every split.
  INLINE void deliverSums(const Sums &d) const {
    const u32 split = blockIdx.x % S.splits, owner = 16 * u32(warp) / kOwnRows;
    const u32 to = sums + (split * kOwnRows + 16 * u32(warp) % kOwnRows) * kPitch;
    const u32 outbox = ring + 16 * warp * kPitch;
    const bool own = S.splits == 1 || owner == split;
    storeSums(d, own ? to : outbox);
    if (own)
      return sumsFull.arrive();
    fenceAsyncProxy();
    __syncwarp();
    if (electOne())
      bulkSend(owner, to, outbox, 16 * kPitch, sumsFull);
  }

  INLINE auto readSums(int row, int column) const {
    const u32 at = sums + row * kPitch + column * kSumBytes;
    if constexpr (S.roundSums)
      return load<Form.width>(sharedPointer<T>(at));
    else
      return addUp<Form.width, S.splits>(
          [&](int split) { return sharedPointer<f32>(at + split * kOwnRows * kPitch); });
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
      else
        syncNamed(1, 32 * kMultiplierWarps);
      deliverSums(d);
      if (nextTile(turn.tile) >= tiles.count)
        return turn;
    }
  }

  INLINE void finishTiles(const auto &epilogue, Turn turn) const {
    constexpr int kWarps = kFinisherWarps + kMultiplierWarps;
    const int rank = (warp + kFinisherWarps) % kWarps; // Finishers first: they fetch early
    awaitPreviousKernel();
    for (;; turn = {nextTile(turn.tile), turn.parity ^ 1}) {
      const bool last = nextTile(turn.tile) >= tiles.count;
      TilePlace<int> at = tiles.place(turn.tile);
      const int top = rowOverlap(at), left = columnOverlap(at);
      const int skipped = blockIdx.x % S.splits * kOwnRows;
      at.m += skipped;
      at.rows = lesser(at.rows - skipped, kOwnRows);
      auto awaitSums = [&] { sumsFull.wait(turn.parity); };
      finishTile<f32, kOwnRows, S.columns, Form>(
          epilogue, at, rank, last ? kWarps : kFinisherWarps, awaitSums,
          [&](int row, int column) { return readSums(top + row, left + column); });
      awaitSums(); // Even a thread with nothing to finish must not run a phase ahead
      if (last)
        break;
      sumsEmpty.arrive();
    }
    // Only its receiver knows when an outbox has been read.
    if constexpr (S.splits > 1) {
      arriveCluster();
      waitCluster();
    }
  }

  static INLINE int splitStart(i64 k, u32 split) {
    return divideUp(u32(k), kStepDepth) * split / S.splits;
  }

public:
  /// Every split has at least one step.
  INLINE explicit HopperGemm(Shape shape)
      : tiles(shape), m(shape.m), firstStep(splitStart(shape.k, blockIdx.x % S.splits)),
        endStep(splitStart(shape.k, blockIdx.x % S.splits + 1)) {}

  template <class A, class B>
  INLINE void run(const A &a, const B &b, const auto &epilogue) const {
    constexpr int kLoaderWarp = kMultiplierWarps + kFinisherWarps;
    if (firstTile() >= tiles.count)
      return;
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

/// The launch has `SharedBytes` of dynamic shared memory.
template <class T, HopperSchedule S, EpilogueForm Form, int SharedBytes, class Shape>
INLINE void hopperGemm(Shape shape, const auto &a, const auto &b, const auto &epilogue) {
  HopperGemm<T, S, Form, SharedBytes, Shape>(shape).run(a, b, epilogue);
}
