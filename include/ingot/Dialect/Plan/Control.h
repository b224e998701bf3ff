// The operations of Control.td, and the sizes that they define.

#ifndef INGOT_DIALECT_PLAN_CONTROL_H
#define INGOT_DIALECT_PLAN_CONTROL_H

#include "ingot/Dialect/Plan/Plan.h"

#include "llvm/ADT/MapVector.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/ControlOps.h.inc"

namespace ingot::plan {

inline bool isControl(mlir::Operation *op) {
  return llvm::isa<FetchOp, AssignOp, CheckOp, LabelOp, JumpOp, CountOp, DeliverOp>(op);
}

/// Whether a call of `entry` runs in stages.
bool isStaged(EntryOp entry);

/// Every jump must have one label, and no work may mention a symbol before it is first set.
mlir::LogicalResult verifyControl(EntryOp entry);

/// The symbols of an entry that depend on data.
class DataSizes {
public:
  struct Definition {
    std::optional<sym::Expr> bound;
    /// Rises with the place in the entry where the symbol is last set. Never 0.
    size_t epoch = 0;
  };

  DataSizes() = default;
  explicit DataSizes(EntryOp entry);

  /// A symbol is defined once in each branch that can give it a value.
  void define(sym::Expr symbol, std::optional<sym::Expr> bound);
  /// By each symbol, in the order of their first definitions.
  const llvm::MapVector<sym::Expr, Definition> &all() const { return definitions; }

  /// The latest of the epochs of its symbols, or 0 if `size` does not depend on data.
  size_t epochOf(sym::Expr size) const;
  /// An expression of the inputs' sizes that `size` never exceeds.
  std::optional<sym::Expr> upperBound(sym::Expr size) const { return extreme(size, true); }

private:
  std::optional<sym::Expr> extreme(sym::Expr size, bool upper) const;
  std::optional<sym::Expr> extreme(const sym::Atom &atom, bool upper) const;

  llvm::MapVector<sym::Expr, Definition> definitions;
  size_t epochs = 0;
};

} // namespace ingot::plan

#endif
