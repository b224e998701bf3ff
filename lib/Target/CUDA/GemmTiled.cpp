// The schedules of kernels/TiledGemm.cuh, which runs any problem.

#include "GemmSchedules.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

constexpr int kThreads = 256, kStages = 4;

struct Tile {
  int size, depth;
  double flopsPerMicrosecond; ///< Of one processor
};

llvm::SmallVector<Tile> tilesFor(DType dtype) {
  if (isHalf(dtype))
    return {{128, 32, 2.2e6}, {64, 64, 1.4e6}};
  if (dtype == DType::F32)
    return {{128, 16, 3.5e5}, {64, 16, 2.5e5}, {32, 32, 1.8e5}};
  return {{64, 16, 1.2e5}, {32, 32, 0.7e5}};
}

std::string spellAccess(const Matrix &matrix, const Tile &tile) {
  const DType dtype = matrix.operand.dtype;
  const bool alongK = matrix.depthStride == 1 || matrix.rowStride != 1;
  // Multiply-adds want k outermost in shared memory, so they transpose element by element.
  int vector = alongK && !isHalf(dtype)
                   ? 1
                   : std::min<int>(16 / byteSize(dtype), tile.size * tile.depth / kThreads);
  while (vector > 1 && !matrix.vectorizesAlong(alongK, vector))
    vector /= 2;
  return formatv("{{.alongK = {0}, .vector = {1}}", alongK, vector);
}

int sharedBytes(DType dtype, const Tile &tile) {
  const int sumBytes = byteSize(accumulatorType(dtype));
  const int operand = isHalf(dtype) ? 2 * (tile.size + 8) * (tile.depth + 8)
                                    : tile.depth * (tile.size * byteSize(dtype) + 16);
  const int parts = tile.size == 32 ? 4 : 1;
  return std::max(2 * kStages * operand, parts * sumBytes * tile.size * (tile.size + 8));
}

double estimate(const GemmProblem &problem, const Gpu &gpu, const Tile &tile) {
  constexpr double kLaunch = 3, kStepLatency = 0.3;
  const TypicalSizes sizes(problem);
  const double tiles = double(sizes.batches) * llvm::divideCeil(sizes.m, tile.size) *
                       llvm::divideCeil(sizes.n, tile.size);
  const double step = 2.0 * tile.size * tile.size * tile.depth / tile.flopsPerMicrosecond;
  const double steps = llvm::divideCeil(sizes.k, tile.depth) + 2;
  return kLaunch +
         std::max(steps * std::max(std::ceil(tiles / gpu.processors) * step, kStepLatency),
                  memoryMicroseconds(problem));
}

} // namespace

void addTiledSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to) {
  const DType dtype = problem.a.dtype;
  const Matrix a(problem.a, problem.m, problem.k), b(problem.b, problem.n, problem.k);
  for (const Tile &tile : tilesFor(dtype)) {
    if (problem.paired && tile.size % 64 != 0)
      continue;
    Candidate candidate;
    candidate.name = formatv("{0}_{1}x{1}", isHalf(dtype) ? "mma" : "fma", tile.size);
    candidate.header = "TiledGemm.cuh";
    candidate.minBlocksPerProcessor = 2;

    Launch &launch = candidate.launch;
    launch.grid[0] = sym::product(problem.batch) * sym::ceilDiv(problem.m, tile.size) *
                     sym::ceilDiv(problem.n, tile.size);
    launch.threads = kThreads;
    launch.sharedBytes = sharedBytes(dtype, tile);

    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr TiledSchedule schedule{{.size = {0}, .depth = {1},\n"
                    "    .a = {2}, .b = {3}};\n",
                    tile.size, tile.depth, spellAccess(a, tile), spellAccess(b, tile))
         << spellEpilogueForm(problem, problem.fetchedBytes > 0 && tile.size > 32 ? 4 : 1)
         << formatv(
                "tiledGemm<{0}, {1}, schedule, form, {2}>({3},\n    {4},\n    {5}, epilogue);\n",
                spell(dtype), spell(accumulatorType(dtype)), launch.sharedBytes,
                spellShape(problem), spellStridedOperand(problem, a),
                spellStridedOperand(problem, b));
    to.push_back({std::move(candidate), estimate(problem, gpu, tile)});
  }
}

} // namespace ingot::cuda::gemm
