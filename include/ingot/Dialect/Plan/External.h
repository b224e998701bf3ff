// The operation of External.td.

#ifndef INGOT_DIALECT_PLAN_EXTERNAL_H
#define INGOT_DIALECT_PLAN_EXTERNAL_H

#include "ingot/Dialect/Plan/Plan.h"
#include "ingot/Dialect/Prim/External.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/External.h.inc"

namespace ingot::plan {

/// `buffers` hold the inputs of `call`, and then its new results.
void createExtern(mlir::OpBuilder &builder, prim::ExternOp call, mlir::ValueRange buffers);

} // namespace ingot::plan

#endif
