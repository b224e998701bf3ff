// Decides which values of a differentiated function cross from the forward pass to the backward.

#ifndef INGOT_PASSES_AUTODIFF_PLACEMENT_H
#define INGOT_PASSES_AUTODIFF_PLACEMENT_H

#include "Training.h"

namespace ingot::autodiff {

/// A differentiated function. Its arguments are the inputs and then the outputs' gradients, and its
/// results the outputs and then the gradients.
struct Joint {
  explicit Joint(mlir::func::FuncOp function);

  mlir::ValueRange outputs() const { return terminator->getOperands().take_front(numOutputs); }
  mlir::ValueRange gradients() const { return terminator->getOperands().drop_front(numOutputs); }

  mlir::func::FuncOp function;
  mlir::Operation *terminator;
  unsigned numInputs = 0, numOutputs = 0;
  /// What the outputs and the effects need.
  llvm::DenseSet<mlir::Operation *> forward;
  /// What depends on an output's gradient, or is costly and not in `forward`. An operation in
  /// neither set can run on either side.
  llvm::DenseSet<mlir::Operation *> backward;
};

/// The values to save, in program order. The backward pass computes whatever else it needs from
/// them, the inputs and the weights. Reports a budget that cannot be met.
mlir::FailureOr<llvm::SmallVector<mlir::Value>> chooseSaved(const Joint &joint,
                                                            const SplitTrainingOptions &options);

} // namespace ingot::autodiff

#endif
