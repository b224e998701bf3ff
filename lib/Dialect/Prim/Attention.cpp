#include "ingot/Dialect/Prim/Attention.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Attention.cpp.inc"

namespace ingot::prim {
namespace {

using Sizes = ArrayRef<sym::Expr>;

LogicalResult expect(Operation *op, StringRef role, Value value, Sizes shape, DType dtype) {
  auto expected = TensorType::get(op->getContext(), shape, dtype);
  if (!value || value.getType() == expected)
    return success();
  return op->emitOpError("expected ")
         << role << " of type " << expected << ", got " << value.getType();
}

/// Checks the operands that `prim.attention` has too.
template <class Op>
LogicalResult verifyShared(Op op) {
  Sizes q = shapeOf(op.getQuery()), v = shapeOf(op.getValue());
  DType dtype = dtypeOf(op.getQuery());
  if (q.size() != 4 || v.size() != 4 || !isHalf(dtype))
    return op.emitOpError("needs 16-bit float operands of rank 4");
  if (op.getMask() && shapeOf(op.getMask()) != Sizes({q[0], q[1], q[2], v[2]}))
    return op.emitOpError("needs a mask of shape [batch, heads, queries, keys]");
  return failure(failed(expect(op, "keys", op.getKey(), {q[0], v[1], v[2], q[3]}, dtype)) ||
                 failed(expect(op, "values", op.getValue(), {q[0], v[1], v[2], v[3]}, dtype)) ||
                 failed(expect(op, "cells", op.getCells(),
                               {q[0], sym::ceilDiv(q[2], 64), sym::ceilDiv(v[2], 64)}, DType::U8)));
}

} // namespace

LogicalResult AttentionStatisticsOp::verify() {
  if (failed(verifyShared(*this)))
    return failure();
  Sizes q = shapeOf(getQuery());
  return expect(*this, "a result", getResult(), {q[0], q[1], q[2], 2}, DType::F32);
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
      failed(expect(*this, "a gradient", getGradient(), {q[0], q[1], q[2], v[3]}, dtype)) ||
      failed(expect(*this, "statistics", getStatistics(), {q[0], q[1], q[2], 2}, DType::F32)) ||
      failed(expect(*this, "deltas", getDeltas(), {q[0], q[2], q[1]}, DType::F32)) ||
      failed(expect(*this, "a result", getResult(), {q[0], getOfQuery() ? q[2] : v[2], features},
                    dtype)));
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
