// The schedules of kernels/HopperGemm.cuh, and their cost model. docs/gemm.md says how its
// constants were measured.

#include "GemmSchedules.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using llvm::divideCeil;
using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

constexpr int kStepDepth = 64;
constexpr int kSharedBytes = 227 * 1024;

/// An operand that TMA can address.
struct TmaOperand {
  Matrix matrix;
  bool transposed;
  llvm::SmallVector<BatchAxis> batch;
};

std::optional<TmaOperand> asTmaOperand(const GemmProblem &problem, const Matrix &matrix) {
  llvm::SmallVector<BatchAxis> batch = batchAxes(problem, matrix.operand);
  if (batch.size() > 3)
    return std::nullopt;
  if (matrix.alignedAlong(true, 8) && (matrix.rowStride != 0 || matrix.rows == 1))
    return TmaOperand{matrix, false, batch};
  if (matrix.alignedAlong(false, 8) && (matrix.depthStride != 0 || matrix.depth == 1))
    return TmaOperand{matrix, true, batch};
  return std::nullopt;
}

/// The fields of the kernel's HopperSchedule, and the depth of its EpilogueForm.
struct Schedule {
  int rows, columns;
  int clusterM = 1, clusterN = 1, splits = 1;
  int stages = 0, finishers = 0, depth = 1;
  bool persistent = false, roundSums = false;

  int cluster() const { return clusterM * clusterN * splits; }
  int stageBytes() const { return (rows + columns) * kStepDepth * 2; }
  int sumBytes() const { return rows * (columns + 8) * (roundSums ? 2 : 4); }

  int sharedBytes() const {
    const int ring = stages * stageBytes();
    const bool sumsInRing = !persistent && splits == 1;
    return 1024 + (sumsInRing ? std::max(ring, sumBytes()) : ring + sumBytes()) + 16 * (stages + 1);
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
      : problem(problem), gpu(gpu), a(std::move(a)), b(std::move(b)), sizes(problem) {}

  void addAll(std::vector<Estimate> &to) const {
    auto add = [&](Schedule schedule) {
      if (complete(schedule))
        to.push_back({describe(schedule), estimate(schedule)});
    };
    for (int columns : {256, 192, 128, 96, 64}) {
      add({.rows = 128, .columns = columns});
      if (columns >= 128) {
        add({.rows = 128, .columns = columns, .clusterM = 2});
        add({.rows = 128, .columns = columns, .clusterN = 2});
      }
    }
    for (int columns : {128, 96, 64, 48, 32, 16})
      add({.rows = 64, .columns = columns});
    for (int columns : {64, 32})
      for (int splits : {2, 4})
        add({.rows = 64, .columns = columns, .splits = splits});
  }

private:
  sym::Expr blocks(const Schedule &s) const {
    return sym::product(problem.batch) * sym::ceilDiv(problem.m, s.rows * s.clusterM) *
           sym::ceilDiv(problem.n, s.columns * s.clusterN) * s.cluster();
  }

  double waves(const Schedule &s) const {
    const double clusters = double(sizes.batches) * divideCeil(sizes.m, s.rows * s.clusterM) *
                            divideCeil(sizes.n, s.columns * s.clusterN);
    return std::ceil(clusters / (gpu.processors / s.cluster()));
  }

  int64_t steps(const Schedule &s) const { return divideCeil(sizes.k, kStepDepth * s.splits); }

  /// Fills in what follows from the tile and the cluster, or says that they cannot run the problem.
  bool complete(Schedule &s) const {
    if ((problem.paired && s.columns % 64 != 0) ||
        problem.k.range().min <= kStepDepth * (s.splits - 1))
      return false;
    s.persistent = s.splits == 1 && !sym::provablyLessEqual(blocks(s), gpu.processors);
    s.roundSums = problem.roundable && s.splits == 1 && s.rows * s.columns > 64 * 64;
    // Registers allow 12 warps beside the widest tiles, and 16 beside the others.
    s.finishers = s.columns > 192 ? 3 : s.rows == 128 ? 7 : 4;

    const int runs = s.rows / s.splits * s.columns / problem.width / (problem.paired ? 2 : 1);
    const int threads = 32 * (s.finishers + (s.persistent ? 0 : s.rows / 16));
    const int deepest = problem.width <= 2 ? 16 : problem.epilogueCost > 8 ? 4 : 8;
    s.depth = std::min<int>(llvm::PowerOf2Ceil(divideCeil(runs, threads)), deepest);

    s.stages = s.persistent ? 12 : std::clamp<int64_t>(steps(s), 3, 12);
    while (s.sharedBytes() > kSharedBytes && s.stages >= 3)
      --s.stages;
    return s.stages >= 3;
  }

  double estimate(const Schedule &s) const {
    const double area = s.rows * s.columns;
    const double step = std::max({area * 2.06e-5, s.stageBytes() / 80e3, 0.1});
    const double finish = area / s.splits * (4 + problem.epilogueCost + 2 * problem.fetchedBytes) *
                          1.0e-5 * (s.finishers < 4 ? 4.0 / 3 : 1);
    const double tile = steps(s) * step + area * 1e-5;
    const double start = 1.5 + (s.cluster() > 1 ? 0.3 : 0) + (s.splits > 1 ? area * 3e-4 : 0);
    const double busy = tile + (waves(s) - 1) * std::max(tile, finish);
    return start + std::max(busy, memoryMicroseconds(problem)) + finish / 3;
  }

  /// `sharers` blocks each load one part of a tile of `extent` rows.
  static TensorMapSpec tensorMap(const char *name, const TmaOperand &operand, int extent,
                                 int sharers) {
    const Matrix &matrix = operand.matrix;
    TensorMapSpec map;
    map.name = name;
    map.pointer = matrix.operand.pointer;
    map.dtype = matrix.operand.dtype;
    map.byteOffset = 2 * matrix.operand.offset;
    if (operand.transposed) {
      map.sizes = {matrix.rows, matrix.depth};
      map.box = {std::min(extent & -extent, 64), kStepDepth / sharers};
    } else {
      map.sizes = {matrix.depth, matrix.rows};
      map.box = {kStepDepth, extent / sharers};
    }
    map.swizzleBytes = 2 * map.box[0];
    // An axis of size 1 comes with a stride of 0, which a tensor map cannot have.
    const sym::Expr stride = operand.transposed ? matrix.depthStride : matrix.rowStride;
    map.byteStrides = {stride == 0 ? 16 * sym::ceilDiv(map.sizes[0], 8) : 2 * stride};
    for (const BatchAxis &axis : operand.batch) {
      map.sizes.push_back(axis.size);
      map.byteStrides.push_back(2 * axis.stride);
      map.box.push_back(1);
    }
    return map;
  }

  static std::string spellOperand(const TmaOperand &operand, const TensorMapSpec &map) {
    auto coordinates = llvm::map_range(
        operand.batch, [](const BatchAxis &axis) -> llvm::StringRef { return axis.coordinate; });
    return formatv("tmaOperand</*Transposed=*/{0}, /*Constant=*/{1}>({2}, "
                   "[=](u32 batch, auto use) {{ use({3}); })",
                   operand.transposed, operand.matrix.operand.constant, map.name,
                   llvm::join(coordinates, ", "));
  }

  Candidate describe(const Schedule &s) const {
    Candidate candidate;
    candidate.name = s.name();
    candidate.header = "HopperGemm.cuh";

    Launch &launch = candidate.launch;
    launch.grid[0] = blocks(s);
    launch.blocksPerProcessor = s.persistent ? 1 : 0;
    launch.threads = 32 * (s.rows / 16 + s.finishers + 1);
    launch.sharedBytes = s.sharedBytes();
    launch.cluster = s.cluster();
    launch.tensorMaps = {tensorMap("mapA", a, s.rows, s.clusterN),
                         tensorMap("mapB", b, s.columns, s.clusterM)};

    llvm::raw_string_ostream call(candidate.call);
    call << formatv(
                "constexpr HopperSchedule schedule{{.rows = {0}, .columns = {1}, .stages = {2},\n"
                "    .clusterM = {3}, .clusterN = {4}, .splits = {5}, .finishers = {6},\n"
                "    .persistent = {7}, .roundSums = {8}};\n",
                s.rows, s.columns, s.stages, s.clusterM, s.clusterN, s.splits, s.finishers,
                s.persistent, s.roundSums)
         << spellEpilogueForm(problem, s.depth)
         << formatv("HopperGemm<{0}, schedule, form, {1}>({2}).run(\n    {3},\n    {4},\n"
                    "    epilogue);\n",
                    spell(problem.a.dtype), launch.sharedBytes, spellShape(problem),
                    spellOperand(a, launch.tensorMaps[0]), spellOperand(b, launch.tensorMaps[1]));
    return candidate;
  }

  const GemmProblem &problem;
  const Gpu &gpu;
  const TmaOperand a, b;
  const TypicalSizes sizes;
};

} // namespace

void addHopperSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to) {
  // TMA's coordinates are 32-bit, and so is the kernel's arithmetic on them.
  const TypicalSizes sizes(problem);
  if (!gpu.hopper || !isHalf(problem.a.dtype) ||
      std::max({sizes.m, sizes.n, sizes.k}) > (int64_t(1) << 30))
    return;
  std::optional<TmaOperand> a = asTmaOperand(problem, {problem.a, problem.m, problem.k});
  std::optional<TmaOperand> b = asTmaOperand(problem, {problem.b, problem.n, problem.k});
  if (a && b)
    HopperSchedules(problem, gpu, *a, *b).addAll(to);
}

} // namespace ingot::cuda::gemm
