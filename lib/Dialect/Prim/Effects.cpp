#include "ingot/Dialect/Prim/Effects.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Effects.cpp.inc"

namespace ingot::prim {

LogicalResult StoreOp::verify() {
  if (!isa<BlockArgument>(getStorage()) &&
      !isa<ReadOp, EmptyOp, StoreOp>(getStorage().getDefiningOp()))
    return emitOpError("can only write an argument, a global or an empty tensor");
  if (getMap().size() != shapeOf(getStorage()).size())
    return emitOpError("expected ")
           << shapeOf(getStorage()).size() << " index expressions, got " << getMap().size();
  if (dtypeOf(getUpdates()) != dtypeOf(getStorage()))
    return emitOpError("cannot change the element type");
  return success();
}

} // namespace ingot::prim
