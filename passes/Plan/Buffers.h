// Decides which tensors of a scheduled function share memory.

#ifndef INGOT_PASSES_PLAN_BUFFERS_H
#define INGOT_PASSES_PLAN_BUFFERS_H

#include "ingot/Dialect/Kernel/Kernel.h"

namespace ingot {

class BufferAssignment {
public:
  explicit BufferAssignment(mlir::Block &body);

  /// The tensor whose buffer holds `tensor`: an argument, a global's read, or the first of the
  /// results that follow each other in one new buffer.
  mlir::Value homeOf(mlir::Value tensor) const;
  /// The output that serves as the new buffer of `home`, if one does.
  std::optional<unsigned> outputFor(mlir::Value home) const;

private:
  /// `first`, and the tensors that may update it in place, one after another.
  llvm::SmallVector<mlir::Value> chainFrom(mlir::Value first) const;
  void place(mlir::Value first, size_t definedAt);

  llvm::DenseMap<mlir::Value, size_t> lastUse;
  /// The result of the kernel that may update a tensor in place.
  llvm::DenseMap<mlir::Value, mlir::Value> successor;
  llvm::DenseMap<mlir::Value, mlir::Value> writtenTo;
  llvm::DenseMap<mlir::Value, unsigned> returnedAs; ///< The first output that it is
  llvm::DenseMap<mlir::Value, mlir::Value> homes;
  llvm::DenseMap<mlir::Value, unsigned> outputs;
};

} // namespace ingot

#endif
