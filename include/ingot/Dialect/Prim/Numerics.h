// The attributes that fix which bits a result has.

#ifndef INGOT_DIALECT_PRIM_NUMERICS_H
#define INGOT_DIALECT_PRIM_NUMERICS_H

#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Support/Target.h"

namespace ingot::prim {

/// On a module: every operation rounds its result, and none is reordered or approximated.
constexpr llvm::StringLiteral kEagerAttribute = "ingot.eager_numerics";
/// On a multiplication: it is never stored, and an addition that uses it takes it unrounded.
constexpr llvm::StringLiteral kUnroundedAttribute = "prim.unrounded";
/// On a reduction: one thread deals the elements out to this many accumulators of their own type,
/// and then combines the upper half of those with the lower until one is left.
constexpr llvm::StringLiteral kLanesAttribute = "prim.lanes";

/// On a scatter of i64 with Max, and on its `kernel.store`s: threads may combine in any order.
constexpr llvm::StringLiteral kAtomicAttribute = "prim.atomic_max";
/// On a scatter: an update whose index is out of range is dropped, and is no fault.
constexpr llvm::StringLiteral kSkipsAttribute = "prim.skips";

/// Whether `op` is, or lies in, a module that is compiled with `--numerics eager`.
inline bool followsEager(mlir::Operation *op) {
  return op && (op->hasAttr(kEagerAttribute) || followsEager(op->getParentOp()));
}

/// Whose kernels are followed, since eager's round differently on each device.
enum class Eager { No, Cpu, Gpu };

inline Eager eagerOn(Tensor x) {
  mlir::Operation *function = x.value().getParentBlock()->getParentOp();
  return !followsEager(function)        ? Eager::No
         : Target::of(function).isGpu() ? Eager::Gpu
                                        : Eager::Cpu;
}

/// Whether updates that differ in `variable` land on different elements under `map`.
inline bool keepsApart(Sizes map, sym::Expr variable) {
  return variable == 0 || llvm::any_of(map, [&](sym::Expr index) {
           std::optional<sym::Expr> stride = sym::coefficientOf(index, variable);
           return stride && stride->isConstant() && *stride != 0 &&
                  !(index - *stride * variable).hasVariables();
         });
}

inline Tensor unrounded(Tensor product) {
  if (isFloat(product.dtype()))
    product.value().getDefiningOp()->setAttr(kUnroundedAttribute,
                                             product.getBuilder().getUnitAttr());
  return product;
}

/// a * b + c, which for floats is rounded once.
inline Tensor multiplyAdd(Operand a, Operand b, Operand c) { return unrounded(a * b) + c; }

} // namespace ingot::prim

#endif
