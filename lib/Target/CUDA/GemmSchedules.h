// What the families of matrix products share. Each family lists the schedules of its main loop that
// can run a problem, with the time that it expects them to take.

#ifndef INGOT_TARGET_CUDA_GEMMSCHEDULES_H
#define INGOT_TARGET_CUDA_GEMMSCHEDULES_H

#include "ingot/Target/CUDA/Templates.h"

namespace ingot::cuda::gemm {

struct Estimate {
  Candidate candidate;
  double microseconds;
};

/// The problem's sizes for the cost model, which must guess those that are dynamic. All are
/// positive.
struct TypicalSizes {
  explicit TypicalSizes(const GemmProblem &problem);

  /// The tiles of `rows` rows that cover m.
  double tilesDown(int rows) const;

  int64_t batches, m, n, k;
  int64_t groups = 0; ///< Those that have rows
};

/// An operand's last two axes: its rows, which run along m or n, and k.
struct Matrix {
  Matrix(const Strided &operand, sym::Expr rows, sym::Expr depth);

  bool contiguousAlong(bool k) const;
  /// Whether it is contiguous along that axis, and each line starts at a multiple of `elements`.
  bool alignedAlong(bool k, int64_t elements) const;
  /// Whether each line also has a multiple of `elements`.
  bool vectorizesAlong(bool k, int64_t elements) const;

  const Strided &operand;
  sym::Expr rows, depth, rowStride, depthStride;
};

/// Neighbouring batch axes that an operand steps through with one stride.
struct BatchAxis {
  sym::Expr size, stride;
  std::string coordinate; ///< As CUDA C++, from the flat `batch`
};

/// Innermost first, without the axes that the operand is broadcast along. Groups count as B's
/// batch.
llvm::SmallVector<BatchAxis> batchAxes(const GemmProblem &problem, const Strided &operand);

/// The time to read the operands and the epilogue's inputs, and to write its outputs, once.
double memoryMicroseconds(const GemmProblem &problem);

/// The tiles of `rows` rows that cover m, or with groups the most that there can be.
sym::Expr tilesDown(const GemmProblem &problem, int rows);
/// What a kernel needs for its table of groups, beside its dynamic shared memory.
int groupTableBytes(const GemmProblem &problem);

/// Whether each tile of that many columns lies within one group of a convolution.
bool keepsToOneGroup(const GemmProblem &problem, int columns);

DType accumulatorType(DType operand);

// These print arguments of the main loops.
std::string spellPatches(const Patches &patches, sym::Expr n);
std::string spellShape(const GemmProblem &problem);
std::string spellEpilogueForm(const GemmProblem &problem, int depth);
std::string spellStridedOperand(const GemmProblem &problem, const Matrix &matrix);

void addHopperSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to);
void addGemvSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to);
void addPackedSchedules(const GemmProblem &problem, const Gpu &gpu, Encoding encoding,
                        std::vector<Estimate> &to);
/// Adds at least one, whatever the problem.
void addTiledSchedules(const GemmProblem &problem, const Gpu &gpu, std::vector<Estimate> &to);

} // namespace ingot::cuda::gemm

#endif
