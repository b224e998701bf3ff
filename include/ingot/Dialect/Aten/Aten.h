// The aten dialect. Aten.td documents it; OperatorTable.h lists what can be called.

#ifndef INGOT_DIALECT_ATEN_ATEN_H
#define INGOT_DIALECT_ATEN_ATEN_H

#include "ingot/Dialect/Aten/Argument.h"
#include "ingot/Dialect/Aten/OperatorTable.h"
#include "ingot/Dialect/Prim/Prim.h"

#include "ingot/Dialect/Aten/AtenDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Aten/AtenAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Aten/AtenTypes.h.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Aten/AtenOps.h.inc"

namespace ingot::aten {

inline TensorType referenceTypeOf(mlir::Value value) {
  return mlir::cast<TensorType>(value.getType());
}

/// Makes every call of `function` fail with `text` unless `holds` is non-zero. Does nothing if
/// that is known to hold, or is already checked.
void addGuard(mlir::Operation *function, sym::Expr holds, const llvm::Twine &text);

} // namespace ingot::aten

#endif
