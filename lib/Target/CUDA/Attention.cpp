// Which of the attention kernels can run a problem, with what schedules, and which is fastest.
// docs/attention.md describes the kernels and the measurements behind the cost model.

#include "AttentionCalls.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

using llvm::formatv;

namespace ingot::cuda {
namespace {

using sym::Expr;

constexpr int kMostFeatures = 256;
constexpr int kHopperSharedBytes = 227 * 1024;
/// The keys and values that should be in use at one time, to stay in the 50 MB L2 cache.
constexpr int64_t kCachedBytes = 32 << 20;

int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

/// The value to plan for, if the size is not known.
int64_t likely(Expr size, int64_t typical) {
  return std::max<int64_t>(1, std::clamp(typical, size.range().min, size.range().max));
}

bool hasAlignedRows(const Strided &operand) {
  auto aligned = [](Expr elements) { return sym::provablyMultiple(elements, 8); };
  return operand.strides[3] == Expr(1) && aligned(operand.offset) &&
         llvm::all_of(llvm::drop_end(operand.strides), aligned);
}

bool isFusible(const AttentionProblem &problem) {
  for (Expr size : {problem.depth, problem.width}) {
    std::optional<int64_t> features = size.constant();
    if (!features || *features == 0 || *features % 8 || *features > kMostFeatures)
      return false;
  }
  for (const Strided *operand : {&problem.query, &problem.key, &problem.value, &problem.out})
    if (!isHalf(operand->dtype) || operand->dtype != problem.query.dtype ||
        !hasAlignedRows(*operand))
      return false;
  // The kernels take the maximum of the scores before they scale them.
  if (!(problem.scale > 1e-30 && problem.scale < 1e30))
    return false;
  // They also read at least one key for any query.
  return problem.keys.range().min > 0 || sym::provablyLessEqual(problem.queries, problem.keys);
}

struct Option {
  Candidate candidate;
  double microseconds;
};

class Planner {
public:
  Planner(const AttentionProblem &problem, const Gpu &gpu)
      : problem(problem), gpu(gpu), depth(*problem.depth.constant()),
        width(*problem.width.constant()), group(sym::floorDiv(problem.heads, problem.keyHeads)),
        likelyHeads(likely(problem.batch, 4) * likely(problem.heads, 16)),
        likelyQueries(likely(problem.queries, 512)), likelyKeys(likely(problem.keys, 1024)) {
    if (problem.queries == problem.keys)
      likelyKeys = likelyQueries;
  }

  std::vector<Candidate> plan() {
    if (gpu.hopper)
      addFusedOptions();
    // A mask has cells only where there are many queries, and the decode kernel reads none.
    if (!problem.cells)
      addDecodeOptions();
    addTiledOption();
    std::vector<Candidate> candidates;
    for (Option &option : options)
      if (option.microseconds <= 4 * options.front().microseconds)
        candidates.push_back(std::move(option.candidate));
    return candidates;
  }

private:
  void add(Candidate candidate, double microseconds) {
    if (llvm::any_of(options, [&](auto &other) { return other.candidate.name == candidate.name; }))
      return;
    auto slower =
        llvm::find_if(options, [&](auto &other) { return other.microseconds > microseconds; });
    options.insert(slower, {std::move(candidate), microseconds});
  }

  /// The arguments that every kernel ends with.
  std::string lastArguments() const {
    return commonArguments(problem) + (problem.statistics.empty() ? "" : ", ") + problem.statistics;
  }

  /// What every kernel's configuration ends with.
  std::string lastOptions() const {
    return std::string(problem.nanIfHidden ? ", .nanIfHidden = true" : "") +
           (problem.fills ? ", .fills = true" : "") +
           (problem.statistics.empty() ? "" : ", .statistics = true");
  }

  bool masksEachScore() const { return problem.masked && problem.maskVariesByQuery; }

  llvm::StringRef maskKind() const {
    return masksEachScore() ? "PerScore" : (problem.masked ? "PerKey" : "None");
  }

  /// The kernel's AttentionOperands.
  std::string operands() const {
    return formatv("{{{0},\n     {1},\n     {2},\n     {3}}", spellRows(problem.query),
                   spellRows(problem.key), spellRows(problem.value), spellRows(problem.out));
  }

  /// How many keys a query is multiplied with, on average, in tiles of `tileQueries`.
  int64_t meanKeys(int64_t tileQueries) const {
    return problem.causal ? std::min(likelyKeys, (likelyQueries + tileQueries) / 2) : likelyKeys;
  }

  //===--- FusedAttention.cuh ---===//

  struct Fused {
    int consumers, blockKeys;
    int stages = 2, queryStages = 1;

    int tileQueries() const { return 64 * consumers; }
  };

  int sharedBytes(Fused fused) const {
    int depthPanels = ceilDiv(depth, 64), widthPanels = ceilDiv(width, 64);
    int rows = fused.tileQueries() * (fused.queryStages * depthPanels + std::min(widthPanels, 2)) +
               fused.stages * fused.blockKeys * (depthPanels + widthPanels);
    int biases = problem.masked && !masksEachScore() ? 4 * fused.blockKeys : 0;
    return 1024 + 128 * rows + fused.stages * (biases + 48);
  }

  bool fits(Fused fused) const {
    // Scores, weights and output, against what a thread's share leaves beside its bookkeeping.
    int registers = fused.blockKeys / 2 + fused.blockKeys / 4 + roundUp(width, 16) / 2;
    int budget = fused.consumers == 3 ? (masksEachScore() ? 0 : 128) : masksEachScore() ? 176 : 188;
    return registers <= budget && sharedBytes(fused) <= kHopperSharedBytes;
  }

  void addFusedOptions() {
    for (int consumers : {2, 3, 1})
      for (int most : {128, 208}) {
        // Under a causal mask, a block that is wider than the tile is mostly waste.
        if (most > 128 && (problem.causal || masksEachScore() || !problem.keys.isConstant()))
          continue;
        Fused fused{consumers, most};
        while (fused.blockKeys >= 64 && !fits(fused))
          fused.blockKeys -= problem.causal ? 64 : 16;
        if (fused.blockKeys < (consumers == 3 ? 128 : 64))
          continue;
        // Equal blocks that cover the keys with the least padding.
        int64_t keys = problem.keys.range().max;
        if (keys <= fused.blockKeys || (problem.keys.isConstant() && !problem.causal))
          fused.blockKeys = roundUp(ceilDiv(keys, ceilDiv(keys, fused.blockKeys)), 16);
        addFused(deepen(fused));
      }
  }

  /// Spends the shared memory that is left on loading further ahead.
  Fused deepen(Fused fused) const {
    for (int stages : {4, 3, 2}) {
      Fused deeper{fused.consumers, fused.blockKeys, stages, 2};
      if (fits(deeper) && stages * fused.blockKeys <= 512)
        return deeper;
    }
    return fused;
  }

  double fusedMicroseconds(Fused fused) const {
    // For a step of 128 keys with 64 features; only part of it grows with the features.
    constexpr double kStep[] = {0, 0.75, 1.07, 1.3};
    double step = kStep[fused.consumers] * (0.2 + 0.8 * fused.blockKeys / 128) *
                  (0.55 + 0.45 * (depth + width) / 128);
    int64_t tiles = likelyHeads * ceilDiv(likelyQueries, fused.tileQueries());
    double rounds = ceilDiv(tiles, gpu.processors);
    double steps = rounds * ceilDiv(likelyKeys, fused.blockKeys);
    if (problem.causal) {
      // A tile's last block is ragged unless the two have one size.
      int ragged = fused.tileQueries() % fused.blockKeys ? fused.blockKeys / 2 : 0;
      double mean = double(meanKeys(fused.tileQueries()) + ragged) / fused.blockKeys;
      steps = std::max<double>(mean * tiles / gpu.processors,
                               ceilDiv(std::min(likelyKeys, likelyQueries), fused.blockKeys));
    }
    return 1.2 + step * (steps + 0.3 * rounds + 0.5);
  }

  TensorMapSpec tensorMap(llvm::StringRef name, const Strided &operand, Expr heads, Expr positions,
                          int features, int boxRows) const {
    return rowsMap(name, operand, {features, positions, heads, problem.batch}, boxRows);
  }

  /// Causal tiles are taken heaviest first from as many heads as stay in cache. Other tiles all
  /// weigh the same, and are taken head by head.
  Expr sectionHeads() const {
    if (!problem.causal)
      return 1;
    Expr headBytes = sym::max(problem.keys, 1) * (2 * (depth + width));
    return sym::min(problem.batch * problem.heads,
                    sym::max(sym::floorDiv(kCachedBytes, headBytes), 1) * group);
  }

  void addFused(Fused fused) {
    Candidate candidate;
    candidate.name = formatv("wgmma_{0}x{1}", fused.tileQueries(), fused.blockKeys);
    candidate.header = "FusedAttention.cuh";
    candidate.call =
        formatv("constexpr FusedAttentionConfig config{{\n"
                "    .depth = {0}, .width = {1}, .causal = {2}, .mask = MaskKind::{3},\n"
                "    .consumers = {4}, .blockKeys = {5}, .stages = {6}, .queryStages = {7}{11}};\n"
                "fusedAttention<{8}, config>({{query_map, key_map, value_map, out_map}, int({9}),\n"
                "    {10});\n",
                roundUp(depth, 16), roundUp(width, 16), problem.causal, maskKind(), fused.consumers,
                fused.blockKeys, fused.stages, fused.queryStages, spell(problem.query.dtype),
                spell(sectionHeads()), lastArguments(), lastOptions());

    Launch &launch = candidate.launch;
    launch.grid[0] =
        problem.batch * problem.heads * sym::ceilDiv(problem.queries, fused.tileQueries());
    launch.blocksPerProcessor = 1;
    launch.threads = 128 * (1 + fused.consumers);
    launch.sharedBytes = sharedBytes(fused);
    launch.tensorMaps = {
        tensorMap("query_map", problem.query, problem.heads, problem.queries, depth,
                  fused.tileQueries()),
        tensorMap("key_map", problem.key, problem.keyHeads, problem.keys, depth, fused.blockKeys),
        tensorMap("value_map", problem.value, problem.keyHeads, problem.keys, width,
                  fused.blockKeys),
        tensorMap("out_map", problem.out, problem.heads, problem.queries, width, 16)};
    add(std::move(candidate), fusedMicroseconds(fused));
  }

  //===--- DecodeAttention.cuh ---===//

  struct Decode {
    int rows, chunkKeys, warps, cluster;
  };

  int sharedBytes(Decode decode) const {
    int received = decode.cluster > 1 ? roundUp(decode.rows, decode.cluster) : 0;
    return 16 + (decode.warps * decode.rows + received) * (4 * width + 16);
  }

  int64_t likelyClusters(int rows) const {
    int64_t sharing = likely(group, 4);
    return ceilDiv(likelyHeads, sharing) * ceilDiv(sharing * likelyQueries, rows);
  }

  void addDecodeOptions() {
    bool narrow = depth <= 64 && width <= 64, wide = depth > 128 || width > 128;
    int rows = std::clamp<int64_t>((group * problem.queries).range().max, 1, wide ? 8 : 16);
    int64_t clusters = likelyClusters(rows), keys = meanKeys(1);
    int most = gpu.arch >= 90 ? 8 : 1;
    // Split the keys until the processors are in use, or a block is down to 128 of them.
    int split = llvm::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min(gpu.processors / clusters, ceilDiv(keys, 128)), 1, most));
    for (int cluster : {split, split / 2, split * 2}) {
      if (cluster < 1 || cluster > most)
        continue;
      // A block with a processor to itself has the registers for larger chunks.
      int chunkKeys = narrow && clusters * cluster <= gpu.processors ? 32 : 16;
      int warps = ceilDiv(keys, cluster) <= 4 * chunkKeys ? 4 : 8;
      addDecode({rows, chunkKeys, warps, cluster}, cluster == split ? 1 : 1.1);
    }
  }

  void addDecode(Decode decode, double handicap) {
    Candidate candidate;
    candidate.name = formatv("decode_{0}x{1}_warps{2}_cluster{3}", decode.rows, decode.chunkKeys,
                             decode.warps, decode.cluster);
    candidate.header = "DecodeAttention.cuh";
    candidate.call = formatv(
        "constexpr DecodeAttentionConfig config{{\n"
        "    .depth = {0}, .width = {1}, .causal = {2},\n"
        "    .rows = {3}, .chunkKeys = {4}, .warps = {5}, .cluster = {6}{10}};\n"
        "decodeAttention<{7}, config>(\n"
        "    {8},\n    {9});\n",
        depth, width, problem.causal, decode.rows, decode.chunkKeys, decode.warps, decode.cluster,
        spell(problem.query.dtype), operands(), lastArguments(), lastOptions());
    if (decode.chunkKeys == 16 && decode.rows <= 8 && depth + width <= 128)
      candidate.minBlocksPerProcessor = 2;

    Launch &launch = candidate.launch;
    launch.grid[0] = problem.batch * problem.keyHeads *
                     sym::ceilDiv(group * problem.queries, decode.rows) * decode.cluster;
    launch.threads = 32 * decode.warps;
    launch.sharedBytes = sharedBytes(decode);
    launch.cluster = decode.cluster;

    // Each tile of rows streams all its keys and values, at about 3 MB a microsecond.
    double bytes = 2.0 * likelyClusters(decode.rows) * meanKeys(1) * (depth + width);
    add(std::move(candidate), (1.4 + bytes / 3e6) * handicap);
  }

  //===--- TiledAttention.cuh ---===//

  void addTiledOption() {
    // Two strips halve the reads of shared memory, where there are the registers and the work.
    bool ample = likelyHeads * ceilDiv(likelyQueries, 128) >= 2 * gpu.processors;
    int strips = ample && width <= 128 && depth <= 128 && !masksEachScore() ? 2 : 1;
    int blockKeys = strips * width > 128 || depth > 128 ? 32 : 64, tileQueries = 64 * strips;

    Candidate candidate;
    candidate.name = formatv("mma_{0}x{1}", tileQueries, blockKeys);
    candidate.header = "TiledAttention.cuh";
    candidate.call =
        formatv("constexpr TiledAttentionConfig config{{\n"
                "    .depth = {0}, .width = {1}, .causal = {2}, .mask = MaskKind::{3},\n"
                "    .strips = {4}, .blockKeys = {5}{9}};\n"
                "tiledAttention<{6}, config>(\n    {7},\n    {8});\n",
                depth, width, problem.causal, maskKind(), strips, blockKeys,
                spell(problem.query.dtype), operands(), lastArguments(), lastOptions());
    candidate.minBlocksPerProcessor = 2;

    auto rowBytes = [](int features) { return 2 * roundUp(features, 16) + 16; };
    Launch &launch = candidate.launch;
    launch.grid[0] = problem.batch * problem.heads * sym::ceilDiv(problem.queries, tileQueries);
    launch.threads = 128;
    launch.sharedBytes = (tileQueries + blockKeys) * rowBytes(depth) + blockKeys * rowBytes(width);

    // For 128 by 128 scores with 64 features, on a processor with two blocks to hide latency.
    constexpr double kStep = 2.1;
    double rounds = ceilDiv(likelyHeads * ceilDiv(likelyQueries, tileQueries), gpu.processors);
    double steps = std::max(rounds, 2.0) * tileQueries * roundUp(meanKeys(tileQueries), blockKeys) /
                   (128 * 128);
    add(std::move(candidate), 2 + kStep * steps * (0.2 + 0.8 * (depth + width) / 128));
  }

  const AttentionProblem &problem;
  const Gpu &gpu;
  const int depth, width;
  const Expr group;
  int64_t likelyHeads; ///< Over the whole batch
  int64_t likelyQueries, likelyKeys;
  std::vector<Option> options; ///< Fastest first
};

} // namespace

std::string commonArguments(const AttentionProblem &problem) {
  std::string mask = problem.masked ? "mask" : "NoMask()";
  if (const std::optional<Strided> &cells = problem.cells)
    mask = formatv("summarized(mask, {0} + ({1}), {2}, {3}, {4})", cells->pointer,
                   spell(cells->offset), spell(cells->strides[0]), spell(cells->strides[1]),
                   spell(cells->strides[2]));
  std::string scale;
  llvm::raw_string_ostream(scale) << llvm::format("%.9ef", problem.scale);
  return formatv("{{int({0}), int({1}), int({2}), int({3}), int({4})}, {5}, {6}",
                 spell(problem.batch), spell(problem.heads), spell(problem.keyHeads),
                 spell(problem.queries), spell(problem.keys), scale, mask);
}

std::string spellRows(const Strided &operand) {
  return formatv("{{{0} + ({1}), {2}, {3}, {4}}", operand.pointer, spell(operand.offset),
                 spell(operand.strides[0]), spell(operand.strides[1]), spell(operand.strides[2]));
}

TensorMapSpec rowsMap(llvm::StringRef name, const Strided &operand, sym::Shape sizes, int boxRows) {
  return {.name = name.str(),
          .pointer = operand.pointer,
          .dtype = operand.dtype,
          .byteOffset = 2 * operand.offset,
          .sizes = std::move(sizes),
          .byteStrides = {2 * operand.strides[2], 2 * operand.strides[1], 2 * operand.strides[0]},
          .box = {64, boxRows, 1, 1}};
}

std::vector<Candidate> attentionCandidates(const AttentionProblem &problem, const Gpu &gpu) {
  if (!isFusible(problem))
    return {};
  return problem.gradient ? attentionGradientCandidates(problem, gpu)
                          : Planner(problem, gpu).plan();
}

} // namespace ingot::cuda
