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
constexpr double kLaunch = 1.2;
constexpr double kClusterWarp = 0.075;    ///< For each warp of a cluster, which starts as one
constexpr double kRoundTrip = 0.7;        ///< To memory
constexpr double kByte = 1 / 2.8e6;       ///< From memory
constexpr double kStreamedByte = 1 / 6e4; ///< From L2 to one processor, while it multiplies
constexpr double kAwaitedByte = 1 / 2e4;  ///< The same, with nothing else to do
constexpr double kDecode = 0.011;         ///< A tile, for one processor
constexpr double kStep = 0.3;             ///< What a block's step takes beside its tiles
// A tile's product with one row, for one processor.
constexpr double kWgmma = 3.1e-4, kMma = 6e-4, kFma = 1e-2;
} // namespace cost

/// The fields of PackedGemvSchedule, and the blocks that a processor holds.
struct VectorSchedule {
  int rows, bands, warps;
  int loads = 0, residents = 1;

  int columns() const { return bands * kBandColumns; }
};

/// The same for PackedSchedule.
struct TileSchedule {
  int rows, warps, bands, splits;
  int layers = 4, stages = 0, residents = 2;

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
        VectorSchedule schedule{int(rows), bands, warps};
        if (complete(schedule))
          to.push_back({describe(schedule), estimate(schedule)});
      }
    }
  }

  void addTiles(std::vector<Estimate> &to) const {
    const int64_t mostRows = problem.m.range().max;
    for (int rows : {8, 16, 32, 64, 128}) {
      if ((rows > 8 && rows / 2 >= mostRows) || (rows > 32 && !isHalf(dtype)))
        continue;
      // Each tile decodes the weights anew, which many short ones cannot afford.
      if (rows < 32 && !problem.groups && sizes.m > 512)
        continue;
      // Without wgmma, each warp loads all of A for itself, and should use it twice.
      for (auto [warps, bands] : {std::pair(4, 1), wgmma ? std::pair(8, 1) : std::pair(4, 2)}) {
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

  /// A kernel starts while the one before it ends, so its blocks go wherever there is room first,
  /// and crowd a few processors. Asking for this much shared memory spreads them out.
  int bytesThatAdmit(int residents) const { return processorBytes / (residents + 1) + 1024; }

  /// The most blocks that a processor runs, if they are spread evenly.
  int64_t shares(const VectorSchedule &s) const {
    return divideCeil(sizes.batches * divideCeil(sizes.n, s.columns()), gpu.processors);
  }

  /// Fills in what follows from the block's shape, or says that it cannot run the problem.
  bool complete(VectorSchedule &s) const {
    const int runs = s.rows * (problem.paired ? kBandColumns : s.columns()) / problem.width;
    if ((problem.paired && s.bands != 2) || runs > 32 * s.warps ||
        (problem.prologue && 32 * s.warps != kPrologueTeam))
      return false;
    // Any more warps would leave too few registers, and spills cost more than anything else.
    const int mostWarps = !isHalf(dtype)                               ? 16
                          : s.bands == 2 && encoding != Encoding::Int4 ? 24
                                                                       : 32;
    s.residents = std::clamp<int64_t>(processorBytes / stagedBytes(s.rows), 1,
                                      std::min<int64_t>(shares(s), mostWarps / s.warps));
    // Rounds of equal length.
    const int most = (isHalf(dtype) && s.residents * s.warps <= 16 ? 8 : 4) / s.bands;
    const int64_t each = divideCeil(tiles, s.warps);
    s.loads = divideCeil(each, divideCeil(each, most));
    return true;
  }

  double estimate(const VectorSchedule &s) const {
    const double rounds = divideCeil(shares(s), s.residents) * divideCeil(tiles, s.warps * s.loads);
    // A processor needs a few warps for each scheduler to decode at its full rate.
    const double decode = cost::kDecode * (1 + 4.0 / (s.warps * s.residents));
    const double work = s.bands * tiles * (decode + (isHalf(dtype) ? 0 : s.rows * cost::kFma));
    return cost::kLaunch + 0.01 * std::abs(s.warps - 8) +
           std::hypot(memoryTime(), rounds * cost::kRoundTrip,
                      shares(s) * (work + stagedBytes(s.rows) * cost::kAwaitedByte));
  }

  Candidate describe(const VectorSchedule &s) const {
    Candidate candidate;
    candidate.name = formatv("gemv_{0}_warps{1}", s.columns(), s.warps);
    candidate.header = "PackedGemv.cuh";
    candidate.minBlocksPerProcessor = s.residents;
    Launch &launch = candidate.launch;
    launch.grid[0] =
        sym::product(problem.batch) * sym::min(problem.m, 1) * sym::ceilDiv(problem.n, s.columns());
    launch.threads = 32 * s.warps;
    launch.sharedBytes = stagedBytes(s.rows);
    // Smaller blocks lose more by starting late than by crowding.
    if (shares(s) == 1 && s.warps == 16)
      launch.sharedBytes = std::max(launch.sharedBytes, bytesThatAdmit(1));

    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr PackedGemvSchedule schedule{{.rows = {0}, .bands = {1}, "
                    ".warps = {2},\n    .loads = {3}, .aligned = {4}};\n",
                    s.rows, s.bands, s.warps, s.loads, aligned)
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

  int64_t shares(const TileSchedule &s) const {
    const int64_t down = sizes.batches * static_cast<int64_t>(sizes.tilesDown(s.rows));
    return divideCeil(down * divideCeil(sizes.n, s.columns()) * s.splits, gpu.processors);
  }

  bool complete(TileSchedule &s) const {
    constexpr int kFewestStages = 3, kMostStages = 8;
    if (s.splits > 1 && (!gpu.hopper || problem.groups || tiles < 4 * s.splits))
      return false;
    // Large clusters find no room unless some of their blocks can share a processor.
    if (shares(s) == 1 && s.splits <= 2)
      s.residents = 1;
    const int room = processorBytes / s.residents - 1024 - groupTableBytes(problem);
    const int registers = std::min(2048 / (s.warps * s.residents), 255) - 48;
    // Steps as deep as will fit, since each waits for the whole block.
    s.stages = kFewestStages;
    while (s.layers > 1 &&
           (!isHalf(dtype) || sharedBytes(s) > room || tiles < 2 * s.layers * s.splits ||
            s.bands * (s.rows / 2 + 16 * s.layers) > registers))
      s.layers /= 2;
    s.stages = std::clamp<int64_t>(steps(s) + 1, kFewestStages, kMostStages);
    while (s.stages > kFewestStages && sharedBytes(s) > room)
      --s.stages;
    return sharedBytes(s) + groupTableBytes(problem) <= processorBytes;
  }

  double estimate(const TileSchedule &s) const {
    const double waves = divideCeil(shares(s), s.residents);
    const double product = s.rows * (wgmma           ? cost::kWgmma
                                     : isHalf(dtype) ? cost::kMma * (s.bands == 1 ? 1.5 : 1)
                                                     : cost::kFma / s.bands);
    const double bands = s.warps * s.bands;
    const double bytes = s.rows * kTileDepth * byteSize(dtype) + bands * tileBytes;
    // Blocks overlap their decoding, products and loads with each other's, but not their own.
    const double alone = cost::kStep + s.layers * bands * (cost::kDecode + product);
    const double shared =
        s.layers * std::hypot(bands * cost::kDecode, bands * product, bytes * cost::kStreamedByte);
    const double loop = steps(s) * std::max(waves * alone, shares(s) * shared);
    const double finish = cost::kRoundTrip + 6 * s.rows * s.columns() * cost::kStreamedByte +
                          (s.splits > 1 ? cost::kClusterWarp * s.splits * s.warps : 0);
    return cost::kLaunch + waves * finish + std::hypot(loop, memoryTime());
  }

  Candidate describe(const TileSchedule &s) const {
    Candidate candidate;
    candidate.name = formatv("{0}_{1}x{2}",
                             wgmma           ? "wgmma"
                             : isHalf(dtype) ? "mma"
                                             : "fma",
                             s.rows, s.columns());
    if (s.splits > 1)
      candidate.name += formatv("_split{0}", s.splits);
    candidate.header = "PackedGemm.cuh";
    candidate.minBlocksPerProcessor = s.residents;
    Launch &launch = candidate.launch;
    launch.grid[0] = sym::product(problem.batch) * tilesDown(problem, s.rows) *
                     sym::ceilDiv(problem.n, s.columns()) * s.splits;
    launch.threads = 32 * s.warps;
    launch.sharedBytes = sharedBytes(s);
    if (shares(s) <= s.residents && s.splits <= 2)
      launch.sharedBytes = std::max(launch.sharedBytes, bytesThatAdmit(s.residents));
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
