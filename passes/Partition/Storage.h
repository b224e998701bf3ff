// Which values a kernel computes by name, and which are recomputed inside their users.

#ifndef INGOT_PASSES_PARTITION_STORAGE_H
#define INGOT_PASSES_PARTITION_STORAGE_H

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/External.h"
#include "ingot/Support/Target.h"

namespace ingot::partition {

/// A read of a stored value. It has no position if that depends on data or on a branch.
struct Read {
  mlir::Value tensor;
  std::optional<sym::Expr> position;
};

class Storage {
public:
  Storage(mlir::Block &body, Target target, bool fuse);

  /// Arguments and globals are stored too.
  bool isStored(mlir::Value value) const;
  /// Whether `op` has a static shape and depends on weights alone.
  bool isConstant(mlir::Operation *op) const { return constants.contains(op); }

  /// What `op` reads for its element at `position`, through all that is recomputed. A reduction
  /// reads along the variable `column`.
  llvm::SmallVector<Read> readsOf(mlir::Operation *op, std::optional<sym::Expr> position) const;

private:
  void require(mlir::Value value);
  void requireOperands(mlir::Operation *op, Target target);
  void chooseByCost(mlir::Block &body, bool fuse);

  llvm::DenseSet<mlir::Value> stored;
  llvm::DenseSet<mlir::Operation *> constants;
};

inline sym::Expr column(sym::Expr columns) { return sym::Expr::variable("column", columns); }
inline sym::Expr row(sym::Expr rows) { return sym::Expr::variable("row", rows); }

} // namespace ingot::partition

#endif
