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
constexpr int kFewestStages = 3, kMostStages = 16;

/// The fields of the kernel's HopperSchedule, and the depth of its EpilogueForm.
struct Schedule {
  int rows, columns;
  int clusterM = 1, clusterN = 1, splits = 1;
  int loadedRows = 0, layers = 1, stages = 0, finishers = 0, depth = 1;
  bool persistent = false, roundSums = false;

  int warps() const { return rows / 16 + finishers + 1; }
  int cluster() const { return clusterM * clusterN * splits; }
  int layerBytes() const { return (loadedRows + columns) * kLayerRowBytes; }

  int sharedBytes() const {
    const int sums = rows * (columns + 8) * (roundSums ? 2 : 4);
    const int ring = stages * layers * layerBytes() + (rows - loadedRows) * kLayerRowBytes;
    return 1024 + std::max(ring, sums) + (persistent || splits > 1 ? sums : 0) + 16 * (stages + 1);
  }

  std::string name() const {
    std::string name = formatv("wgmma_{0}x{1}", rows, columns);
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
    for (int columns : {192, 128, 64})
      add({.rows = 192, .columns = columns});
    for (int columns : {128, 64})
      add({.rows = 256, .columns = columns});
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

  double waves(const Schedule &s) const {
    const double clusters = sizes.batches * sizes.tilesDown(s.rows * s.clusterM) *
                            divideCeil(sizes.n, s.columns * s.clusterN);
    return std::ceil(clusters / (gpu.processors / s.cluster()));
  }

  int64_t steps(const Schedule &s) const {
    return divideCeil(sizes.k, layerDepth * s.layers * s.splits);
  }

  /// Fills in what follows from the tile and the cluster, or says that they cannot run the problem.
  bool complete(Schedule &s) const {
    s.layers = s.rows == 64 && s.columns <= 128 && sizes.k >= 4 * layerDepth * s.splits ? 2 : 1;
    if ((problem.paired && s.columns % 64 != 0) || (problem.groups && s.cluster() > 1) ||
        (problem.patches && s.clusterN > 1) ||
        problem.k.range().min <= layerDepth * s.layers * (s.splits - 1))
      return false;
    const int64_t mostRows = problem.m.range().max;
    const bool fewRows =
        mostRows < s.rows && mostRows > 0 && a.kind == TmaOperand::AlongK && s.clusterN == 1;
    s.loadedRows = fewRows ? llvm::alignTo(mostRows, 8) : s.rows;
    s.persistent = s.splits == 1 && !sym::provablyLessEqual(blocks(s), gpu.processors);
    s.roundSums = problem.roundable && isHalf(problem.a.dtype) && s.splits == 1 &&
                  s.rows * s.columns > 64 * 64;
    // One or two for each of the four schedulers. The largest tiles leave registers for three.
    s.finishers = s.rows == 64 ? 4 : s.columns > 192 || s.rows > 128 ? 3 : s.columns > 128 ? 4 : 8;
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
    const int byCode = (s.finishers < 4 ? 1024 : 640) / (elements * (problem.epilogueCost + 2));
    const int byWork = divideCeil(runs(s), s.finishers + (s.persistent ? 0 : s.rows / 16));
    const int most = problem.fetchedBytes > 0 || problem.width <= 2 ? 16 : 8;
    const unsigned depth = std::min({byRegisters, byCode, int(llvm::PowerOf2Ceil(byWork)), most});
    return std::max(llvm::bit_floor(depth), 1u);
  }

  double estimate(const Schedule &s) const {
    const double area = s.rows * s.columns;
    const double step =
        std::max({area * 2.06e-5, s.layerBytes() / 110e3, s.rows * a.boxesInLayer() * 1e-3, 0.07});
    const double finish = area / s.splits * (4 + problem.epilogueCost + 2 * problem.fetchedBytes) *
                          1.0e-5 * (s.finishers < 4 ? 4.0 / 3 : 1);
    const double tile = steps(s) * s.layers * step + area * 1e-5;
    const double start = 1.5 + (s.cluster() > 1 ? 0.3 : 0) + (s.splits > 1 ? area * 3e-4 : 0);
    const double busy = tile + (waves(s) - 1) * std::max(tile, finish);
    return start + std::max(busy, memoryMicroseconds(problem)) + finish / 3;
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
                    ".roundSums = {10}};\n",
                    s.rows, s.columns, s.loadedRows, s.layers, s.stages, s.clusterM, s.clusterN,
                    s.splits, s.finishers, s.persistent, s.roundSums)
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
