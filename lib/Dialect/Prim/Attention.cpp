#include "ingot/Dialect/Prim/Attention.h"

#include "Verify.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Attention.cpp.inc"

namespace ingot::prim {
namespace {

/// Checks the operands that all three operations have.
template <class Op>
LogicalResult verifyShared(Op op) {
  Sizes q = shapeOf(op.getQuery()), v = shapeOf(op.getValue());
  DType dtype = dtypeOf(op.getQuery());
  if (q.size() != 4 || v.size() != 4 || !isFloat(dtype))
    return op.emitOpError("needs float operands of rank 4");
  if (!std::is_same_v<Op, AttentionOp> && !isHalf(dtype))
    return op.emitOpError("needs 16-bit float operands");
  if (op.getMask() && shapeOf(op.getMask()) != Sizes({q[0], q[1], q[2], v[2]}))
    return op.emitOpError("needs a mask of shape [batch, heads, queries, keys]");
  if (op.getMask() && isInteger(dtypeOf(op.getMask())))
    return op.emitOpError("needs a mask of bools or floats");
  return failure(
      failed(expectType(op, "keys", op.getKey(), {q[0], v[1], v[2], q[3]}, dtype)) ||
      failed(expectType(op, "values", op.getValue(), {q[0], v[1], v[2], v[3]}, dtype)) ||
      failed(expectType(op, "cells", op.getCells(),
                        {q[0], sym::ceilDiv(q[2], 64), sym::ceilDiv(v[2], 64)}, DType::U8)));
}

} // namespace

LogicalResult AttentionOp::verify() {
  if (failed(verifyShared(*this)))
    return failure();
  Sizes q = shapeOf(getQuery());
  return expectType(*this, "a result", getResult(), {q[0], q[2], q[1], shapeOf(getValue())[3]},
                    dtypeOf(getQuery()));
}

LogicalResult AttentionStatisticsOp::verify() {
  if (failed(verifyShared(*this)))
    return failure();
  Sizes q = shapeOf(getQuery());
  return expectType(*this, "a result", getResult(), {q[0], q[1], q[2], 2}, DType::F32);
}

LogicalResult AttentionGradientOp::verify() {
  if (failed(verifyShared(*this)))
    return failure();
  Sizes q = shapeOf(getQuery()), v = shapeOf(getValue());
  DType dtype = dtypeOf(getQuery());
  if (getOfQuery() == getOfKeys() && (!getOfQuery() || q[2] != v[2]))
    return emitOpError("needs ofQuery or ofKeys, and both only with as many queries as keys");
  sym::Expr features = (getOfQuery() ? q[1] * q[3] : 0) + (getOfKeys() ? v[1] * (q[3] + v[3]) : 0);
  return failure(
      failed(expectType(*this, "a gradient", getGradient(), {q[0], q[1], q[2], v[3]}, dtype)) ||
      failed(expectType(*this, "statistics", getStatistics(), {q[0], q[1], q[2], 2}, DType::F32)) ||
      failed(expectType(*this, "deltas", getDeltas(), {q[0], q[2], q[1]}, DType::F32)) ||
      failed(expectType(*this, "a result", getResult(),
                        {q[0], getOfQuery() ? q[2] : v[2], features}, dtype)));
}

AttentionOperands attentionOperands(Operation *op) {
  ValueRange all = op->getOperands();
  return TypeSwitch<Operation *, AttentionOperands>(op)
      .Case<AttentionOp, AttentionStatisticsOp>([&](auto forward) {
        return AttentionOperands{all.take_front(3), {}, forward.getMask(), forward.getCells()};
      })
      .Case([&](AttentionGradientOp backward) {
        return AttentionOperands{all.take_front(4), all.slice(4, 2), backward.getMask(),
                                 backward.getCells()};
      });
}

AttentionOp attentionOf(AttentionStatisticsOp statistics) {
  for (Operation *user : statistics.getQuery().getUsers())
    if (isa<AttentionOp>(user) && user->getBlock() == statistics->getBlock() &&
        user->isBeforeInBlock(statistics) &&
        llvm::equal(user->getOperands(), statistics->getOperands()) &&
        user->getAttrDictionary() == statistics->getAttrDictionary())
      return cast<AttentionOp>(user);
  return nullptr;
}

} // namespace ingot::prim
