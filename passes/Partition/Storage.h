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

/// How far kernels are merged.
enum class Fusing {
  Nothing,
  Producers, ///< With the kernels that they read from
  Siblings,  ///< And with those that read the same, for which more is recomputed
};

class Storage {
public:
  Storage(mlir::Block &body, const mlir::SymbolTable &globals, Target target, Fusing fusing);

  /// Arguments and globals are stored too.
  bool isStored(mlir::Value value) const;
  /// Whether `op` has a static shape and depends on weights alone.
  bool isConstant(mlir::Operation *op) const { return constants.contains(op); }

  /// What `op` reads for its element at `position`, through all that is recomputed. A reduction
  /// reads along the variable `column`.
  llvm::SmallVector<Read> readsOf(mlir::Operation *op, std::optional<sym::Expr> position) const;
  /// How many operations a kernel gains with `op`: itself, and all that it recomputes.
  size_t operationsOf(mlir::Operation *op) const;

private:
  void require(mlir::Value value);
  void requireOperands(mlir::Operation *op, Target target);
  void chooseByCost(mlir::Block &body, Fusing fusing);
  /// Whether a kernel that recomputes `op` moves no more bytes than one that loads its result.
  bool readsNoMoreThanItsSize(mlir::Operation *op) const;

  llvm::DenseSet<mlir::Value> stored;
  llvm::DenseSet<mlir::Operation *> constants;
};

/// At plausible sizes.
inline int64_t bytesOf(mlir::Value value) {
  return prim::estimate(prim::typeOf(value).getNumElements()) * byteSize(prim::dtypeOf(value));
}

inline sym::Expr column(sym::Expr columns) { return sym::Expr::variable("column", columns); }
inline sym::Expr row(sym::Expr rows) { return sym::Expr::variable("row", rows); }

} // namespace ingot::partition

#endif
