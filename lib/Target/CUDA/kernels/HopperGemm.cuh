// The matrix product on sm_90a's tensor cores, where f32 counts as TensorFloat-32. A block is a
// pipeline of three roles:
//
//   loader --(ring of operand tiles)--> multipliers --(one tile of sums)--> finishers
//
// One thread loads with TMA. A warpgroup for each 64 rows multiplies with wgmma, leaves its sums in
// shared memory and starts on the next tile. Other warps run the epilogue meanwhile, so it costs
// the tensor cores no time and the accumulators no registers. The multipliers help them with the
// block's last tile, which has nothing to hide behind.
//
// In that cooperative schedule, the tensor cores rest while the sums are stored. In the ping-pong
// schedule, two warpgroups each take whole tiles in turn, and one stores and helps to finish its
// tile while the other multiplies the next.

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
  bool pingPong = false;   ///< Only if persistent
};

template <class T, HopperSchedule S, EpilogueForm Form, int SharedBytes, class Shape>
class HopperGemm {
  static constexpr int kCluster = S.clusterM * S.clusterN * S.splits;
  static constexpr int kSharers = S.clusterM * S.clusterN;
  /// A team multiplies a tile. Each of its warpgroups has slabs of 64 rows.
  static constexpr int kTeams = S.pingPong ? 2 : 1, kSlabs = S.pingPong ? S.rows / 64 : 1;
  static constexpr int kTeamWarps = S.rows / kSlabs / 16;
  static constexpr int kMultiplierWarps = kTeams * kTeamWarps, kFinisherWarps = S.finishers;
  static_assert(S.persistent || !S.pingPong);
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
  static_assert(1024 + kBarriersAt + 8 * (2 * S.stages + 3 * kTeams) <= SharedBytes);

  using SlabSums = f32[S.columns / 2];
  using Sums = SlabSums[kSlabs];

  /// Marks one event in the life of each tile. A turn is a position in the block's list of tiles.
  /// Each team has a barrier of its own, so that none can run two phases ahead of another.
  struct Event {
    Barrier first;

    INLINE Barrier of(u32 turn) const { return first[turn % kTeams]; }
    INLINE void await(u32 turn) const { of(turn).wait(turn / kTeams % 2); }
    INLINE void awaitBefore(u32 turn) const { await(turn + 2 * kTeams - 1); }
  };

  const Tiles<Shape, TileSize{S.rows, S.columns, S.clusterM, S.clusterN, S.backwards}, int> tiles;
  const int m;
  const int firstStep, endStep;
  const u32 ring = alignedSharedMemory(), sums = ring + kSumsAt;
  const Barrier full{ring + kBarriersAt}, empty = full[S.stages];
  const Event sumsFull{empty[S.stages]}, sumsEmpty{sumsFull.first[kTeams]};
  const Event productsIssued{sumsEmpty.first[kTeams]};
  const int warp = warpUniform(threadIdx.x / 32);
  const u32 lane = threadIdx.x % 32;

  static INLINE u32 tileOf(u32 turn) {
    return blockIdx.x / kCluster + (S.persistent ? turn * (gridDim.x / kCluster) : 0);
  }
  INLINE bool exists(u32 turn) const {
    return (S.persistent || turn == 0) && tileOf(turn) < tiles.count;
  }
  INLINE int warpInTeam() const { return S.pingPong ? warp % kTeamWarps : warp; }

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
      empty[stage].init(kTeamWarps * kSharers);
    }
    FOR_LANES(team, kTeams) {
      sumsFull.of(team).init(32 * kTeamWarps / S.splits + (S.splits > 1));
      sumsEmpty.of(team).init(32 * (kFinisherWarps + (S.pingPong ? kTeamWarps : 0)));
      if constexpr (S.pingPong)
        productsIssued.of(team).init(kTeamWarps);
    }
    if constexpr (S.splits > 1)
      sumsFull.first.arriveExpecting((S.rows - kOwnRows) * kPitch);
    fenceBarrierInit();
  }

  template <class A, class B>
  INLINE void loadTiles(const A &a, const B &b) const {
    TilePlace<int> at = tiles.place(tileOf(0));
    auto loadStep = [&](u32 stage, int step, bool weights, bool others) {
      FOR_LANES(layer, S.layers) {
        const u32 to = ring + stage * kStageBytes + layer * kLayerBytes;
        const int k = step * kStepDepth + layer * kLayerDepth;
        const int row = at.vacant ? m : at.m - rowOverlap(at); // Past the end, A reads as zero
        const int column = at.n - columnOverlap(at);
        if (A::kConstant ? weights : others)
          a.template load<S.loadedRows, S.clusterN>(to, full[stage], a.matrixFor(at), row, k);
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
    for (u32 turn = 0; exists(turn); ++turn, step = firstStep) {
      at = tiles.place(tileOf(turn));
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
  INLINE void multiplyTile(Sums &d, Ring<S.stages> &slot, u32 turn) const {
    if constexpr (S.pingPong)
      productsIssued.awaitBefore(turn);
    u32 previous = 0;
#pragma unroll 1
    for (int step = firstStep; step < endStep; ++step, slot.advance()) {
      const u32 stage = ring + slot.stage * kStageBytes;
      const u64 tileB = B::template describe<S.columns>(stage + kBytesA, 0);
      u64 tileA[kSlabs];
      FOR_LANES(slab, kSlabs) {
        tileA[slab] = A::template describe<S.rows>(stage, (warpInTeam() / 4 + slab) * 64);
      }
      full[slot.stage].wait(slot.parity);
      wgmmaFence();
      FOR_LANES(layer, S.layers) FOR_LANES(slice, kLayerRowBytes / kSliceRowBytes) {
        const u32 offset = layer * kLayerBytes;
        FOR_LANES(slab, kSlabs) {
          wgmma<T, A::kTransposed, B::kTransposed>(
              d[slab],
              advanceDescriptor(tileA[slab], offset + A::template sliceOffset<S.rows>(slice)),
              advanceDescriptor(tileB, offset + B::template sliceOffset<S.columns>(slice)),
              layer > 0 || slice > 0 || step > firstStep);
        }
      }
      wgmmaCommit();
      wgmmaWait<1>();
      if (step > firstStep)
        release(previous);
      previous = slot.stage;
    }
    if constexpr (S.pingPong) {
      if (lane == 0)
        productsIssued.of(turn).arrive();
      slot.advance(endStep - firstStep); // The other team's
    }
    wgmmaWait<0>();
    FOR_LANES(slab, kSlabs) pinRegisters(d[slab]);
    release(previous);
  }

  /// Stores the warp's 16 rows.
  INLINE void storeSums(const SlabSums &d, u32 rows) const {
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
  INLINE void deliverSums(const Sums &d, u32 turn) const {
    const u32 row = 16 * warpInTeam(), split = blockIdx.x % S.splits, owner = row / kOwnRows;
    const u32 to = sums + (split * kOwnRows + row % kOwnRows) * kPitch;
    const u32 outbox = ring + row * kPitch;
    const bool own = S.splits == 1 || owner == split;
    FOR_LANES(slab, kSlabs) storeSums(d[slab], (own ? to : outbox) + 64 * slab * kPitch);
    if (own)
      return sumsFull.of(turn).arrive();
    fenceAsyncProxy();
    __syncwarp();
    if (electOne())
      bulkSend(owner, to, outbox, 16 * kPitch, sumsFull.first);
  }

  INLINE auto readSums(int row, int column) const {
    const u32 at = sums + row * kPitch + column * kSumBytes;
    if constexpr (S.roundSums)
      return load<Form.width>(sharedPointer<T>(at));
    else
      return addUp<Form.width, S.splits>(
          [&](int split) { return sharedPointer<f32>(at + split * kOwnRows * kPitch); });
  }

  /// Goes on from `turn` to the first tile that the team helps to finish, and returns its turn.
  template <class A, class B>
  INLINE u32 multiplyTiles(Ring<S.stages> &slot, u32 turn) const {
    Sums d;
    // The first wgmma ignores them, but they would count as live throughout the last epilogue.
    if constexpr (S.pingPong)
      FOR_LANES(slab, kSlabs) FOR_LANES(i, S.columns / 2) d[slab][i] = 0;
    for (;; ++turn) {
      multiplyTile<A, B>(d, slot, turn);
      if constexpr (S.persistent)
        sumsEmpty.awaitBefore(turn);
      else
        syncNamed(1, 32 * kMultiplierWarps);
      deliverSums(d, turn);
      if (S.pingPong || !exists(turn + 1))
        return turn;
    }
  }

  /// Runs this warp's share of one tile's epilogue.
  INLINE void finish(const auto &epilogue, u32 turn) const {
    const bool last = !exists(turn + 1);
    // Finishers come first, since they fetch early.
    const int rank =
        warp < kMultiplierWarps ? kFinisherWarps + warpInTeam() : warp - kMultiplierWarps;
    TilePlace<int> at = tiles.place(tileOf(turn));
    const int top = rowOverlap(at), left = columnOverlap(at);
    const int skipped = blockIdx.x % S.splits * kOwnRows;
    at.m += skipped;
    at.rows = lesser(at.rows - skipped, kOwnRows);
    auto awaitSums = [&] { sumsFull.await(turn); };
    finishTile<f32, kOwnRows, S.columns, Form>(
        epilogue, at, rank, kFinisherWarps + (S.pingPong || last ? kTeamWarps : 0), awaitSums,
        [&](int row, int column) { return readSums(top + row, left + column); });
    awaitSums(); // Even a thread with nothing to finish must not run a phase ahead
    if (!last)
      sumsEmpty.of(turn).arrive();
  }

  /// What multipliers and finishers do. They share one copy of the epilogue's code.
  template <class A, class B>
  INLINE void computeTiles(const auto &epilogue) const {
    const bool multiplies = warp < kMultiplierWarps;
    Ring<S.stages> slot;
    u32 turn = 0;
    if constexpr (S.pingPong) {
      turn = multiplies ? warp / kTeamWarps : 0;
      slot.advance(turn * (endStep - firstStep));
    } else if (multiplies) {
      turn = multiplyTiles<A, B>(slot, 0);
    }
    awaitPreviousKernel();
#pragma unroll 1
    for (; exists(turn); turn += multiplies ? kTeams : 1) {
      if constexpr (S.pingPong)
        if (multiplies)
          multiplyTiles<A, B>(slot, turn);
      finish(epilogue, turn);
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
    if (!exists(0))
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
      computeTiles<A, B>(epilogue);
    else if (electOne())
      loadTiles(a, b);
  }
};

/// The launch has `SharedBytes` of dynamic shared memory.
template <class T, HopperSchedule S, EpilogueForm Form, int SharedBytes, class Shape>
INLINE void hopperGemm(Shape shape, const auto &a, const auto &b, const auto &epilogue) {
  HopperGemm<T, S, Form, SharedBytes, Shape>(shape).run(a, b, epilogue);
}
