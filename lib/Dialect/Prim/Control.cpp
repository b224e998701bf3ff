#include "ingot/Dialect/Prim/Control.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Control.cpp.inc"

namespace ingot::prim {

SmallVector<FlatSymbolRefAttr, 2> calleesOf(Operation *op) {
  if (auto branch = dyn_cast<IfOp>(op))
    return {branch.getOnTrueAttr(), branch.getOnFalseAttr()};
  if (auto loop = dyn_cast<LoopOp>(op))
    return {loop.getBodyAttr()};
  return {};
}

/// `values` holds what the host reads, or nothing if that is missing.
static LogicalResult verifyWord(Operation *op, ValueRange values) {
  if (values.empty() || !shapeOf(values[0]).empty() || dtypeOf(values[0]) != DType::I64)
    return op->emitOpError("must be steered by an i64 of rank 0");
  return success();
}

LogicalResult SizeOp::verify() {
  const sym::Atom *atom = getSymbol().asAtom();
  if (!atom || atom->kind != sym::Atom::Symbol)
    return emitOpError() << "defines " << getSymbol().str() << ", which is not a symbol";
  return verifyWord(*this, getValue());
}

LogicalResult IfOp::verify() {
  return getHolds() ? success() : verifyWord(*this, getInputs().take_back());
}

LogicalResult LoopOp::verify() {
  if (!llvm::equal(getInputs().take_front(getNumResults()).getTypes(), getResultTypes()))
    return emitOpError("must have results of the types of its leading operands");
  return getCount() ? success() : verifyWord(*this, getOutputs());
}

} // namespace ingot::prim
