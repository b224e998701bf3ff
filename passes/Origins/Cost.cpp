#include "Cost.h"

#include "ingot/Dialect/Prim/Access.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot::provenance {
namespace {

Expr elementsOf(Value tensor) { return typeOf(tensor).getNumElements(); }

/// A slice or a gather may need only part of a tensor, and a scatter none of its destination.
Expr elementsRead(Value tensor) {
  Expr total = 0;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    const bool isFirst = use.getOperandNumber() == 0;
    if (isa<ViewOp>(user))
      total = total + elementsRead(user->getResult(0));
    else if (isa<GatherOp>(user) && isFirst)
      total = total + elementsOf(user->getResult(0));
    else if (auto grouped = dyn_cast<GroupedMatmulOp>(user); grouped && tensor == grouped.getRhs())
      total = total + shapeOf(grouped)[0] * sym::product(shapeOf(tensor).drop_front());
    else if (!isa<ScatterOp>(user) || !isFirst)
      return elementsOf(tensor);
  }
  return sym::min(total, elementsOf(tensor));
}

} // namespace

Expr flopsOf(Operation *op) {
  if (auto conv = dyn_cast<ConvOp>(op))
    return 2 * elementsOf(conv) * sym::product(shapeOf(conv.getFilter()).drop_front());
  if (isProduct(op))
    return 2 * elementsOf(op->getResult(0)) * shapeOf(op->getOperand(0)).back();
  auto attention = dyn_cast<AttentionOp>(op);
  if (!attention)
    return 0;
  ArrayRef<Expr> query = shapeOf(attention.getQuery()), value = shapeOf(attention.getValue());
  const Expr seen = sym::min(query[2], value[2]);
  const Expr twiceThePairs = attention.getCausal()
                                 ? seen * (seen + 1) + 2 * (query[2] - seen) * value[2]
                                 : 2 * query[2] * value[2];
  return query[0] * query[1] * twiceThePairs * (query[3] + value[3]);
}

Expr trafficOf(kernel::FusionOp fusion) {
  Block &body = fusion.getBody().front();
  Expr bytes = 0;
  for (Value input : body.getArguments())
    bytes = bytes + elementsRead(input) * byteSize(dtypeOf(input));
  for (Value result : body.getTerminator()->getOperands()) {
    auto scatter = result.getDefiningOp<ScatterOp>();
    bytes = bytes + elementsOf(scatter ? scatter.getUpdates() : result) * byteSize(dtypeOf(result));
  }
  return bytes;
}

Expr globalTrafficOf(kernel::FusionOp fusion) {
  Expr bytes = 0;
  for (auto [input, argument] : llvm::zip(fusion.getInputs(), fusion.getBody().getArguments()))
    if (input.getDefiningOp<ReadOp>())
      bytes = bytes + elementsRead(argument) * byteSize(dtypeOf(input));
  return bytes;
}

} // namespace ingot::provenance
