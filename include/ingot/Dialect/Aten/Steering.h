// Which calls matter beyond their results.

#ifndef INGOT_DIALECT_ATEN_STEERING_H
#define INGOT_DIALECT_ATEN_STEERING_H

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Dialect/Prim/Control.h"

namespace ingot::aten {

/// Whether a call of `op` may give a size that depends on data.
inline bool mayDefineSize(const Operator &op) {
  return op.family == "Selection" || llvm::is_contained({"index.Tensor", "repeat_interleave.Tensor",
                                                         "repeat_interleave.self_Tensor"},
                                                        op.name());
}

/// Whether `call` must run even if nothing uses its results: it branches or loops, or later
/// shapes may mention a size that it defines.
inline bool steersRun(CallOp call) {
  const Operator &op = call.getOperator();
  if (op.family == "Internal")
    return op.trait != Trait::Random;
  return mayDefineSize(op) && llvm::any_of(call.getResultTypes(), [](mlir::Type type) {
           auto reference = mlir::dyn_cast<TensorType>(type);
           auto value = reference ? reference.getValueType() : mlir::cast<prim::TensorType>(type);
           return llvm::any_of(value.getShape(), prim::dependsOnData);
         });
}

} // namespace ingot::aten

#endif
