#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Sorted.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Target.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_SORTSCATTERS
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// If a scatter adds whole rows, how many leading axes of its updates number them.
std::optional<size_t> findRowAxes(ScatterOp op) {
  if (op.getCombiner() != Combiner::Sum || op.getIndices().size() != 1 ||
      op->hasAttr(kSortedAttribute))
    return std::nullopt;
  sym::Shape at = axisVariables(shapeOf(op.getUpdates()));
  Expr index = lookThroughViews(genericElement(op.getIndices()[0])).position;
  size_t leading = at.size();
  while (leading > 0 && (at[leading - 1] == 0 || !index.mentions(at[leading - 1])))
    --leading;
  // The other axes go to the same axes of the destination, after the one that is indexed.
  if (op.getAxes()[0] != 0 || op.getMap().drop_front() != Sizes(at).drop_front(leading))
    return std::nullopt;
  return leading;
}

Tensor sortRows(ScatterOp op, Tensor result, size_t leading) {
  Tensor updates = result.wrap(op.getUpdates());
  Sizes inner = updates.shape().drop_front(leading);
  Expr count = sym::product(updates.shape().take_front(leading)), width = sym::product(inner);
  Expr chunks = sym::ceilDiv(count, kSortedChunk);
  if (count.range().max < 4 * kSortedChunk || width.range().min == 0)
    return {};
  Tensor keys = result.wrap(op.getIndices()[0]).reshape({count, width}).select(1, 0);
  Tensor order = keys.wrap(ArgsortOp::create(keys.getBuilder(), keys.type(), keys.value(), false));
  keys = gather(keys, count, sameIndices, {0}, {order}).pack();
  Tensor rows = gather(updates.reshape({count, width}), {count, width}, sameIndices, {0},
                       {order.unsqueeze(1)})
                    .to(computeType(updates.dtype()));

  // One index may come thousands of times, so each chunk first sums the run that it starts with.
  Tensor leaders =
      keys.view(count, [](Sizes at) { return sym::Shape{at[0] - sym::mod(at[0], kSortedChunk)}; });
  Tensor led = eq(keys, leaders).unsqueeze(1);
  auto inChunk = [](Sizes at) { return sym::Shape{at[0] * kSortedChunk + at[2], at[1]}; };
  Tensor sums = reduce(Combiner::Sum,
                       pad(where(led, rows, 0), {chunks, width, kSortedChunk}, inChunk, 0), {2});
  sums = sums.view({count, width},
                   [](Sizes at) { return sym::Shape{sym::floorDiv(at[0], kSortedChunk), at[1]}; });
  Tensor place =
      iota(keys.getBuilder(), {count, 1}, [](Sizes at) { return sym::mod(at[0], kSortedChunk); });
  rows = where(eq(place, 0), sums, where(led, 0, rows)).to(updates.dtype());

  Tensor sorted =
      scatter(result.wrap(op.getDest()), rows.reshape(join(count, inner)), sameIndices, {0},
              {keys.reshape(join(count, sym::Shape(inner.size(), 1)))}, Combiner::Sum);
  sorted.value().getDefiningOp()->setAttr(kSortedAttribute, result.getBuilder().getUnitAttr());
  return sorted;
}

/// A sorted scatter into zeros, that nothing else needs.
ScatterOp asSparse(Value tensor) {
  auto op = tensor.getDefiningOp<ScatterOp>();
  return op && op->hasAttr(kSortedAttribute) && op->hasOneUse() && asNumber(op.getDest()) == 0
             ? op
             : nullptr;
}

Tensor redirect(ScatterOp op, Tensor dest) {
  Value updates = dest.wrap(op.getUpdates()).to(dest.dtype()).value();
  auto copy = cast<ScatterOp>(dest.getBuilder().clone(*op));
  copy.getDestMutable().assign(dest.value());
  copy.getUpdatesMutable().assign(updates);
  copy.getResult().setType(dest.type());
  copy->setLoc(mergeOrigins(op.getLoc(), dest.getBuilder().getLoc()));
  return dest.wrap(copy);
}

Tensor sortScatter(Tensor result) {
  auto op = result.value().getDefiningOp<ScatterOp>();
  std::optional<size_t> leading = findRowAxes(op);
  return leading && isFloat(result.dtype()) ? sortRows(op, result, *leading) : Tensor();
}

/// Keeps the rows that are never touched out of memory, as when an embedding is tied to a product.
Tensor absorbUser(Tensor result) {
  Operation *op = result.value().getDefiningOp();
  if (auto cast = dyn_cast<CastOp>(op); cast && isHalf(result.dtype()))
    if (ScatterOp sparse = asSparse(cast.getSource()))
      return redirect(sparse, full(result.getBuilder(), result.shape(), result.dtype(), 0));
  if (auto map = dyn_cast<MapOp>(op); map && map.getFn() == Fn::Add)
    for (int side : {0, 1})
      if (ScatterOp sparse = asSparse(map.getInputs()[side]))
        return redirect(sparse, result.wrap(map.getInputs()[1 - side]));
  return {};
}

struct SortScatters : impl::SortScattersBase<SortScatters> {
  void runOnOperation() override {
    if (!Target::of(getOperation()).isGpu())
      return;
    sweep(getOperation(), [](Tensor result) {
      return result.value().getDefiningOp<ScatterOp>() ? sortScatter(result) : absorbUser(result);
    });
  }
};

} // namespace
} // namespace ingot
