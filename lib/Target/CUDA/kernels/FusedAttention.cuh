// Attention on Hopper, in the manner of FlashAttention-3.
//
// Blocks are persistent. One producer warp walks the block's tiles of queries and turns them into a
// single stream of steps, one for each block of keys that is not hidden. Each consumer warpgroup
// owns 64 queries of a tile and follows that stream: it multiplies a step's keys and the previous
// step's values together, then runs the softmax while another warpgroup has the tensor cores. The
// pipeline does not drain between tiles, which is what makes short sequences fast.

#pragma once

#include "AttentionMasks.cuh"
#include "AttentionOperands.cuh"
#include "AttentionSoftmax.cuh"
#include "Hopper.cuh"

struct FusedAttentionConfig {
  int depth, width; ///< Rounded up to 16; TMA pads with zeros
  bool causal;
  MaskKind mask;
  int consumers; ///< Warpgroups, 1 to 3
  int blockKeys; ///< A multiple of 16
  int stages;    ///< Of keys, and of values
  int queryStages;
  bool nanIfHidden = false, fills = false, statistics = false;
};

/// Axes are [feature, position, head, batch]. Boxes are 64 features by a tile's queries, a block's
/// keys, or 16 rows of `out`.
struct AttentionMaps {
  const TensorMap &query, &key, &value, &out;
};

template <class T, FusedAttentionConfig Config, class Mask>
class FusedAttention {
public:
  /// Tiles are ordered so that `sectionHeads` heads are in flight, and in L2, at a time.
  INLINE FusedAttention(AttentionMaps maps, int sectionHeads, AttentionSizes sizes, f32 scale,
                        const Mask &mask, f32 *statistics)
      : maps(maps), sizes(sizes), sectionHeads(sectionHeads), scale(scale * kLog2e), mask(mask),
        statistics(statistics) {}

  INLINE void run() const {
    const int warp = warpUniform(threadIdx.x / 32);
    if (warp == 0 && electOne()) {
      prefetchTensorMap(maps.query);
      prefetchTensorMap(maps.key);
      prefetchTensorMap(maps.value);
      prefetchTensorMap(maps.out);
      FOR_LANES(stage, kStages) {
        keysFull()[stage].init(kMask == MaskKind::PerKey ? 1 + 32 : 1);
        valuesFull()[stage].init(1);
        keysEmpty()[stage].init(4 * kConsumers);
        valuesEmpty()[stage].init(4 * kConsumers);
      }
      fenceBarrierInit();
    }
    __syncthreads();
    if (warp < 4) {
      if constexpr (kConsumers > 1)
        shrinkRegisters<kConsumers == 2 ? 40 : 32>();
      if (warp == 0)
        produce();
    } else {
      if constexpr (kConsumers > 1)
        growRegisters<kConsumers == 2 ? 232 : 160>();
      consume(warp - 4);
    }
  }

private:
  static constexpr int kDepth = Config.depth, kWidth = Config.width, kKeys = Config.blockKeys;
  static constexpr int kConsumers = Config.consumers, kQueries = 64 * kConsumers;
  static constexpr int kStages = Config.stages, kQueryStages = Config.queryStages;
  static constexpr bool kCausal = Config.causal;
  static constexpr MaskKind kMask = Config.mask;

  /// One block of keys against one tile of queries.
  struct alignas(16) Step {
    /// The stream's last step is `End` alone. The mask adds zero to all but `Biased` steps.
    enum Flag { FirstOfTile = 1, Biased = 2, End = 4 };

    int batch, head, query, keyAndFlags;

    INLINE int key() const { return keyAndFlags & ~15; }
    INLINE bool is(Flag flag) const { return keyAndFlags & flag; }
  };

  //===--- Shared memory; `sharedBytes` in Attention.cpp adds up the same ---===//

  // A matrix is kept as panels of 64 features, whose rows take 128 bytes.
  static constexpr int kDepthPanels = (kDepth + 63) / 64, kWidthPanels = (kWidth + 63) / 64;
  static constexpr u32 kQueryPanel = kQueries * 128, kKeyPanel = kKeys * 128, kOutPanel = 16 * 128;
  static constexpr u32 kQueryBytes = kDepthPanels * kQueryPanel;
  static constexpr u32 kKeyBytes = kDepthPanels * kKeyPanel, kValueBytes = kWidthPanels * kKeyPanel;
  static constexpr int kSlabPanels = kWidthPanels < 2 ? kWidthPanels : 2;
  static constexpr u32 kBiasBytes = kMask == MaskKind::PerKey ? 4 * kKeys : 0;

  INLINE u32 queryTile(int stage) const { return shared + stage * kQueryBytes; }
  INLINE u32 keyTile(int stage) const { return queryTile(kQueryStages) + stage * kKeyBytes; }
  INLINE u32 valueTile(int stage) const { return keyTile(kStages) + stage * kValueBytes; }
  INLINE u32 outSlab(int warp) const { return valueTile(kStages) + warp * kSlabPanels * kOutPanel; }
  INLINE u32 biases(int stage) const { return outSlab(4 * kConsumers) + stage * kBiasBytes; }
  INLINE u32 stepSlot(int stage) const { return biases(kStages) + stage * sizeof(Step); }
  /// A stage of keys also covers its step, its biases and, first in a tile, the queries.
  INLINE Barrier keysFull() const { return {stepSlot(kStages)}; }
  INLINE Barrier keysEmpty() const { return keysFull()[kStages]; }
  INLINE Barrier valuesFull() const { return keysFull()[2 * kStages]; }
  INLINE Barrier valuesEmpty() const { return keysFull()[3 * kStages]; }

  //===--- The producer ---===//

  INLINE u32 tilesPerHead() const { return (sizes.queries + kQueries - 1) / kQueries; }

  /// Blocks take tiles back and forth, so that one with a heavy tile gets a light one next.
  INLINE u32 tileOfRound(u32 round) const {
    return round * gridDim.x + (kCausal && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  /// The tile's first step. In a section of heads the last queries, which see most keys, go first.
  INLINE Step locate(u32 tile) const {
    const u32 first = tile / (sectionHeads * tilesPerHead()) * sectionHeads;
    const u32 count = min(u32(sectionHeads), sizes.batch * sizes.heads - first);
    const u32 within = tile - first * tilesPerHead(), head = first + within % count;
    int query = (tilesPerHead() - 1 - within / count) * kQueries;
    // Idle warpgroups cost least in the lightest tile, which then starts before query 0.
    if constexpr (kCausal && kQueries != kKeys)
      query -= (tilesPerHead() * kQueries - sizes.queries) / 64 * 64;
    return {int(head / sizes.heads), int(head % sizes.heads), query, Step::FirstOfTile};
  }

  /// Hands a step to the consumers, less the bytes still on their way.
  INLINE void publish(int stage, Step step, u32 bytes) const {
    *sharedPointer<Step>(stepSlot(stage)) = step;
    keysFull()[stage].arriveExpecting(bytes);
  }

  /// Each lane arrives for its own stores, which is the ordering that racecheck can follow.
  INLINE void publishBiases(int stage, Step step, const KeyBiases<kKeys> &block) const {
    if (!block.allZero()) {
      FOR_LANES(i, KeyBiases<kKeys>::kCount) {
        if (32 * i + lane < kKeys)
          sharedPointer<f32>(biases(stage))[32 * i + lane] = block.bias[i];
      }
      step.keyAndFlags |= Step::Biased;
      if (electOne())
        *sharedPointer<Step>(stepSlot(stage)) = step;
    }
    keysFull()[stage].arrive();
  }

  template <int Panels>
  INLINE void loadPanels(u32 to, u32 panelBytes, const TensorMap &map, Barrier full, int position,
                         int head, int batch) const {
    FOR_LANES(i, Panels) tmaLoad(to + i * panelBytes, map, full, 64 * i, position, head, batch);
  }

  INLINE void loadKeys(int stage, Step step, int queryStage) const {
    if (!electOne())
      return;
    const Barrier full = keysFull()[stage];
    publish(stage, step, kKeyBytes + (step.is(Step::FirstOfTile) ? kQueryBytes : 0));
    if (step.is(Step::FirstOfTile))
      loadPanels<kDepthPanels>(queryTile(queryStage), kQueryPanel, maps.query, full, step.query,
                               step.head, step.batch);
    loadPanels<kDepthPanels>(keyTile(stage), kKeyPanel, maps.key, full, step.key(),
                             u32(step.head) / sizes.group(), step.batch);
  }

  INLINE void loadValues(Ring<kStages> &ring, Step step) const {
    valuesEmpty()[ring.stage].wait(ring.parity ^ 1);
    if (electOne()) {
      const Barrier full = valuesFull()[ring.stage];
      full.arriveExpecting(kValueBytes);
      loadPanels<kWidthPanels>(valueTile(ring.stage), kKeyPanel, maps.value, full, step.key(),
                               u32(step.head) / sizes.group(), step.batch);
    }
    ring.advance();
  }

  /// Values trail keys by a step, as they do in the consumers, except at the very start.
  INLINE void produce() const {
    const u32 tiles = sizes.batch * sizes.heads * tilesPerHead();
    Ring<kStages> keyRing, valueRing;
    Ring<kQueryStages> queryRing;
    u32 steps = 0, stepsAfterTile[kQueryStages] = {}; // Oldest tile first
    Step previous;
    awaitPreviousKernel();
    releaseNextKernel();

    for (u32 round = 0; tileOfRound(round) < tiles; ++round) {
      Step step = locate(tileOfRound(round));
      const int end = kCausal ? min(sizes.keys, step.query + kQueries) : sizes.keys;

      // Queries need no barrier of their own: a tile's are free once its last keys are.
      if (const u32 last = stepsAfterTile[0] - 1; round >= kQueryStages && steps - last < kStages)
        keysEmpty()[last % kStages].wait(last / kStages % 2);

      f32 hiding;
      for (; step.key() < end; step.keyAndFlags += kKeys) {
        // A per-key mask never skips a tile's first block, whose loads so need not wait for it.
        KeyBiases<kKeys> block;
        if (kMask == MaskKind::PerKey && !step.is(Step::FirstOfTile)) {
          block.evaluate(mask, sizes, step.batch, step.head, step.key());
          if (block.allAtMost(hiding))
            continue;
        }
        if constexpr (kMask == MaskKind::PerScore) {
          // A tile needs one step, even if all is hidden.
          const auto cover =
              coverage<kQueries, kKeys>(mask, sizes, step.batch, step.query, step.key());
          if (cover == Coverage::Hidden &&
              (!step.is(Step::FirstOfTile) || step.key() + kKeys < end))
            continue;
          if (cover != Coverage::Clear)
            step.keyAndFlags |= Step::Biased;
        }
        keysEmpty()[keyRing.stage].wait(keyRing.parity ^ 1);
        loadKeys(keyRing.stage, step, queryRing.stage);
        if (steps == 0)
          loadValues(valueRing, step);
        if constexpr (kMask == MaskKind::PerKey) {
          if (step.is(Step::FirstOfTile)) {
            block.evaluate(mask, sizes, step.batch, step.head, step.key());
            hiding = hidingBias(block.of(0, 0));
          }
          publishBiases(keyRing.stage, step, block);
        }
        if (steps > 1)
          loadValues(valueRing, previous);
        previous = step;
        step.keyAndFlags = step.key();
        keyRing.advance();
        ++steps;
      }

      FOR_LANES(i, kQueryStages - 1) stepsAfterTile[i] = stepsAfterTile[i + 1];
      stepsAfterTile[kQueryStages - 1] = steps;
      queryRing.advance();
    }

    keysEmpty()[keyRing.stage].wait(keyRing.parity ^ 1);
    if (electOne())
      publish(keyRing.stage, {.keyAndFlags = Step::End}, 0);
    if constexpr (kMask == MaskKind::PerKey)
      keysFull()[keyRing.stage].arrive();
    if (steps > 1)
      loadValues(valueRing, previous);
  }

  //===--- The consumers ---===//

  using Scores = f32[kKeys / 2];
  using Weights = u32[kKeys / 4];
  using Output = f32[kWidth / 2];

  INLINE Step awaitStep(Ring<kStages> ring) const {
    keysFull()[ring.stage].wait(ring.parity);
    return *sharedPointer<Step>(stepSlot(ring.stage));
  }

  INLINE void release(Barrier empty) const {
    __syncwarp();
    if (lane == 0)
      empty.arrive();
  }

  INLINE void startScores(Scores &scores, u32 queries, u32 keys) const {
    const u64 a = matrixDescriptor(queries), b = matrixDescriptor(keys);
    wgmmaFence();
    FOR_LANES(k, kDepth / 16) {
      wgmma<T>(scores, advanceDescriptor(a, k / 4 * kQueryPanel + k % 4 * 32),
               advanceDescriptor(b, k / 4 * kKeyPanel + k % 4 * 32), k > 0);
    }
    wgmmaCommit();
  }

  INLINE void startOutput(Output &output, Weights &weights, Ring<kStages> ring, bool add) const {
    const u64 b = matrixDescriptor(valueTile(ring.stage), kKeyPanel);
    valuesFull()[ring.stage].wait(ring.parity);
    wgmmaFence();
    FOR_LANES(k, kKeys / 16) {
      wgmmaFromRegisters<T, true>(output, weights + 4 * k, advanceDescriptor(b, k * 16 * 128),
                                  add || k > 0);
    }
    wgmmaCommit();
  }

  /// Adds the mask and hides what is out of bounds. Returns the scale that is yet to be applied.
  INLINE f32 applyMasks(Scores &scores, Step step, int stage, int warp) const {
    const int firstKey = sizes.keys <= kKeys ? 0 : step.key(), column = 2 * (lane % 4);
    const int firstQuery = step.query + 16 * warp;
    f32 pending = scale;
    if (kMask == MaskKind::PerScore && step.is(Step::Biased)) {
      addScoreMask<Config.fills>(scores, scale, mask, sizes, step.batch, step.head, firstQuery,
                                 firstKey);
      pending = 1;
    } else if (kMask == MaskKind::PerKey && step.is(Step::Biased)) {
      const f32 *own = sharedPointer<f32>(biases(stage) + 4 * column);
      FOR_LANES(j, kKeys / 8) {
        const auto bias = load<2>(own + 8 * j);
        FOR_LANES(i, 4)
        scores[4 * j + i] = addBias<Config.fills>(scores[4 * j + i], scale, bias[i % 2]);
      }
      pending = 1;
    }
    hideOutOfBounds<kCausal>(scores, sizes, firstQuery, firstKey);
    return pending;
  }

  /// Raises the rows' maxima to cover these scores, and shrinks the output so far to match.
  INLINE void raiseMaxima(const Scores &scores, f32 pending, RunningSoftmax (&rows)[2],
                          Output &output) const {
    const Vec<f32, 2> maxima = rowMaxima(scores, pending);
    const f32 factor[2] = {rows[0].raise(maxima[0]), rows[1].raise(maxima[1])};
    FOR_LANES(i, kWidth / 2) output[i] *= factor[i / 2 % 2];
  }

  /// Turns scores into weights. A row's `max` only has to keep its weights in range, so the first
  /// step's usually serves the whole tile, which saves a third of the instructions. If a weight
  /// turns out too large, the step is done again, and `raising` holds for the rest of the tile.
  INLINE void exponentiate(const Scores &scores, f32 pending, bool first, bool &raising,
                           RunningSoftmax (&rows)[2], Weights &weights, Output &output) const {
    constexpr f32 kMostWeight = isSame<T, bf16> ? 0x1p30f : 0x1p15f;
    Vec<f32, 2> sums;
    if (first)
      raising = false;
    const auto weigh = [&] {
      // Adding to minus zero costs nothing.
      RunningSoftmax step[2] = {{rows[0].max, -0.f}, {rows[1].max, -0.f}};
      FOR_LANES(i, kKeys / 4) weights[i] = weighPair<T>(scores, i, pending, step);
      pinRegisters(weights);
      sums = {step[0].sum, step[1].sum};
    };
    if (!first && !raising) {
      weigh();
      raising = __any_sync(~0u, fmaxf(sums[0], sums[1]) > kMostWeight);
    }
    if (first || raising) {
      raiseMaxima(scores, pending, rows, output);
      weigh();
    }
    FOR_LANES(h, 2) rows[h].sum += sums[h];
    pinRegisters(output);
  }

  /// Each warp stores its 16 rows by itself, so a tile ends without a barrier.
  INLINE void storeOutput(const Output &output, const RunningSoftmax (&rows)[2], Step tile,
                          int warp) const {
    const f32 sums[2] = {sumOverRow(rows[0].sum), sumOverRow(rows[1].sum)};
    const f32 factor[2] = {normalizer<Config.nanIfHidden>(sums[0]),
                           normalizer<Config.nanIfHidden>(sums[1])};
    const int query = tile.query + 16 * warp, own = query + lane / 4 + lane % 2 * 8;
    if (Config.statistics && lane % 4 < 2 && u32(own) < sizes.queries)
      store(statistics + statisticsIndex(sizes, tile.batch, tile.head, own),
            logSum<Config.nanIfHidden>(
                {lane % 2 ? rows[1].max : rows[0].max, lane % 2 ? sums[1] : sums[0]}));
#pragma unroll
    for (int first = 0; first < kWidth; first += 64 * kSlabPanels) {
      const int features = min(kWidth - first, 64 * kSlabPanels);
      awaitStoreReads<0>();
      __syncwarp();
      FOR_LANES(j, 4 * kSlabPanels) {
        if (16 * j >= features)
          break;
        const f32 *from = output + first / 2 + 8 * j;
        const auto pair = [&](int i) {
          return pack<T>(from[2 * i] * factor[i % 2], from[2 * i + 1] * factor[i % 2]);
        };
        const u32 offset = swizzled(lane % 16 * 128 + lane / 16 * 16) ^ j % 4 * 32;
        storeMatrices(outSlab(warp) + j / 4 * kOutPanel + offset, pair(0), pair(1), pair(2),
                      pair(3));
      }
      fenceAsyncProxy();
      __syncwarp();
      if (u32(query) < sizes.queries && electOne()) {
        FOR_LANES(i, kSlabPanels) {
          if (64 * i < features)
            tmaStore(maps.out, outSlab(warp) + i * kOutPanel, first + 64 * i, query, tile.head,
                     tile.batch);
        }
        commitStores();
      }
    }
  }

  // Warpgroups take turns to start their products; in lockstep, they would all want the tensor
  // cores, and then all want the exponential unit.
  INLINE void awaitTurn(int consumer) const {
    if constexpr (kConsumers > 1)
      syncNamed(1 + consumer, 256);
  }

  INLINE void passTurn(int consumer) const {
    if constexpr (kConsumers > 1)
      arriveNamed(consumer + 1 == kConsumers ? 1 : 2 + consumer, 256);
  }

  INLINE void consume(int warp) const {
    const int consumer = warp / 4;
    const u32 ownQueries = consumer * 64 * 128;
    Scores scores;
    Weights weights;
    Output output = {};
    RunningSoftmax rows[2];
    Ring<kStages> ring;
    Ring<kQueryStages> queryRing;
    if (consumer == kConsumers - 1)
      passTurn(consumer);
    awaitPreviousKernel();

    Step step = awaitStep(ring);
    awaitTurn(consumer);
    startScores(scores, queryTile(0) + ownQueries, keyTile(0));
    passTurn(consumer);
    wgmmaWait<0>();
    pinRegisters(scores);
    f32 pending = applyMasks(scores, step, 0, warp);
    release(keysEmpty()[0]);
    bool raising;
    exponentiate(scores, pending, true, raising, rows, weights, output);

    for (;;) {
      Ring<kStages> nextRing = ring;
      nextRing.advance();
      const Step next = awaitStep(nextRing);
      if (next.is(Step::End))
        break;
      if (next.is(Step::FirstOfTile))
        queryRing.advance();

      Scores scores; // If carried around the loop, ptxas may copy it and serialize the products
      awaitTurn(consumer);
      startScores(scores, queryTile(queryRing.stage) + ownQueries, keyTile(nextRing.stage));
      startOutput(output, weights, ring, !step.is(Step::FirstOfTile));
      passTurn(consumer);

      wgmmaWait<1>();
      pinRegisters(scores);
      pending = applyMasks(scores, next, nextRing.stage, warp);
      release(keysEmpty()[nextRing.stage]);

      wgmmaWait<0>();
      pinRegisters(output);
      pinRegisters(weights);
      release(valuesEmpty()[ring.stage]);
      if (next.is(Step::FirstOfTile)) {
        storeOutput(output, rows, step, warp);
        rows[0] = rows[1] = {};
      }
      exponentiate(scores, pending, next.is(Step::FirstOfTile), raising, rows, weights, output);
      step = next;
      ring = nextRing;
    }

    startOutput(output, weights, ring, !step.is(Step::FirstOfTile));
    wgmmaWait<0>();
    pinRegisters(output);
    storeOutput(output, rows, step, warp);
    awaitStoreReads<0>();
  }

  const AttentionMaps maps;
  const AttentionSizes sizes;
  const int sectionHeads;
  const f32 scale;
  const Mask &mask;
  f32 *const statistics;
  const u32 shared = alignedSharedMemory();
  const int lane = threadIdx.x % 32;
};

/// Runs in 128 * (1 + consumers) threads, and in no more blocks than there are tiles.
template <class T, FusedAttentionConfig Config, class Mask>
INLINE void fusedAttention(AttentionMaps maps, int sectionHeads, AttentionSizes sizes, f32 scale,
                           const Mask &mask, f32 *statistics = nullptr) {
  FusedAttention<T, Config, Mask>(maps, sectionHeads, sizes, scale, mask, statistics).run();
}
