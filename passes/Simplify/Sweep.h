// The driver that the rewrites of this directory share.

#ifndef INGOT_PASSES_SIMPLIFY_SWEEP_H
#define INGOT_PASSES_SIMPLIFY_SWEEP_H

#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Support/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace ingot::prim {

/// Gives a replacement for the operation that defines its argument, or nothing. The argument's
/// builder inserts before that operation, with its origins.
using Rule = llvm::function_ref<Tensor(Tensor)>;

/// The rule that every sweep applies first.
Tensor fold(Tensor result);

/// Visits operations in order, those that rules create included, so a rule always sees simplified
/// operands. Merges equal operations, and removes unused ones.
void sweep(mlir::ModuleOp module, Rule rule = nullptr);

/// A convolution in the form that the target runs best, or nothing if it has that form.
Tensor expandConvolution(ConvOp op, Tensor result, Target target);

Tensor expandArgsort(ArgsortOp op, Tensor result);

inline sym::Shape join(Sizes a, Sizes b) {
  return llvm::to_vector<4>(llvm::concat<const sym::Expr>(a, b));
}
/// Whether `tensor` can be computed while compiling, from a short chain of operations on weights.
bool isWeight(mlir::Value tensor);

/// The elements of an i64 constant or iota, in axis variables.
std::optional<sym::Expr> asExpr(mlir::Value tensor);
/// The number that fills a constant, before any rounding to its type.
std::optional<double> asNumber(mlir::Value tensor);

} // namespace ingot::prim

#endif
