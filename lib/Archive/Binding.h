// Matching a node's arguments to a row of the operator table.

#ifndef INGOT_LIB_ARCHIVE_BINDING_H
#define INGOT_LIB_ARCHIVE_BINDING_H

#include "Json.h"
#include "ingot/Dialect/Aten/Aten.h"

namespace ingot::archive {

/// A value of the graph.
struct Item {
  enum Kind {
    Invalid,   ///< What made it could not be imported, and has been reported.
    Unknown,   ///< A detail of eager's layout that depends on data. Only assertions may use it.
    Literal,   ///< `literal`, which may be a symbolic integer.
    Condition, ///< A bool that `expr` gives.
    Scalar,    ///< A number in the 0-d tensor `value`. An integer's `expr` may be known as well.
    Tensor,
    List,
  };

  Item() = default;
  Item(mlir::Attribute literal) : kind(Literal), literal(literal) {}
  Item(mlir::Value tensor) : kind(tensor ? Tensor : Invalid), value(tensor) {}
  Item(std::vector<Item> elements) : kind(List), elements(std::move(elements)) {}

  bool isValid() const;
  aten::Argument asArgument() const { return {literal, {}}; }

  Kind kind = Invalid;
  mlir::Attribute literal;
  mlir::Value value;
  std::optional<sym::Expr> expr;
  std::vector<Item> elements;
  /// What the archive says a Scalar is, such as the symbol `u0`.
  Json recorded;
  /// The device that a tensor was on during export, such as "cuda".
  llvm::StringRef device;
};

struct NamedItem {
  /// Empty to bind by position.
  llvm::StringRef name;
  Item item;
  bool keyword = false;
};

/// The parts of an `aten.call`.
struct BoundCall {
  const aten::Operator *op = nullptr;
  llvm::SmallVector<mlir::Value> operands;
  llvm::SmallVector<mlir::Attribute> arguments;
  /// A number stands where the schema has a tensor.
  bool wrapsNumber = false;

  aten::Argument arg(llvm::StringRef name) const;
};

/// Fills in defaults. The error completes "OPERATOR is not supported with ...".
llvm::Expected<BoundCall> bindCall(mlir::MLIRContext *context, const aten::Operator &op,
                                   llvm::ArrayRef<NamedItem> arguments);

/// Binds to whichever of `candidates` takes these arguments. The overload names of in-place and
/// `out=` forms follow no rule, but their arguments are those of the functional form.
std::optional<BoundCall> bindAny(mlir::MLIRContext *context,
                                 llvm::ArrayRef<const aten::Operator *> candidates,
                                 llvm::ArrayRef<NamedItem> arguments);

} // namespace ingot::archive

#endif
