// The schedules of kernels/HopperGemm.cuh, and their cost model. docs/gemm.md says how its
// constants were measured.

#include "GemmTma.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using llvm::divideCeil;
using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

constexpr int kSharedBytes = 227 * 1024;
constexpr double kCachedBytes = 20e6; ///< What L2 keeps of a tensor from one kernel to the next
constexpr int kFewestStages = 3, kMostStages = 16;

/// The cost model's constants, in microseconds.
namespace cost {
constexpr double kLaunch = 1.14;
constexpr double kBlock = 1e-3; ///< For each block of a wave, which the next kernel waits behind
constexpr double kCluster = 0.3;
constexpr double kPingPong = 1.3; ///< A factor: its instructions read more shared memory
constexpr double kRestart = 0.39; ///< Between waves that are not persistent

// For one layer.
constexpr double kProduct = 1.81e-5;  ///< For each element of the tile
constexpr double kRow = 4.4e-4;       ///< For each row of a box, in one processor's TMA
constexpr double kPatchRow = 1.36e-3; ///< More, for each row of an im2col box
constexpr double kL2Row = 9.5e-6;     ///< For each row that any processor loads
constexpr double kUnshared = 1.8;     ///< A factor on that, if neighbours are at different k
constexpr double kStep = 0.113;       ///< The least that a step takes, with all its layers

// For one tile.
constexpr double kSumByte = 2.19e-5;        ///< To store sums in shared memory
constexpr double kSentSum = 1.93e-4;        ///< To send one to another block
constexpr double kFetch = 0.58;             ///< A round trip to memory
constexpr double kInstruction = 1.08e-3;    ///< Of the epilogue, while products run
constexpr double kLastInstruction = 4.6e-4; ///< Once they have ended
} // namespace cost

/// The time of work that overlaps. It is more than the longest part's when others come close.
double overlapped(std::initializer_list<double> parts) {
  double sum = 0;
  for (double part : parts)
    sum += part * part * part * part;
  return std::sqrt(std::sqrt(sum));
}

/// The fields of the kernel's HopperSchedule, and the depth of its EpilogueForm.
struct Schedule {
  int rows, columns;
  int clusterM = 1, clusterN = 1, splits = 1;
  bool pingPong = false;
  int loadedRows = 0, layers = 1, stages = 0, finishers = 0, depth = 1;
  bool persistent = false, roundSums = false, backwards = false;

  int teams() const { return pingPong ? 2 : 1; }
  int teamWarps() const { return pingPong ? 4 : rows / 16; }
  int warps() const { return teams() * teamWarps() + finishers + 1; }
  int cluster() const { return clusterM * clusterN * splits; }
  int layerBytes() const { return (loadedRows + columns) * kLayerRowBytes; }

  int sharedBytes() const {
    const int sums = rows * (columns + 8) * (roundSums ? 2 : 4);
    const int ring = stages * layers * layerBytes() + (rows - loadedRows) * kLayerRowBytes;
    return 1024 + std::max(ring, sums) + (persistent || splits > 1 ? sums : 0) +
           8 * (2 * stages + 3 * teams());
  }

  std::string name() const {
    std::string name = formatv("wgmma_{0}x{1}{2}", rows, columns, pingPong ? "_pingpong" : "");
    if (clusterM * clusterN > 1)
      name += formatv("_cluster{0}x{1}", clusterM, clusterN);
    if (splits > 1)
      name += formatv("_split{0}", splits);
    return name;
  }
};

class HopperSchedules {
public:
  HopperSchedules(const GemmProblem &problem, const Gpu &gpu, TmaOperand a, TmaOperand b)
      : problem(problem), gpu(gpu), a(std::move(a)), b(std::move(b)), sizes(problem),
        layerDepth(kLayerRowBytes / byteSize(problem.a.dtype)) {}

  void addAll(std::vector<Estimate> &to) const {
    auto add = [&](Schedule schedule) {
      if (complete(schedule))
        to.push_back({describe(schedule), estimate(schedule)});
    };
    for (int columns : {256, 224, 192, 160, 128, 64}) {
      add({.rows = 128, .columns = columns});
      if (columns == 256 || columns == 192) {
        add({.rows = 128, .columns = columns, .clusterM = 2});
        add({.rows = 128, .columns = columns, .clusterN = 2});
      }
    }
    add({.rows = 128, .columns = 128, .pingPong = true});
    add({.rows = 128, .columns = 128, .clusterM = 2, .pingPong = true});
    add({.rows = 128, .columns = 128, .clusterN = 2, .pingPong = true});
    add({.rows = 64, .columns = 256, .clusterM = 2, .pingPong = true});
    if (problem.patches && problem.patches->groups > 1)
      for (int columns : {48, 32, 16})
        add({.rows = 128, .columns = columns});
    for (int rows : {192, 256})
      for (int columns : {128, 64})
        add({.rows = rows, .columns = columns});
    add({.rows = 192, .columns = 96});
    for (int columns : {256, 192, 128, 96, 64, 48, 32, 16})
      add({.rows = 64, .columns = columns});
    for (int columns : {128, 64, 32})
      for (int splits : {2, 4})
        add({.rows = 64, .columns = columns, .splits = splits});
  }

private:
  sym::Expr blocks(const Schedule &s) const {
    return sym::product(problem.batch) * tilesDown(problem, s.rows * s.clusterM) *
           sym::ceilDiv(problem.n, s.columns * s.clusterN) * s.cluster();
  }

  int64_t steps(const Schedule &s) const {
    return divideCeil(sizes.k, layerDepth * s.layers * s.splits);
  }

  /// Fills in what follows from the tile and the cluster, or says that they cannot run the problem.
  bool complete(Schedule &s) const {
    s.layers = s.rows == 64 && s.columns <= 128 && sizes.k >= 4 * layerDepth * s.splits ? 2 : 1;
    if ((problem.paired && s.columns % 64 != 0) || (problem.groups && s.cluster() > 1) ||
        (problem.patches && s.clusterN > 1) || !keepsToOneGroup(problem, s.columns) ||
        problem.k.range().min <= layerDepth * s.layers * (s.splits - 1))
      return false;
    const int64_t mostRows = problem.m.range().max;
    const bool fewRows =
        mostRows < s.rows && mostRows > 0 && a.kind == TmaOperand::AlongK && s.clusterN == 1;
    s.loadedRows = fewRows ? llvm::alignTo(mostRows, 8) : s.rows;
    s.persistent = s.splits == 1 && !sym::provablyLessEqual(blocks(s), gpu.processors);
    if (s.pingPong && !s.persistent)
      return false;
    s.roundSums = problem.roundable && isHalf(problem.a.dtype) && s.splits == 1 &&
                  s.rows * s.columns > 64 * 64;
    // A product that narrows a large tensor usually follows the kernel that wrote it, whose last
    // rows are still in L2. It then ends where the next kernel begins.
    s.backwards = s.persistent && !problem.patches && !problem.groups && sizes.k > sizes.n &&
                  double(sizes.m) * sizes.k * byteSize(problem.a.dtype) > kCachedBytes;
    // One or two for each of the four schedulers. The largest tiles leave registers for three.
    s.finishers = s.pingPong                        ? 3
                  : s.rows == 64                    ? 4
                  : s.columns > 192 || s.rows > 128 ? 3
                  : s.columns > 128                 ? 4
                                                    : 8;
    s.depth = epilogueDepth(s);

    s.stages =
        s.persistent ? kMostStages : std::clamp<int64_t>(steps(s), kFewestStages, kMostStages);
    while (s.sharedBytes() + groupTableBytes(problem) > kSharedBytes && s.stages >= kFewestStages)
      --s.stages;
    return s.stages >= kFewestStages;
  }

  /// The calls of the epilogue that each of a warp's threads would make if it had the tile alone.
  int runs(const Schedule &s) const {
    return divideCeil(s.rows / s.splits * s.columns, 32 * problem.width * (problem.paired ? 2 : 1));
  }

  /// Depth hides the latency of fetches, and costs registers and instruction cache.
  int epilogueDepth(const Schedule &s) const {
    const int elements = problem.width * (problem.paired ? 2 : 1);
    const int spareBytes = s.warps() <= 12 ? 256 : s.warps() <= 16 ? 128 : 64;
    const int byRegisters = spareBytes / (elements * std::max(problem.fetchedBytes, 2));
    const int byCode =
        (s.finishers < 4 && !s.pingPong ? 1024 : 640) / (elements * (problem.epilogueCost + 2));
    const int byWork =
        divideCeil(runs(s), s.finishers + (s.persistent && !s.pingPong ? 0 : s.teamWarps()));
    const int most = problem.fetchedBytes > 0 || problem.width <= 2 ? 16 : 8;
    const unsigned depth = std::min({byRegisters, byCode, int(llvm::PowerOf2Ceil(byWork)), most});
    return std::max(llvm::bit_floor(depth), 1u);
  }

  /// One tile's main loop, while `busy` blocks share the L2 cache.
  double multiplyTime(const Schedule &s, double busy) const {
    const double area = s.rows * s.columns;
    const double patchRows = a.kind == TmaOperand::Im2col ? s.rows * a.boxesInLayer() : 0;
    const int rowsA = a.rowsInLayer(s.loadedRows), rowsB = b.rowsInLayer(s.columns);
    const double unshared = s.splits > 1 && sizes.tilesDown(s.rows) > 2 ? cost::kUnshared : 1;
    const int rowsFromL2 = rowsA / s.clusterN + rowsB / s.clusterM;
    const double layer = overlapped(
        {cost::kProduct * area, cost::kRow * (rowsA + rowsB) + cost::kPatchRow * patchRows,
         cost::kL2Row * unshared * busy * rowsFromL2, cost::kStep / s.layers});
    return steps(s) * s.layers * layer;
  }

  static double storeTime(const Schedule &s) {
    return cost::kSumByte * s.rows * s.columns * (s.roundSums ? 2 : 4);
  }

  /// One tile's epilogue. The first fetches of the last tile come before its sums.
  double finishTime(const Schedule &s, bool last) const {
    const int patches = divideCeil(runs(s), s.depth);
    const int warps =
        last || s.pingPong ? std::min(s.teamWarps() + s.finishers, patches) : s.finishers;
    const int rounds = divideCeil(patches, warps), warpsPerScheduler = divideCeil(warps, 4);
    const int perElement =
        problem.epilogueCost + problem.fetchedBytes + (problem.width > 1 ? 3 : 6);
    const int instructions = s.depth * problem.width * (problem.paired ? 2 : 1) * perElement;
    const double instruction = last ? cost::kLastInstruction : cost::kInstruction;
    return rounds * warpsPerScheduler * instructions * instruction +
           (problem.fetchedBytes > 0 ? (rounds - last) * cost::kFetch : 0);
  }

  double estimate(const Schedule &s) const {
    const double clusters = sizes.batches * sizes.tilesDown(s.rows * s.clusterM) *
                            divideCeil(sizes.n, s.columns * s.clusterN);
    // A cluster lies within one group of about 16 processors, so large ones leave some over.
    const int wholeClusters = gpu.processors / s.cluster();
    const double slots = wholeClusters - (s.cluster() > 2 ? 3 : 0);
    // When the rows are dynamic, the last wave is half full on average.
    const double waves = problem.m.isConstant() || clusters < slots ? std::ceil(clusters / slots)
                                                                    : clusters / slots + 0.5;

    const double multiply = multiplyTime(s, clusters * s.cluster() / waves);
    const double store = storeTime(s), finish = finishTime(s, false);
    const double wave = (s.pingPong ? overlapped({multiply, store + finish}) * cost::kPingPong
                                    : overlapped({multiply + store, finish})) +
                        (s.splits > 1 ? cost::kRestart : 0);
    const double exchange = (s.cluster() > 1 ? cost::kCluster : 0) +
                            cost::kSentSum * s.rows * s.columns * (s.splits - 1) / s.splits;
    const double compute = multiply + store + (waves - 1) * wave + exchange + finishTime(s, true);
    return cost::kLaunch + cost::kBlock * std::min(clusters, slots) * s.cluster() +
           overlapped({compute, memoryMicroseconds(problem)});
  }

  Candidate describe(const Schedule &s) const {
    Candidate candidate;
    candidate.name = s.name();
    candidate.header = "HopperGemm.cuh";

    Launch &launch = candidate.launch;
    launch.grid[0] = blocks(s);
    launch.blocksPerProcessor = s.persistent ? 1 : 0;
    launch.threads = 32 * s.warps();
    launch.sharedBytes = s.sharedBytes();
    launch.cluster = s.cluster();
    launch.tensorMaps = {a.tensorMap(s.loadedRows, s.clusterN), b.tensorMap(s.columns, s.clusterM)};

    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr HopperSchedule schedule{{.rows = {0}, .columns = {1}, "
                    ".loadedRows = {2},\n    .layers = {3}, .stages = {4}, .clusterM = {5}, "
                    ".clusterN = {6}, .splits = {7},\n    .finishers = {8}, .persistent = {9}, "
                    ".roundSums = {10}, .backwards = {11},\n    .pingPong = {12}};\n",
                    s.rows, s.columns, s.loadedRows, s.layers, s.stages, s.clusterM, s.clusterN,
                    s.splits, s.finishers, s.persistent, s.roundSums, s.backwards, s.pingPong)
         << spellEpilogueForm(problem, s.depth) << a.declarations
         << formatv(
                "hopperGemm<{0}, schedule, form, {1}>({2},\n    {3},\n    {4},\n    epilogue);\n",
                spell(problem.a.dtype), launch.sharedBytes, spellShape(problem), a.argument,
                b.argument);
    return candidate;
  }

  const GemmProblem &problem;
  const Gpu &gpu;
  const TmaOperand a, b;
  const TypicalSizes sizes;
  const int layerDepth;
};

} // namespace

void addHopperSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to) {
  // TMA's coordinates are 32-bit, and so is the kernel's arithmetic on them.
  const TypicalSizes sizes(problem);
  if (!gpu.hopper ||
      !(isHalf(problem.a.dtype) || (problem.a.dtype == DType::F32 && problem.tf32)) ||
      std::max({sizes.m, sizes.n, sizes.k}) > (int64_t(1) << 30))
    return;
  const std::optional<TmaOperand> a = TmaOperand::ofA(problem), b = TmaOperand::ofB(problem);
  if (a && b)
    HopperSchedules(problem, gpu, *a, *b).addAll(to);
}

} // namespace ingot::cuda::gemm
