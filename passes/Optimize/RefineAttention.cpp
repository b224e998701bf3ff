#include "Attention.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_REFINEATTENTION
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// Whether each run of `count` heads of a [batch, head, ...] tensor is one head repeated.
bool repeatsHeads(Tensor tensor, int64_t count) {
  sym::Expr head = axisVariables(tensor.shape())[1], copy = sym::Expr::variable("copy", count);
  sym::Expr group = sym::Expr::variable("group", sym::floorDiv(tensor.size(1), count));
  sym::Expr position = lookThroughViews(genericElement(tensor.value())).position;
  return !position.substitute(head, group * count + copy).mentions(copy);
}

Tensor refine(Tensor result) {
  auto op = result.value().getDefiningOp<AttentionOp>();
  if (!op)
    return {};
  Tensor key = result.wrap(op.getKey()), value = result.wrap(op.getValue());
  Tensor mask = result.wrap(op.getMask());
  bool dropped = mask && mask.dtype() == DType::Bool && asNumber(mask.value()) == 1;
  if (dropped)
    mask = {};
  bool causal = mask && extractCausal(mask);

  int64_t heads = key.size(1).constant().value_or(1), copies = heads;
  while (copies > 1 &&
         !(heads % copies == 0 && repeatsHeads(key, copies) && repeatsHeads(value, copies)))
    --copies;
  if (copies > 1) {
    key = key.slice(1, 0, heads / copies, copies);
    value = value.slice(1, 0, heads / copies, copies);
  } else if (!causal && !dropped) {
    return {};
  }
  auto refined = AttentionOp::create(
      result.getBuilder(), result.type(), op.getQuery(), key.value(), value.value(), mask.value(),
      op.getScale(), causal || op.getCausal(), op.getNanIfHidden(), /*cells=*/nullptr);
  if (mask)
    refined->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  return result.wrap(refined);
}

Tensor addCells(Tensor result) {
  auto op = result.value().getDefiningOp<AttentionOp>();
  if (!op || !op.getMask() || op.getCells() || !isWorthSummarizing(result.wrap(op.getMask())))
    return {};
  Tensor cells = summarizeMask(result.wrap(op.getMask()), op.getCausal());
  if (!cells)
    return {};
  auto copy = cast<AttentionOp>(result.getBuilder().clone(*op));
  copy.getCellsMutable().assign(cells.value());
  return result.wrap(copy);
}

struct RefineAttention : impl::RefineAttentionBase<RefineAttention> {
  using Base::Base;

  void runOnOperation() override {
    // Recognition counts uses, so it needs a sweep without dead operations.
    sweep(getOperation(),
          [&](Tensor result) { return recognizeAttention(result, differentiable); });
    sweep(getOperation(), refine);
    sweep(getOperation(), addCells);
  }
};

} // namespace
} // namespace ingot
