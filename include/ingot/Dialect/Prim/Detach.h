// Where gradients go. Detach.td documents the operation.

#ifndef INGOT_DIALECT_PRIM_DETACH_H
#define INGOT_DIALECT_PRIM_DETACH_H

#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Detach.h.inc"

#endif
