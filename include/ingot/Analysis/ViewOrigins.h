// Which storage each `!aten.tensor` lies in, and which storages are written.

#ifndef INGOT_ANALYSIS_VIEWORIGINS_H
#define INGOT_ANALYSIS_VIEWORIGINS_H

#include "ingot/Dialect/Aten/Aten.h"

namespace ingot {

/// A storage is named by its root: the argument, `aten.global` or fresh result that first refers
/// to it. Every other reference derives from a parent, as a view of it or as the result of writing
/// to it. Distinct arguments are taken not to overlap, which the runtime checks.
class ViewOrigins {
public:
  explicit ViewOrigins(mlir::Operation *function);

  /// Null for a root.
  mlir::Value getParent(mlir::Value reference) const { return derived.lookup(reference).parent; }
  mlir::Value getRoot(mlir::Value reference) const;

  /// Whether a call after `point` writes to the storage. A null point is the function's start.
  bool isWrittenAfter(mlir::Value reference, mlir::Operation *point) const;

private:
  struct Derivation {
    mlir::Value parent, root;
  };

  void visit(aten::CallOp call);
  void derive(mlir::Value reference, mlir::Value parent);

  llvm::DenseMap<mlir::Value, Derivation> derived;
  /// By root.
  llvm::DenseMap<mlir::Value, mlir::Operation *> lastWriters;
};

/// Whether a call is a `resize_` of an empty tensor, which gives it a storage.
bool isAllocation(aten::CallOp call);

/// The argument whose elements a result of a view operator holds, whether or not it copies them.
mlir::Value getViewSource(aten::CallOp call, unsigned result);

} // namespace ingot

#endif
