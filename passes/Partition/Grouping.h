// Which stored values share a kernel.

#ifndef INGOT_PASSES_PARTITION_GROUPING_H
#define INGOT_PASSES_PARTITION_GROUPING_H

#include "Storage.h"

#include "ingot/Dialect/Kernel/Kernel.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace ingot::partition {

/// The columns of a product that a member of its epilogue comes from.
struct Span {
  sym::Expr begin, end;
};

/// A future `kernel.fusion`.
struct Group {
  kernel::Kind kind;
  sym::Shape domain;
  /// The operations with stored results, and assertions, in program order.
  llvm::MapVector<mlir::Operation *, Span> members;
  bool paired = false;
  size_t operations = 0; ///< The members, and all that they recompute

  llvm::SetVector<Group *> producers;
  size_t place = 0; ///< In the order of launch
  /// For each value that it reads from another group: why the reader did not join that group.
  llvm::DenseMap<mlir::Value, llvm::StringRef> refusals{};
};

/// In an order in which they can run.
using Groups = std::vector<std::unique_ptr<Group>>;

Groups formGroups(mlir::Block &body, const Storage &storage, Target target, Fusing fusing);

/// Merges independent kernels that share an input or are tiny.
void mergeSiblings(Groups &order, const Storage &storage);

/// Such as "gemm_bias_gelu": the kind, then the operators that `body` computes.
std::string nameKernel(kernel::Kind kind, mlir::Block &body);

} // namespace ingot::partition

#endif
