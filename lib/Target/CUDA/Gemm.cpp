// Ranks the schedules of all families of matrix products.

#include "GemmSchedules.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cmath>

using llvm::formatv;

namespace ingot::cuda {
namespace gemm {

/// A guess that is too large wastes a few microseconds, and one that is too small wastes a share of
/// a long time, so dynamic sizes count as fairly large.
static int64_t typical(sym::Expr size) {
  constexpr int64_t kGuess = 1024;
  const int64_t value = size.evaluate([&](const sym::Atom &symbol) {
    return std::clamp(kGuess, symbol.range.min, symbol.range.max);
  });
  return std::max<int64_t>(value, 1);
}

TypicalSizes::TypicalSizes(const GemmProblem &problem)
    : batches(typical(sym::product(problem.batch))), m(typical(problem.m)), n(typical(problem.n)),
      k(typical(problem.k)) {
  // With very many rows all tiles do about as well, so the choice is made where it matters.
  constexpr int64_t kMostDynamicRows = 8192;
  if (!problem.m.isConstant() && !problem.patches)
    m = std::clamp(kMostDynamicRows, std::min(m, problem.m.range().min), m);
  groups = problem.groups ? std::clamp<int64_t>(problem.groups->count, 1, m) : 0;
}

double TypicalSizes::tilesDown(int rows) const {
  if (groups == 0)
    return llvm::divideCeil(m, rows);
  // Groups differ in size, so an average one that just fills its tiles says nothing good.
  const double average = double(m) / groups / rows;
  return groups * (std::ceil(0.75 * average) + std::ceil(1.25 * average)) / 2;
}

sym::Expr tilesDown(const GemmProblem &problem, int rows) {
  const sym::Expr dense = sym::ceilDiv(problem.m, rows);
  return problem.groups ? sym::min(dense + problem.groups->count, problem.m) : dense;
}

int groupTableBytes(const GemmProblem &problem) {
  return problem.groups ? llvm::alignTo(8 * (problem.groups->count + 2), 128) : 0;
}

Matrix::Matrix(const Strided &operand, sym::Expr rows, sym::Expr depth)
    : operand(operand), rows(rows), depth(depth), rowStride(operand.strides.end()[-2]),
      depthStride(operand.strides.back()) {}

bool Matrix::contiguousAlong(bool k) const {
  return k ? depthStride == 1 || depth == 1 : rowStride == 1 || rows == 1;
}

bool Matrix::alignedAlong(bool k, int64_t elements) const {
  auto aligned = [&](sym::Expr value) { return sym::provablyMultiple(value, elements); };
  return contiguousAlong(k) && aligned(operand.offset) && aligned(k ? rowStride : depthStride) &&
         llvm::all_of(llvm::ArrayRef(operand.strides).drop_back(2), aligned);
}

bool Matrix::vectorizesAlong(bool k, int64_t elements) const {
  return alignedAlong(k, elements) && sym::provablyMultiple(k ? depth : rows, elements);
}

llvm::SmallVector<BatchAxis> batchAxes(const GemmProblem &problem, const Strided &operand) {
  if (problem.groups && operand.strides.size() == 3 && operand.strides[0] != 0)
    return {{problem.groups->count, operand.strides[0], "batch"}};
  llvm::SmallVector<BatchAxis> axes;
  sym::Expr inner = 1;
  for (int axis = problem.batch.size() - 1; axis >= 0; --axis) {
    sym::Expr size = problem.batch[axis];
    const sym::Expr stride = operand.strides[axis];
    while (axis > 0 && operand.strides[axis - 1] == stride * size)
      size = size * problem.batch[--axis];
    if (stride != 0) {
      std::string coordinate = "batch";
      if (inner != 1)
        coordinate += formatv(" / u32({0})", spell(inner));
      if (axis > 0)
        coordinate += formatv(" % u32({0})", spell(size));
      axes.push_back({size, stride, coordinate});
    }
    inner = inner * size;
  }
  return axes;
}

double memoryMicroseconds(const GemmProblem &problem) {
  constexpr double kBytesPerMicrosecond = 2.8e6;
  const TypicalSizes sizes(problem);
  auto elements = [&](const Strided &operand, int64_t rows) {
    double count = double(rows) * sizes.k;
    for (const BatchAxis &axis : batchAxes(problem, operand))
      count *= problem.groups ? sizes.groups : typical(axis.size);
    return count;
  };
  const std::optional<Patches> &patches = problem.patches;
  double a = elements(problem.a, sizes.m);
  if (patches)
    a = std::min<double>(a, typical(patches->images * sym::product(patches->input) *
                                    patches->channels * patches->groups));
  const double operands = a + elements(problem.b, sizes.n);
  const double results = double(sizes.batches) * sizes.m * sizes.n;
  return (operands * byteSize(problem.a.dtype) +
          results * (problem.fetchedBytes + problem.storedBytes)) /
         kBytesPerMicrosecond;
}

DType accumulatorType(DType operand) {
  return isFloat(operand) ? computeType(operand) : DType::I64;
}

bool keepsToOneGroup(const GemmProblem &problem, int columns) {
  return !problem.patches || problem.patches->groups == 1 ||
         sym::provablyMultiple(problem.n, problem.patches->groups * columns);
}

std::string spellPatches(const Patches &patches, sym::Expr n) {
  auto axis = [&](int i) -> std::string {
    return formatv("{{.input = int({0}), .output = int({1}), .window = {2}, .stride = {3}, "
                   ".padding = {4}, .dilation = {5}}",
                   spell(patches.input[i]), spell(patches.output[i]), patches.window[i],
                   patches.strides[i], patches.padding[i], patches.dilation[i]);
  };
  return formatv("const Patches patches{{.groups = {0}, .channels = int({1}), .features = {2},\n"
                 "    .y = {3},\n    .x = {4}};\n",
                 patches.groups, spell(patches.channels), spell(sym::floorDiv(n, patches.groups)),
                 axis(0), axis(1));
}

std::string spellShape(const GemmProblem &problem) {
  if (problem.groups)
    return formatv("GroupedShape<{0}>{{{1}, {2}, {3}, {4}}", problem.groups->count,
                   problem.groups->ends, spell(problem.m), spell(problem.n), spell(problem.k));
  return formatv("GemmShape{{{0}, {1}, {2}, {3}}", spell(sym::product(problem.batch)),
                 spell(problem.m), spell(problem.n), spell(problem.k));
}

std::string spellEpilogueForm(const GemmProblem &problem, int depth) {
  return formatv("constexpr EpilogueForm form{{.width = {0}, .paired = {1}, .depth = {2}};\n",
                 problem.width, problem.paired, depth);
}

std::string spellStridedOperand(const GemmProblem &problem, const Matrix &matrix) {
  std::string start = matrix.operand.pointer;
  if (matrix.operand.offset != 0)
    start += formatv(" + ({0})", spell(matrix.operand.offset));
  for (const BatchAxis &axis : batchAxes(problem, matrix.operand))
    start += formatv(" + {0} * i64({1})", axis.coordinate, spell(axis.stride));
  return formatv("stridedOperand([=](u32 batch) {{ return {0}; }, {1}, {2})", start,
                 spell(matrix.rowStride), spell(matrix.depthStride));
}

} // namespace gemm

std::vector<Candidate> gemmCandidates(const GemmProblem &problem, const Gpu &gpu) {
  std::vector<gemm::Estimate> estimates;
  constexpr int64_t kMostGroups = 2048; // Their table must fit in shared memory
  if (problem.groups && problem.groups->count > kMostGroups)
    return {};
  if (problem.encoding)
    gemm::addPackedSchedules(problem, gpu, *problem.encoding, estimates);
  else if (!problem.groups && !problem.patches)
    gemm::addGemvSchedules(problem, gpu, estimates);
  if (!problem.prologue && !problem.encoding) {
    gemm::addHopperSchedules(problem, gpu, estimates);
    // The tiled kernel has not beaten another on any problem measured, so it comes after them.
    const size_t others = estimates.size();
    gemm::addTiledSchedules(problem, gpu, estimates);
    double slowest = 0;
    for (size_t i = 0; i < others; ++i)
      slowest = std::max(slowest, estimates[i].microseconds);
    for (gemm::Estimate &tiled : llvm::drop_begin(estimates, others))
      tiled.microseconds += slowest;
  }
  llvm::sort(estimates, [](const gemm::Estimate &a, const gemm::Estimate &b) {
    return std::tie(a.microseconds, a.candidate.name) < std::tie(b.microseconds, b.candidate.name);
  });

  std::vector<Candidate> candidates;
  for (gemm::Estimate &estimate : estimates)
    candidates.push_back(std::move(estimate.candidate));
  return candidates;
}

} // namespace ingot::cuda
