// The schedules of kernels/Gemv.cuh, for a few rows of A.

#include "GemmSchedules.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

struct Schedule {
  int rows, groups, warps, loads;
};

/// The length along k that one load of a warp covers.
int chunkLength(DType dtype) { return 64 / byteSize(dtype); }

/// The shared memory that a prologue fills.
int64_t computedBytes(const GemmProblem &problem) {
  return (problem.m * problem.k).offset() * byteSize(problem.a.dtype);
}

/// Every block computes all of A, one row after another. That must cost less than a launch, and
/// leave room for several blocks on a processor.
bool affordsPrologue(const GemmProblem &problem) {
  return problem.m.offset() <= 2 && computedBytes(problem) <= 32 * 1024;
}

double estimate(const GemmProblem &problem, const Gpu &gpu, const Schedule &schedule) {
  constexpr double kLaunch = 1.2, kRoundLatency = 0.6;
  const TypicalSizes sizes(problem);
  const double blocks = double(sizes.batches) * llvm::divideCeil(sizes.n, 8 * schedule.groups);
  const double rounds =
      llvm::divideCeil(sizes.k, schedule.warps * schedule.loads * chunkLength(problem.a.dtype));
  const double waves = std::ceil(blocks * schedule.warps / (24.0 * gpu.processors));
  // Every block reads all of A, through its processor's cache.
  const double rereads = 1 + 0.03 * sizes.m / schedule.groups;
  const double reduction = 0.01 * std::abs(schedule.warps - 8);
  // Memory needs about sixteen warps on each processor to keep it busy. But a block that large
  // keeps the next kernel out, for as long as it has rounds to go.
  const double idle = std::max(0.0, 1 - blocks * schedule.warps / (15.0 * gpu.processors));
  const double crowding = schedule.warps == 16 && rounds > 1 ? 0.05 : 0;
  const double streaming = memoryMicroseconds(problem) * (rereads + 0.2 * idle + crowding);
  return kLaunch + reduction + std::max(streaming, waves * rounds * kRoundLatency);
}

Candidate describe(const GemmProblem &problem, const Gpu &gpu, const Schedule &schedule) {
  const DType dtype = problem.a.dtype;
  Candidate candidate;
  candidate.name = formatv("gemv_{0}_warps{1}", 8 * schedule.groups, schedule.warps);
  candidate.header = "Gemv.cuh";
  candidate.launch.grid[0] = sym::product(problem.batch) * sym::min(problem.m, 1) *
                             sym::ceilDiv(problem.n, 8 * schedule.groups);
  candidate.launch.threads = 32 * schedule.warps;

  std::string a;
  if (problem.prologue) {
    candidate.launch.sharedBytes = computedBytes(problem);
    a = formatv("computedOperand<{0}>(prologue, {1})", spell(dtype), spell(problem.k));
  } else {
    a = spellStridedOperand(problem, {problem.a, problem.m, problem.k});
  }

  // The first wave of a large grid starts while the kernels ahead of it leave memory idle. A small
  // grid starts sooner still, and would only take bandwidth from them.
  const int wave = 2 * gpu.processors;
  const int eagerBlocks = TypicalSizes(problem).n > 8 * schedule.groups * wave ? wave : 0;

  llvm::raw_string_ostream call(candidate.call);
  call << formatv("constexpr GemvSchedule schedule{{.rows = {0}, .groups = {1}, .warps = {2}, "
                  ".loads = {3},\n    .constant = {4}, .eagerBlocks = {5}};\n",
                  schedule.rows, schedule.groups, schedule.warps, schedule.loads,
                  problem.b.constant, eagerBlocks)
       << spellEpilogueForm(problem, 1)
       << formatv("gemv<{0}, {1}, schedule, form>({2},\n    {3},\n    {4}, epilogue);\n",
                  spell(dtype), spell(accumulatorType(dtype)), spellShape(problem), a,
                  spellStridedOperand(problem, {problem.b, problem.n, problem.k}));
  return candidate;
}

} // namespace

void addGemvSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to) {
  const DType dtype = problem.a.dtype;
  const int64_t rows = problem.m.range().max, unit = 16 / byteSize(dtype);
  if (!isFloat(dtype) || rows < 1 || rows > (isHalf(dtype) ? 16 : 8) || problem.k.range().min < 1 ||
      !Matrix(problem.b, problem.n, problem.k).vectorizesAlong(true, unit))
    return;
  if (problem.prologue ? !affordsPrologue(problem)
                       : !Matrix(problem.a, problem.m, problem.k).vectorizesAlong(true, unit))
    return;

  const int64_t chunks = llvm::divideCeil(TypicalSizes(problem).k, chunkLength(dtype));
  for (int groups : {1, 2}) {
    for (int warps : {8, 4, 16}) {
      const int runs = rows * (problem.paired ? 8 : 8 * groups) / problem.width;
      if ((problem.paired && groups != 2) || runs > 32 * warps ||
          (problem.prologue && 32 * warps != kPrologueTeam))
        continue;
      // Rounds of equal length, each with as many loads as registers allow.
      const int64_t most = isHalf(dtype) || rows <= 2 ? 8 / groups : 2;
      const int64_t each = llvm::divideCeil(chunks, warps);
      const int loads = llvm::divideCeil(each, llvm::divideCeil(each, most));
      const Schedule schedule{int(rows), groups, warps, loads};
      to.push_back({describe(problem, gpu, schedule), estimate(problem, gpu, schedule)});
    }
  }
}

} // namespace ingot::cuda::gemm
