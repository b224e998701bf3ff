// Computes elements of a fusion's tensors, by following index maps back to its operands.

#ifndef INGOT_PASSES_SCHEDULE_EVALUATOR_H
#define INGOT_PASSES_SCHEDULE_EVALUATOR_H

#include "Loops.h"

#include "ingot/Dialect/Kernel/Kernel.h"

namespace ingot::schedule {

/// A fusion, and the kernel that it is becoming.
struct Job {
  kernel::FusionOp fusion;
  kernel::FuncOp kernel;
  Target target;
  /// The code that reports the failure of a gather, scatter or assertion.
  llvm::function_ref<int64_t(mlir::Operation *)> faultCode;

  mlir::Block &body() { return fusion.getBody().front(); }
  mlir::ValueRange results() { return body().getTerminator()->getOperands(); }
  /// The buffer of an argument of the fusion's block.
  mlir::Value inputBuffer(mlir::Value argument);
  mlir::Value resultBuffer(size_t index);
  mlir::Value faultBuffer();
  bool faults = false;
};

class Evaluator : public Loops {
public:
  Evaluator(Job &job, mlir::Block &body, int64_t width)
      : Loops(body, job.kernel.getLoc(), job.target, width), job(job) {}

  /// A 16-bit element may come with more precision than its type has.
  mlir::Value at(mlir::Value tensor, sym::Expr position);
  mlir::Value rounded(mlir::Value tensor, sym::Expr position);

  /// Stores an element of the fusion's result number `index`, or for a scatter, one of its updates.
  void storeResult(size_t index, sym::Expr position);
  void reportFault(mlir::Operation *op);
  /// The type that `count` elements are combined in, one after another.
  DType accumulatorType(prim::Combiner combiner, DType dtype, sym::Expr count) const;
  /// `total` combined with an element of `source`.
  mlir::Value accumulate(prim::Combiner combiner, DType wide, mlir::Value total, mlir::Value source,
                         sym::Expr position);

private:
  void update(prim::ScatterOp scatter, sym::Expr position);
  mlir::Value compute(mlir::Operation *op, sym::Expr position);
  mlir::Value computeMap(prim::MapOp map, sym::Expr position);
  mlir::Value computeReduce(prim::ReduceOp reduce, sym::Expr position);
  mlir::Value computeGather(prim::GatherOp gather, sym::Expr position);
  mlir::Value computePad(prim::PadOp pad, sym::Expr position);
  mlir::Value computeConcat(prim::ConcatOp concat, sym::Expr position);

  mlir::Value areWithin(llvm::ArrayRef<mlir::Value> places, llvm::ArrayRef<int64_t> axes,
                        llvm::ArrayRef<sym::Expr> shape);
  mlir::Value laneByLane(mlir::Value tensor, sym::Expr position);
  /// Whether all lanes fall on the same side of each bound of `shape`.
  bool lanesAgree(llvm::ArrayRef<sym::Expr> indices, llvm::ArrayRef<sym::Expr> shape) const;
  mlir::Value atOrElse(mlir::Value tensor, sym::Shape indices, int64_t lanes,
                       llvm::function_ref<mlir::Value()> otherwise);

  Job &job;
};

/// Whether the operator that `op` is part of lets it skip a rounding, or be approximate.
bool mayBeLoose(mlir::Operation *op);

/// Fills the job's kernel with its main loop.
void buildMainLoop(Job &job);
void buildGemm(Job &job);
void buildAttention(Job &job);
void buildSortedScatter(Job &job, prim::ScatterOp scatter);
/// Fills the block of a gemm's prologue, which computes the [rows, columns] tensor `lhs`.
void buildPrologue(Job &job, mlir::Block &body, mlir::Value lhs);

/// The widest vector of at most `limit` lanes that tiles `size` exactly.
int64_t widthDividing(sym::Expr size, int64_t limit = 8);
/// Adds to `region` a block that takes `indices` i64s.
mlir::Block &addBlock(mlir::Region &region, int indices);

} // namespace ingot::schedule

#endif
