// What the rewrites from prim to prim share: their driver, and what they ask about tensors.

#ifndef INGOT_PASSES_SWEEP_H
#define INGOT_PASSES_SWEEP_H

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Tensor.h"

#include "mlir/IR/BuiltinOps.h"

namespace ingot::prim {

/// Gives a replacement for the operation that defines its argument, or nothing. The argument's
/// builder inserts before that operation, with its origins.
using Rule = llvm::function_ref<Tensor(Tensor)>;

/// Visits operations in order, those that rules create included, so a rule always sees simplified
/// operands. Applies local identities first, merges equal operations, and removes unused ones.
void sweep(mlir::ModuleOp module, Rule rule = nullptr);

/// A copy of the operation that defines `result`, on other operands, and of `type` if there is one.
Tensor withOperands(Tensor result, mlir::ValueRange operands, TensorType type = nullptr);
/// A view whose elements are `element`, which is written in the axis variables of `shape`.
Tensor viewOf(mlir::ImplicitLocOpBuilder &builder, Sizes shape, Element element);

inline sym::Shape join(Sizes a, Sizes b) {
  return llvm::to_vector<4>(llvm::concat<const sym::Expr>(a, b));
}
inline sym::Shape sameIndices(Sizes at) { return sym::Shape(at); }

/// Whether `tensor` can be computed while compiling, from a short chain of operations on weights.
bool isWeight(mlir::Value tensor, const mlir::SymbolTable &globals);
/// Whether the element may change with `variable`. Past `depth` operations, it is assumed to.
bool variesWith(Element element, sym::Expr variable, int depth = 12);

/// The elements of an i64 constant or iota, in axis variables.
std::optional<sym::Expr> asExpr(mlir::Value tensor);
/// The number that fills a constant, before any rounding to its type.
std::optional<double> asNumber(mlir::Value tensor);

} // namespace ingot::prim

#endif
