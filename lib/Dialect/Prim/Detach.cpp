#include "ingot/Dialect/Prim/Detach.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Detach.cpp.inc"
