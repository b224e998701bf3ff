// Attention for few queries, where latency and the bytes of keys and values are all that count.
//
// The queries of all heads that share a key head form the rows of one `mma.sync` tile. The keys are
// dealt out in chunks to the warps of a cluster. Keys and values go from global memory straight to
// registers, 16 bytes at a time: a dot product does not care how its terms are ordered, so each
// lane takes whichever features are contiguous. Partial results are merged in a fixed order, first
// within each block and then through distributed shared memory.

#pragma once

#include "AttentionMasks.cuh"
#include "AttentionOperands.cuh"
#include "AttentionSoftmax.cuh"
#include "GemmOperands.cuh"
#include "Hopper.cuh"

struct DecodeAttentionConfig {
  int depth, width; ///< Multiples of 8
  bool causal;
  int rows;      ///< Pairs of a query and a head in a tile, 1 to 16
  int chunkKeys; ///< A multiple of 16
  int warps;
  int cluster; ///< 1 before sm_90
  bool nanIfHidden = false, fills = false, statistics = false;
};

template <class T, DecodeAttentionConfig Config, class Mask>
class DecodeAttention {
public:
  INLINE DecodeAttention(AttentionOperands<T> operands, AttentionSizes sizes, f32 scale,
                         const Mask &mask, f32 *statistics)
      : operands(operands), sizes(sizes), scale(scale * kLog2e), mask(mask),
        statistics(statistics) {
    const u32 task = blockIdx.x / kCluster, tiles = (allRows() + kRows - 1) / kRows;
    firstRow = task % tiles * kRows;
    keyHead = task / tiles % sizes.keyHeads;
    batch = task / tiles / sizes.keyHeads;
    end = Config.causal ? min(sizes.keys, queryOf(kRows - 1) + 1) : sizes.keys;
  }

  INLINE void run() const {
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        received().init(1);
        received().arriveExpecting(kCluster * ownedRows() * kRecordBytes);
        fenceBarrierInit();
      }
      arriveCluster();
    }
    // Neighbouring chunks go to different blocks, which evens out a hidden tail.
    const int firstKey = (warp * kCluster + rank) * kKeys;
    prefetchChunk(firstKey);
    if constexpr (kCluster > 1)
      waitCluster();
    // Memory is idle for most of this kernel, so the next ones should be loading their weights.
    releaseNextKernel();
    awaitPreviousKernel();

    attend(firstKey);
    __syncthreads();
    mergeWarps();
    if constexpr (kCluster > 1)
      mergeBlocks();
  }

private:
  static constexpr int kDepth = Config.depth, kWidth = Config.width, kKeys = Config.chunkKeys;
  static constexpr int kRows = Config.rows, kWarps = Config.warps, kCluster = Config.cluster;
  /// A lane holds row lane / 4 of the tile and, if there are two halves, the row 8 below it.
  static constexpr int kHalves = kRows > 8 ? 2 : 1;
  static constexpr int kDepthRuns = (kDepth + 31) / 32, kWidthRuns = (kWidth + 63) / 64;

  /// Eight adjacent features.
  using Octet = Vec<u32, 4>;

  /// Element i of a lane's scores is for this key of the chunk.
  INLINE int keyOf(int i) const { return i / 2 * 8 + lane % 4 * 2 + i % 2; }

  // Rows past the last repeat it, and are not stored.
  INLINE int allRows() const { return sizes.queries * sizes.group(); }
  INLINE u32 clampRow(int row) const { return min(firstRow + min(row, kRows - 1), allRows() - 1); }
  INLINE int queryOf(int row) const { return clampRow(row) / sizes.group(); }
  INLINE int headOf(int row) const {
    return keyHead * sizes.group() + clampRow(row) % sizes.group();
  }

  //===--- One warp's share of the keys ---===//

  /// Zero past `Size`. Being volatile, the loads all start before any is waited for.
  template <int Size>
  INLINE static Octet loadOctet(const T *row, int feature) {
    Octet octet = {};
    if (Size % 64 == 0 || feature < Size)
      asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(octet[0]), "=r"(octet[1]), "=r"(octet[2]), "=r"(octet[3])
                   : "l"(row + feature));
    return octet;
  }

  /// d[h] += a[h] * b, where h is the half of a 16 x 16 A and of a 16 x 8 D.
  INLINE static void multiply(f32 (&d)[kHalves][2], const u32 (&a)[kHalves][2], u32 b0, u32 b1) {
    f32 wholeD[4] = {};
    u32 wholeA[4] = {};
    FOR_LANES(h, kHalves) FOR_LANES(e, 2) wholeD[2 * h + e] = d[h][e], wholeA[2 * e + h] = a[h][e];
    warpMma<T>(wholeD, wholeA, b0, b1);
    FOR_LANES(h, kHalves) FOR_LANES(e, 2) d[h][e] = wholeD[2 * h + e];
  }

  struct Chunk {
    Octet keys[kKeys / 8][kDepthRuns];   ///< Key 8j + lane / 4, features 32r + 8 * (lane % 4)
    Octet values[kKeys / 4][kWidthRuns]; ///< Key keyOf(i), features 64r + 8 * (lane / 4)
  };

  INLINE const T *keyRow(HeadRows<const T> rows, int key) const {
    return rows.row(batch, keyHead, min(key, end - 1));
  }

  /// A hint, which is safe while the previous kernel still writes: L2 is coherent.
  INLINE void prefetchChunk(int first) const {
    for (int key = first + lane; key < min(first + kKeys, end); key += 32) {
      FOR_LANES(i, (kDepth + 63) / 64) prefetchLine(keyRow(operands.key, key) + 64 * i);
      FOR_LANES(i, kWidthRuns) prefetchLine(keyRow(operands.value, key) + 64 * i);
    }
  }

  INLINE Chunk loadChunk(int first) const {
    Chunk chunk;
    FOR_LANES(j, kKeys / 8) FOR_LANES(r, kDepthRuns) {
      chunk.keys[j][r] =
          loadOctet<kDepth>(keyRow(operands.key, first + 8 * j + lane / 4), 32 * r + lane % 4 * 8);
    }
    FOR_LANES(i, kKeys / 4) FOR_LANES(r, kWidthRuns) {
      chunk.values[i][r] =
          loadOctet<kWidth>(keyRow(operands.value, first + keyOf(i)), 64 * r + lane / 4 * 8);
    }
    return chunk;
  }

  INLINE f32 biasAt(int half, int key) const {
    const int row = lane / 4 + 8 * half;
    return toBias(mask(batch, headOf(row), queryOf(row), key));
  }

  INLINE bool inBounds(int half, int key) const {
    return key < end && (!Config.causal || key <= queryOf(lane / 4 + 8 * half));
  }

  struct Biases {
    f32 bias[kHalves][kKeys / 4];

    INLINE bool allAtMost(const f32 (&limit)[kHalves]) const {
      bool all = true;
      FOR_LANES(h, kHalves) FOR_LANES(i, kKeys / 4) all &= bias[h][i] <= limit[h];
      return __all_sync(~0u, all);
    }
  };

  INLINE Biases evaluateMask(int first) const {
    Biases chunk;
    FOR_LANES(h, kHalves) FOR_LANES(i, kKeys / 4) {
      chunk.bias[h][i] = biasAt(h, min(first + keyOf(i), end - 1));
    }
    return chunk;
  }

  struct State {
    Octet queries[kHalves][kDepthRuns];
    RunningSoftmax rows[kHalves];
    /// output[r][j][h][e] is feature 64r + 16 * (lane % 4) + 8e + j.
    f32 output[kWidthRuns][8][kHalves][2] = {};
  };

  INLINE void accumulate(State &state, int first, const Chunk &chunk, const Biases &biases) const {
    f32 scores[kKeys / 8][kHalves][2] = {};
    FOR_LANES(r, kDepthRuns) FOR_LANES(k, 2) FOR_LANES(j, kKeys / 8) {
      u32 a[kHalves][2];
      FOR_LANES(h, kHalves) FOR_LANES(e, 2) a[h][e] = state.queries[h][r][2 * k + e];
      multiply(scores[j], a, chunk.keys[j][r][2 * k], chunk.keys[j][r][2 * k + 1]);
    }

    u32 weights[kKeys / 16][kHalves][2];
    FOR_LANES(h, kHalves) {
      f32 score[kKeys / 4], most = kLowest;
      FOR_LANES(i, kKeys / 4) {
        score[i] = inBounds(h, first + keyOf(i))
                       ? addBias<Config.fills>(scores[i / 2][h][i % 2], scale, biases.bias[h][i])
                       : minusInfinity();
        most = fmaxf(most, score[i]);
      }
      RunningSoftmax &row = state.rows[h];
      const f32 factor = row.raise(maxOverRow(most));
      FOR_LANES(j, kKeys / 8) {
        const f32 low = fastExp2(score[2 * j] - row.max);
        const f32 high = fastExp2(score[2 * j + 1] - row.max);
        row.sum += low + high;
        weights[j / 2][h][j % 2] = pack<T>(low, high);
      }
      FOR_LANES(r, kWidthRuns) FOR_LANES(j, 8) FOR_LANES(e, 2) state.output[r][j][h][e] *= factor;
    }

    // B wants one feature of two keys in a register, where memory has two features of one key.
    FOR_LANES(k, kKeys / 16) FOR_LANES(r, kWidthRuns) FOR_LANES(j, 8) {
      const auto pair = [&](int i) {
        return __byte_perm(chunk.values[i][r][j / 2], chunk.values[i + 1][r][j / 2],
                           j % 2 ? 0x7632 : 0x5410);
      };
      multiply(state.output[r][j], weights[k], pair(4 * k), pair(4 * k + 2));
    }
  }

  /// The first chunk is loaded without asking the mask, which saves a trip to memory. After that,
  /// the search for a chunk that is not hidden overlaps the loads of the one before.
  INLINE void attend(int key) const {
    constexpr int kStride = kCluster * kWarps * kKeys;
    Chunk chunk = loadChunk(key);
    State state;
    FOR_LANES(h, kHalves) FOR_LANES(r, kDepthRuns) {
      const int row = lane / 4 + 8 * h;
      state.queries[h][r] = loadOctet<kDepth>(operands.query.row(batch, headOf(row), queryOf(row)),
                                              32 * r + lane % 4 * 8);
    }
    Biases biases = evaluateMask(key);
    f32 hiding[kHalves];
    FOR_LANES(h, kHalves) hiding[h] = hidingBias(biasAt(h, 0));

    for (;;) {
      int next = sizes.keys <= kStride ? end : key + kStride;
      Biases nextBiases;
      for (; next < end; next += kStride) {
        nextBiases = evaluateMask(next);
        if (isSame<Mask, NoMask> || !nextBiases.allAtMost(hiding))
          break;
      }
      prefetchChunk(next);
      accumulate(state, key, chunk, biases);
      if (next >= end)
        break;
      key = next;
      chunk = loadChunk(key);
      biases = nextBiases;
    }
    writeRecords(state);
  }

  //===--- Merging; `sharedBytes` in Attention.cpp adds up the same ---===//

  // A record is one row's result over some of the keys: its features, not normalized, and then its
  // softmax. Block r of the cluster finishes rows r, r + kCluster and so on.
  static constexpr u32 kRecordBytes = 4 * kWidth + 16;
  static constexpr int kQuads = kWidth / 4, kMostOwnedRows = (kRows + kCluster - 1) / kCluster;

  INLINE int ownedRows() const { return (kRows - rank + kCluster - 1) / kCluster; }
  INLINE Barrier received() const { return {shared}; }
  INLINE u32 warpRecord(int row, int warp) const {
    return shared + 16 + (warp * kRows + row) * kRecordBytes;
  }
  INLINE u32 blockRecord(int ownedRow, int rank) const {
    return warpRecord(0, kWarps) + (rank * kMostOwnedRows + ownedRow) * kRecordBytes;
  }

  INLINE void writeRecords(const State &state) const {
    FOR_LANES(h, kHalves) {
      const int row = lane / 4 + 8 * h;
      const f32 sum = sumOverRow(state.rows[h].sum);
      if (row >= kRows)
        continue;
      f32 *record = sharedPointer<f32>(warpRecord(row, warp));
      FOR_LANES(r, kWidthRuns) FOR_LANES(quad, 4) {
        const int feature = 64 * r + lane % 4 * 16 + 4 * quad;
        Vec<f32, 4> features;
        FOR_LANES(i, 4) features[i] = state.output[r][quad % 2 * 4 + i][h][quad / 2];
        if (feature < kWidth)
          store(record + feature, features);
      }
      if (lane % 4 == 0)
        store(record + kWidth, Vec<f32, 2>{state.rows[h].max, sum});
    }
  }

  /// Four features of a record, with its softmax.
  struct Partial {
    Vec<f32, 4> features = {};
    RunningSoftmax softmax;
  };

  template <int Count>
  INLINE static Partial merge(u32 firstRecord, u32 stride, int quad) {
    Partial merged;
    Vec<f32, 2> softmax[Count];
    FOR_LANES(i, Count) {
      softmax[i] = load<2>(sharedPointer<f32>(firstRecord + i * stride) + kWidth);
      merged.softmax.max = fmaxf(merged.softmax.max, softmax[i][0]);
    }
    FOR_LANES(i, Count) {
      const auto features = load<4>(sharedPointer<f32>(firstRecord + i * stride) + 4 * quad);
      const f32 factor = fastExp2(softmax[i][0] - merged.softmax.max);
      merged.softmax.sum += factor * softmax[i][1];
      FOR_LANES(j, 4) merged.features[j] += factor * features[j];
    }
    return merged;
  }

  INLINE void finish(int row, int quad, Partial partial) const {
    FOR_LANES(i, 4) partial.features[i] *= normalizer<Config.nanIfHidden>(partial.softmax.sum);
    if (firstRow + row >= allRows())
      return;
    store(operands.out.row(batch, headOf(row), queryOf(row)) + 4 * quad,
          convert<T>(partial.features));
    if (Config.statistics && quad == 0)
      store(statistics + statisticsIndex(sizes, batch, headOf(row), queryOf(row)),
            logSum<Config.nanIfHidden>(partial.softmax));
  }

  /// Stores to another block and counts the bytes on its barrier, so that no fence is needed.
  INLINE void send(u32 address, u32 to, Vec<f32, 4> value) const {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                 " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(inBlock(address, to)),
                 "f"(value[0]), "f"(value[1]), "f"(value[2]), "f"(value[3]),
                 "r"(inBlock(received().address, to))
                 : "memory");
  }

  INLINE void mergeWarps() const {
    for (u32 item = threadIdx.x; item < kRows * kQuads; item += 32 * kWarps) {
      const u32 row = item / kQuads, quad = item % kQuads;
      const Partial partial = merge<kWarps>(warpRecord(row, 0), kRows * kRecordBytes, quad);
      if constexpr (kCluster == 1) {
        finish(row, quad, partial);
      } else {
        const u32 record = blockRecord(row / kCluster, rank), owner = row % kCluster;
        send(record + 16 * quad, owner, partial.features);
        if (quad == 0)
          send(record + 4 * kWidth, owner, {partial.softmax.max, partial.softmax.sum});
      }
    }
  }

  INLINE void mergeBlocks() const {
    for (u32 item = threadIdx.x; item < ownedRows() * kQuads; item += 32 * kWarps) {
      const u32 row = item / kQuads, quad = item % kQuads;
      received().wait(0);
      finish(row * kCluster + rank, quad,
             merge<kCluster>(blockRecord(row, 0), kMostOwnedRows * kRecordBytes, quad));
    }
  }

  INLINE static u32 sharedMemory() {
    extern __shared__ Vec<f32, 4> attentionRecords[];
    return __cvta_generic_to_shared(attentionRecords);
  }

  const AttentionOperands<T> operands;
  const AttentionSizes sizes;
  const f32 scale;
  const Mask &mask;
  f32 *const statistics;
  const u32 shared = sharedMemory();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, rank = blockIdx.x % kCluster;
  int batch, keyHead, firstRow;
  int end; ///< Of the keys that any row of the tile may see
};

/// Runs in one cluster for each tile of rows of each key head.
template <class T, DecodeAttentionConfig Config, class Mask>
INLINE void decodeAttention(AttentionOperands<T> operands, AttentionSizes sizes, f32 scale,
                            const Mask &mask, f32 *statistics = nullptr) {
  DecodeAttention<T, Config, Mask>(operands, sizes, scale, mask, statistics).run();
}
