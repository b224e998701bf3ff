// One argument of an `aten.call`.

#ifndef INGOT_DIALECT_ATEN_ARGUMENT_H
#define INGOT_DIALECT_ATEN_ARGUMENT_H

#include "ingot/Dialect/Aten/Schema.h"
#include "ingot/Support/DType.h"
#include "ingot/Symbolic/Expr.h"

#include "mlir/IR/ValueRange.h"

namespace ingot::aten {

/// As in c10, which differs from the numbering in archives.
enum class MemoryFormat { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// The call's verifier ensures that an argument is what its schema says, so a getter needs a
/// check first only where the schema leaves a choice: None, a Scalar, a SymInt, or a Tensor, in
/// whose place Python may pass a number.
class Argument {
public:
  Argument(mlir::Attribute attribute, mlir::ValueRange operands)
      : attribute(attribute), operands(operands) {}

  bool isNone() const;
  /// False for a run-time scalar.
  bool isTensor() const;
  /// A Python number held in a tensor of rank 0: an i64, an f64 or a bool.
  bool isRuntimeScalar() const;
  bool isBool() const;
  /// Static or symbolic, and never a bool.
  bool isInt() const;
  bool isFloat() const;
  bool isString() const;
  bool isDType() const;
  bool isList() const;
  /// Neither it nor any of its elements is a tensor, a run-time scalar or symbolic.
  bool isStatic() const;

  /// Of a tensor or a run-time scalar; null for anything else.
  mlir::Value tensor() const;
  /// Of an integer or a bool.
  sym::Expr expr() const;
  /// Of a static integer or bool.
  int64_t integer() const;
  /// Of any static number.
  double real() const;
  bool boolean() const;
  llvm::StringRef string() const;
  DType dtype() const;

  /// The list getters treat None as an empty list, and any other lone value as a list of one.
  llvm::SmallVector<Argument, 4> elements() const;
  llvm::SmallVector<mlir::Value> tensors() const;
  sym::Shape exprs() const;
  llvm::SmallVector<int64_t> integers() const;
  llvm::SmallVector<double> reals() const;

  mlir::Attribute getAttribute() const { return attribute; }

private:
  mlir::Attribute attribute;
  mlir::ValueRange operands;
};

/// An i64 for a constant, and otherwise a `#prim.expr`.
mlir::Attribute getIntArgument(mlir::MLIRContext *context, sym::Expr value);

/// Null if the parameter has no default.
mlir::Attribute getDefaultArgument(mlir::MLIRContext *context, const Parameter &parameter);

/// Whether `value` may be passed for `parameter`.
bool accepts(const Parameter &parameter, mlir::Attribute value);

} // namespace ingot::aten

#endif
