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
  bool tensorCores;
  double flopsPerMicrosecond; ///< Of one processor
};

llvm::SmallVector<Tile> tilesFor(const GemmProblem &problem) {
  const DType dtype = problem.a.dtype;
  if (isHalf(dtype))
    return {{128, 32, true, 2.2e6}, {64, 64, true, 1.4e6}};
  if (dtype == DType::F32 && problem.tf32)
    return {{128, 16, true, 0.9e6}, {64, 32, true, 0.6e6}};
  if (dtype == DType::F32)
    return {{128, 16, false, 3.5e5}, {64, 16, false, 2.5e5}, {32, 32, false, 1.8e5}};
  return {{64, 16, false, 1.2e5}, {32, 32, false, 0.7e5}};
}

std::string spellAccess(DType dtype, const Tile &tile, bool alongK,
                        llvm::function_ref<bool(int)> vectorizes) {
  // Multiply-adds want k outermost in shared memory, so they transpose element by element.
  int vector = alongK && !tile.tensorCores
                   ? 1
                   : std::min<int>(16 / byteSize(dtype), tile.size * tile.depth / kThreads);
  while (vector > 1 && !vectorizes(vector))
    vector /= 2;
  return formatv("{{.alongK = {0}, .vector = {1}}", alongK, vector);
}

/// An operand, as the kernel's schedule and its call spell it.
struct Operand {
  std::string access, argument;
};

Operand describeMatrix(const GemmProblem &problem, const Matrix &matrix, const Tile &tile) {
  const bool alongK = matrix.depthStride == 1 || matrix.rowStride != 1;
  // A group may start at any row.
  const bool ragged = problem.groups && &matrix.operand == &problem.a && !alongK;
  return {
      spellAccess(matrix.operand.dtype, tile, alongK,
                  [&](int vector) { return !ragged && matrix.vectorizesAlong(alongK, vector); }),
      spellStridedOperand(problem, matrix)};
}

Operand describePatches(const Strided &images, const Patches &patches, const Tile &tile) {
  auto vectorizes = [&](int vector) {
    return sym::provablyMultiple(images.offset, vector) &&
           sym::provablyMultiple(patches.channels, vector);
  };
  return {spellAccess(images.dtype, tile, true, vectorizes),
          formatv("PatchOperand<{0}>{{{1} + ({2}), patches}", spell(images.dtype), images.pointer,
                  spell(images.offset))};
}

int sharedBytes(DType dtype, const Tile &tile) {
  const int sumBytes = byteSize(accumulatorType(dtype));
  const int bytes = byteSize(dtype);
  const int alongK = tile.size * (tile.depth * bytes + 16);
  const int operand = tile.tensorCores ? std::max(alongK, tile.depth * (tile.size + 8) * bytes)
                                       : tile.depth * (tile.size * bytes + 16);
  const int parts = tile.size == 32 ? 4 : 1;
  return std::max(2 * kStages * operand, parts * sumBytes * tile.size * (tile.size + 8));
}

double estimate(const GemmProblem &problem, const Gpu &gpu, const Tile &tile) {
  constexpr double kLaunch = 3, kStepLatency = 0.3;
  const TypicalSizes sizes(problem);
  const double tiles =
      sizes.batches * sizes.tilesDown(tile.size) * llvm::divideCeil(sizes.n, tile.size);
  const double step = 2.0 * tile.size * tile.size * tile.depth / tile.flopsPerMicrosecond;
  const double steps = llvm::divideCeil(sizes.k, tile.depth) + 2;
  return kLaunch +
         std::max(steps * std::max(std::ceil(tiles / gpu.processors) * step, kStepLatency),
                  memoryMicroseconds(problem));
}

} // namespace

void addTiledSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to) {
  const DType dtype = problem.a.dtype;
  for (const Tile &tile : tilesFor(problem)) {
    if ((problem.paired && tile.size % 64 != 0) || !keepsToOneGroup(problem, tile.size))
      continue;
    Candidate candidate;
    candidate.name = formatv("{0}_{1}x{1}", tile.tensorCores ? "mma" : "fma", tile.size);
    candidate.header = "TiledGemm.cuh";
    candidate.minBlocksPerProcessor = 2;

    Launch &launch = candidate.launch;
    launch.grid[0] = sym::product(problem.batch) * tilesDown(problem, tile.size) *
                     sym::ceilDiv(problem.n, tile.size);
    launch.threads = kThreads;
    launch.sharedBytes = sharedBytes(dtype, tile);

    const Operand a = problem.patches
                          ? describePatches(problem.a, *problem.patches, tile)
                          : describeMatrix(problem, {problem.a, problem.m, problem.k}, tile);
    const Operand b = describeMatrix(problem, {problem.b, problem.n, problem.k}, tile);
    llvm::raw_string_ostream call(candidate.call);
    call << formatv("constexpr TiledSchedule schedule{{.size = {0}, .depth = {1}, "
                    ".tensorCores = {2},\n    .a = {3}, .b = {4}};\n",
                    tile.size, tile.depth, tile.tensorCores, a.access, b.access)
         << (problem.patches ? spellPatches(*problem.patches, problem.n) : "")
         << spellEpilogueForm(problem, problem.fetchedBytes > 0 && tile.size > 32 ? 4 : 1)
         << formatv(
                "tiledGemm<{0}, {1}, schedule, form, {2}>({3},\n    {4},\n    {5}, epilogue);\n",
                spell(dtype), spell(accumulatorType(dtype)), launch.sharedBytes,
                spellShape(problem), a.argument, b.argument);
    to.push_back({std::move(candidate), estimate(problem, gpu, tile)});
  }
}

} // namespace ingot::cuda::gemm
