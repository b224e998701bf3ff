// The schedules of kernels/PackedGemv.cuh and kernels/PackedGemm.cuh, for quantized weights.

#include "GemmSchedules.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using llvm::divideCeil;
using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

constexpr int kBandColumns = 16, kTileDepth = 64;

/// The cost model's constants, in microseconds.
namespace cost {
constexpr double kLaunch = 1.2, kCluster = 0.6;
constexpr double kRoundTrip = 0.7;      ///< To memory
constexpr double kByte = 1 / 2.8e6;     ///< From memory
constexpr double kCachedByte = 1 / 4e4; ///< From L2, for one processor
constexpr double kDecode = 0.011;       ///< A tile, for one processor
constexpr double kStep = 0.15;          ///< The least that a block's step takes
// A tile's product with one row, for one processor.
constexpr double kWgmma = 3.1e-4, kMma = 6e-4, kFma = 1e-2;
} // namespace cost

/// The fields of PackedGemvSchedule.
struct VectorSchedule {
  int rows, bands, warps, loads;
};

/// The fields of PackedSchedule.
struct TileSchedule {
  int rows, warps, bands, splits;
  int layers = 1, stages = 0;

  int columns() const { return warps * bands * kBandColumns; }
};

class PackedSchedules {
public:
  PackedSchedules(const GemmProblem &problem, const Gpu &gpu, Encoding encoding)
      : problem(problem), gpu(gpu), sizes(problem), encoding(encoding), dtype(problem.a.dtype),
        a(problem.a, problem.m, problem.k), aligned(a.vectorizesAlong(true, 16 / byteSize(dtype))),
        wgmma(gpu.hopper && isHalf(dtype)), tiles(divideCeil(sizes.k, kTileDepth)),
        tileBytes(encoding == Encoding::Int4 ? 576 : 1024),
        processorBytes(1024 * (gpu.arch == 90   ? 226
                               : gpu.arch == 80 ? 162
                                                : 98)) {}

  void addVectors(std::vector<Estimate> &to) const {
    const int64_t rows = problem.m.range().max;
    // Every block computes all of a prologue, which must cost less than a launch.
    if (problem.groups || rows < 1 || rows > (problem.prologue ? 2 : 8) ||
        stagedBytes(rows) > (problem.prologue ? 40 * 1024 : processorBytes - 18 * 1024))
      return;
    for (int bands : {1, 2}) {
      for (int warps : {4, 8, 16}) {
        const int runs = rows * kBandColumns * (problem.paired ? 1 : bands) / problem.width;
        if ((problem.paired && bands != 2) || runs > 32 * warps ||
            (problem.prologue && 32 * warps != kPrologueTeam))
          continue;
        // Rounds of equal length, each with as many loads as registers allow.
        const int64_t each = divideCeil(tiles, warps);
        const int most = (encoding == Encoding::Int4 || bands == 1 ? 8 : 4) / bands;
        const int loads = divideCeil(each, divideCeil(each, isHalf(dtype) ? most : 2));
        const VectorSchedule schedule{int(rows), bands, warps, loads};
        to.push_back({describe(schedule), estimate(schedule)});
      }
    }
  }

  void addTiles(std::vector<Estimate> &to) const {
    const int64_t mostRows = problem.m.range().max;
    for (int rows : {8, 16, 32, 64, 128}) {
      if ((rows > 8 && rows >= 2 * mostRows) || (rows > 32 && !isHalf(dtype)))
        continue;
      for (auto [warps, bands] : {std::pair(4, 1), std::pair(8, 1), std::pair(4, 2)}) {
        for (int splits : {1, 2, 4, 8}) {
          TileSchedule schedule{rows, warps, bands, splits};
          if (complete(schedule))
            to.push_back({describe(schedule), estimate(schedule)});
        }
      }
    }
  }

private:
  /// The template arguments that both kernels begin with.
  std::string spellTypes() const {
    llvm::StringRef name = nameOf(encoding);
    return formatv("{0}, Encoding::{1}{2}", spell(dtype), name.take_front().upper(),
                   name.drop_front());
  }

  double memoryTime() const {
    const double matrices = std::max(sizes.batches, sizes.groups);
    const double weights = matrices * divideCeil(sizes.n, kBandColumns) * tiles * tileBytes;
    const double others =
        sizes.k * byteSize(dtype) + sizes.n * double(problem.fetchedBytes + problem.storedBytes);
    return (weights + others * sizes.batches * sizes.m) * cost::kByte;
  }

  int64_t stagedBytes(int64_t rows) const {
    return rows * (tiles * kTileDepth * byteSize(dtype) + 16);
  }

  double estimate(const VectorSchedule &s) const {
    const double blocks = double(sizes.batches) * divideCeil(sizes.n, kBandColumns * s.bands);
    const double shares = std::ceil(blocks / gpu.processors);
    const double resident =
        std::clamp<int64_t>(processorBytes / stagedBytes(s.rows), 1, std::max(24 / s.warps, 1));
    const double rounds = divideCeil(tiles, s.warps * s.loads);
    const double waits = std::ceil(shares / resident) * rounds * cost::kRoundTrip;
    // A processor needs a few warps for each scheduler to decode at its full rate.
    const double decode = cost::kDecode * (1 + 4 / (s.warps * std::min(shares, resident)));
    const double work = s.bands * tiles * (decode + (isHalf(dtype) ? 0 : s.rows * cost::kFma));
    return cost::kLaunch + 0.01 * std::abs(s.warps - 8) +
           std::hypot(memoryTime(), waits,
                      shares * (work + stagedBytes(s.rows) * cost::kCachedByte));
  }

  Candidate describe(const VectorSchedule &s) const {
    const int columns = kBandColumns * s.bands;
    Candidate candidate;
    candidate.name = formatv("gemv_{0}_warps{1}", columns, s.warps);
    candidate.header = "PackedGemv.cuh";
    if (isHalf(dtype) && s.bands == 2)
      candidate.minBlocksPerProcessor = (encoding == Encoding::Int4 ? 24 : 32) / s.warps;
    candidate.launch.grid[0] =
        sym::product(problem.batch) * sym::min(problem.m, 1) * sym::ceilDiv(problem.n, columns);
    candidate.launch.threads = 32 * s.warps;
    candidate.launch.sharedBytes = stagedBytes(s.rows);

    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr PackedGemvSchedule schedule{{.rows = {0}, .bands = {1}, "
                    ".warps = {2},\n    .loads = {3}, .aligned = {4}, .eagerBlocks = {5}};\n",
                    s.rows, s.bands, s.warps, s.loads, aligned, 4 * gpu.processors)
         << spellEpilogueForm(problem, 1)
         << formatv("packedGemv<{0}, schedule, form>({1},\n    {2},\n    {3}, epilogue);\n",
                    spellTypes(), spellShape(problem),
                    problem.prologue ? "prologue" : spellStridedOperand(problem, a),
                    problem.b.pointer);
    return candidate;
  }

  int sharedBytes(const TileSchedule &s) const {
    const int layer = s.rows * kTileDepth * byteSize(dtype) + s.warps * s.bands * tileBytes;
    return 1024 + std::max(s.stages * s.layers * layer, 4 * s.rows * (s.columns() + 4));
  }

  int64_t steps(const TileSchedule &s) const { return divideCeil(tiles, s.layers * s.splits); }

  /// The blocks that a processor should hold.
  static int residents(const TileSchedule &s) { return s.rows * s.columns() > 64 * 64 ? 2 : 4; }

  /// Fills in what follows from the tile, or says that it cannot run the problem.
  bool complete(TileSchedule &s) const {
    constexpr int kFewestStages = 3, kMostStages = 8;
    s.layers = isHalf(dtype) && s.rows <= 32 && s.bands == 1 ? 2 : 1;
    if (s.splits > 1 && (!gpu.hopper || problem.groups || tiles < 2 * s.layers * s.splits))
      return false;
    s.stages = std::clamp<int64_t>(steps(s) + 1, kFewestStages, kMostStages);
    while (s.stages > kFewestStages && residents(s) * (sharedBytes(s) + 1024) > processorBytes)
      --s.stages;
    return sharedBytes(s) + groupTableBytes(problem) <= processorBytes;
  }

  double estimate(const TileSchedule &s) const {
    const double blocks =
        sizes.batches * sizes.tilesDown(s.rows) * divideCeil(sizes.n, s.columns()) * s.splits;
    const double shares = std::ceil(blocks / gpu.processors);
    const double waves = std::ceil(shares / residents(s));
    const double product = s.rows * (wgmma           ? cost::kWgmma
                                     : isHalf(dtype) ? cost::kMma * (s.bands == 1 ? 1.5 : 1)
                                                     : cost::kFma / s.bands);
    const double bands = s.warps * s.bands;
    const double bytes = s.rows * kTileDepth * byteSize(dtype) + bands * tileBytes;
    // Blocks overlap their decoding, products and loads with each other's, but not their own.
    const double alone = cost::kStep + s.layers * bands * (cost::kDecode + product);
    const double shared =
        s.layers * std::hypot(bands * cost::kDecode, bands * product, bytes * cost::kCachedByte);
    const double step = std::max(alone, cost::kRoundTrip / (s.stages - 1));
    const double loop = steps(s) * std::max(waves * step, shares * shared);
    const double finish = cost::kRoundTrip + 4 * s.rows * s.columns() * cost::kCachedByte +
                          (s.splits > 1 ? cost::kCluster : 0);
    return cost::kLaunch + waves * finish + std::hypot(loop, memoryTime());
  }

  Candidate describe(const TileSchedule &s) const {
    Candidate candidate;
    candidate.name = formatv("{0}_{1}x{2}_warps{3}",
                             wgmma           ? "wgmma"
                             : isHalf(dtype) ? "mma"
                                             : "fma",
                             s.rows, s.columns(), s.warps);
    if (s.splits > 1)
      candidate.name += formatv("_split{0}", s.splits);
    candidate.header = "PackedGemm.cuh";
    candidate.minBlocksPerProcessor = 2;
    Launch &launch = candidate.launch;
    launch.grid[0] = sym::product(problem.batch) * tilesDown(problem, s.rows) *
                     sym::ceilDiv(problem.n, s.columns()) * s.splits;
    launch.threads = 32 * s.warps;
    launch.sharedBytes = sharedBytes(s);
    launch.cluster = s.splits;

    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr PackedSchedule schedule{{.rows = {0}, .warps = {1}, .bands = {2}, "
                    ".layers = {3},\n    .stages = {4}, .splits = {5}, .wgmma = {6}, "
                    ".aligned = {7}};\n",
                    s.rows, s.warps, s.bands, s.layers, s.stages, s.splits, wgmma, aligned)
         << spellEpilogueForm(problem, problem.fetchedBytes > 0 && s.rows >= 32 * s.splits ? 4 : 1)
         << formatv("packedGemm<{0}, schedule, form, {1}>({2},\n    {3},\n    {4}, epilogue);\n",
                    spellTypes(), launch.sharedBytes, spellShape(problem),
                    spellStridedOperand(problem, a), problem.b.pointer);
    return candidate;
  }

  const GemmProblem &problem;
  const Gpu &gpu;
  const TypicalSizes sizes;
  const Encoding encoding;
  const DType dtype;
  const Matrix a;
  const bool aligned, wgmma;
  const int64_t tiles; ///< Along k
  const int tileBytes;
  const int processorBytes; ///< Of shared memory
};

} // namespace

void addPackedSchedules(const GemmProblem &problem, const Gpu &gpu, Encoding encoding,
                        std::vector<Estimate> &to) {
  const PackedSchedules schedules(problem, gpu, encoding);
  schedules.addVectors(to);
  if (!problem.prologue)
    schedules.addTiles(to);
}

} // namespace ingot::cuda::gemm
