// The operators that ingot knows.
//
// The rows live in lib/Dialect/Aten/ops/*.def, one file per family:
//
//   OPERATOR("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor")
//   OPERATOR_WITH(MayReturnInput, "einsum(str equation, Tensor[] tensors, ...) -> Tensor")
//   IN_PLACE("normal_.default", "normal_functional.default")
//   VIEW(Permute, Always, "permute(Tensor(a) self, int[] dims) -> Tensor(a)")
//
// The in-place, `out=` and `_foreach_` forms of a functional row, and the `_copy` form of a view,
// follow by rule. IN_PLACE is for the few whose functional form has an unrelated name.

#ifndef INGOT_DIALECT_ATEN_OPERATORTABLE_H
#define INGOT_DIALECT_ATEN_OPERATORTABLE_H

#include "ingot/Dialect/Aten/Schema.h"

#include "llvm/ADT/ArrayRef.h"

namespace ingot::aten {

/// What an operator does to storage.
enum class Role {
  /// Reads its arguments and returns fresh tensors. Only these reach the decompose pass.
  Functional,
  /// Computes `functional` and stores the result in its first argument.
  InPlace,
  /// Computes `functional` and stores the results in its last arguments.
  Out,
  /// Returns elements of its argument, chosen as `view` says. `aliasing` says if they are shared.
  View,
  /// Returns a fresh `self` with `src` in the elements that `view` chooses.
  Scatter,
  /// `copy_` stores `src`, broadcast and cast, in `self`; `copy` returns what it would store.
  Copy,
  /// Makes the run fail unless its argument is true.
  Assert,
  /// Yields a number, checks one or renames a tensor. The importer folds these away.
  Folded,
};

/// Where a functional operator's schema leaves something out.
enum class Trait {
  None,
  /// Some calls return a view of an argument, as `einsum("ij->ji")` does.
  MayReturnInput,
  /// Writes `running_mean` and `running_var` when it normalizes by the batch's own statistics.
  UpdatesRunningStats,
  /// Two equal calls give different results.
  Random,
};

/// Which elements of its argument a view holds.
enum class ViewKind {
  Reshape, ///< All of them in row-major order, cast to the result's dtype.
  Permute,
  Expand,
  Meshgrid,
  Slice,
  Split, ///< One slice per result.
  Select,
  Unbind,
  Diagonal,
  Unfold,
  Strided, ///< Addresses the storage, whatever its argument's shape.
  Bitcast,
};

/// When a view's result shares its argument's storage. Schemas mark most of these `Tensor(a)`.
enum class Aliasing {
  Always,
  Never,
  /// `reshape`: if strides can express the result.
  IfViewable,
  /// `ravel`: if its argument is contiguous.
  IfContiguous,
  /// `to`, `contiguous`: if dtype and strides stay, and no copy is asked for.
  IfUnchanged,
};

struct Operator {
  Schema schema;
  /// The stem of the .def file that holds the row.
  llvm::StringRef family;
  Role role = Role::Functional;
  Trait trait = Trait::None;
  ViewKind view = ViewKind::Reshape;
  Aliasing aliasing = Aliasing::Never;
  /// For Role::InPlace and Role::Out.
  const Operator *functional = nullptr;
  /// Made by rule, so PyTorch may know it by another overload name, or not at all.
  bool derived = false;

  llvm::StringRef name() const { return schema.name; }
};

/// Finds "add.Tensor" or "relu.default". Returns null if there is no such row.
const Operator *lookupOperator(llvm::StringRef name);

/// Every row whose name begins with `baseName` and a dot, in the table's order.
llvm::ArrayRef<const Operator *> lookupOverloads(llvm::StringRef baseName);

/// Every row, derived ones included, sorted by name.
llvm::ArrayRef<const Operator *> allOperators();

/// The family of the rows that `declareOperator` adds.
constexpr llvm::StringLiteral kDeclaredFamily = "Declared";

/// Adds a row that `lookupOperator` alone finds, in place of any that was declared by that name.
const Operator &declareOperator(Schema schema);

} // namespace ingot::aten

#endif
