#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/Sequence.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "ingot/Passes/Optimize.h.inc"

namespace {

using Order = SmallVector<int64_t>;

/// The axes of `shape` by falling stride in `position`. There is none if the element is broadcast
/// or irregular along an axis. Axes of size 1 keep their places.
std::optional<Order> orderInMemory(sym::Expr position, Sizes shape) {
  SmallVector<std::pair<int64_t, int64_t>> moving;
  sym::Shape variables = axisVariables(shape);
  for (auto [axis, variable] : llvm::enumerate(variables)) {
    if (variable == 0)
      continue;
    std::optional<sym::Expr> stride = sym::coefficientOf(position, variable);
    if (!stride || *stride == 0 || stride->hasVariables())
      return std::nullopt;
    moving.emplace_back(-std::abs(estimate(*stride)), axis);
  }
  llvm::sort(moving);
  Order order = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  const auto *next = moving.begin();
  for (int64_t &axis : order)
    if (variables[axis] != 0)
      axis = next++->second;
  return order;
}

/// The order that the first operand with a preference has.
std::optional<Order> preferredOrder(Tensor result) {
  Operation *op = result.value().getDefiningOp();
  if (auto pad = dyn_cast<PadOp>(op)) {
    std::optional<StridedView> source = asStrided(pad.getSource());
    if (!source)
      return std::nullopt;
    sym::Expr position = 0;
    for (auto [index, stride] : llvm::zip(pad.getMap(), source->strides))
      position = position + index * stride;
    return orderInMemory(position, result.shape());
  }
  if (!isa<MapOp, CastOp, BitcastOp, ConcatOp, ReduceOp>(op))
    return std::nullopt;
  for (Value operand : op->getOperands()) {
    if (isa_and_nonnull<ConstantOp, IotaOp>(operand.getDefiningOp()))
      continue;
    if (auto order = orderInMemory(lookThroughViews(genericElement(operand)).position,
                                   shapeOf(operand).take_front(result.rank())))
      return order;
  }
  return std::nullopt;
}

/// `map`, for the indices `at` of a domain whose axes have been put in `order`.
sym::Shape reorderMap(Sizes map, const Order &order, Sizes at) {
  return applyMap(map, llvm::map_to_vector(invertPermutationVector(order),
                                           [&](int64_t place) { return at[place]; }));
}

/// A scatter's result keeps its layout, but the updates can be visited in any order.
Tensor reorderUpdates(ScatterOp op, Tensor result) {
  std::optional<Order> order = orderInMemory(
      lookThroughViews(genericElement(op.getUpdates())).position, shapeOf(op.getUpdates()));
  if (op.getCombiner() || !order || llvm::is_sorted(*order))
    return {};
  auto permuted = [&](Value tensor) { return result.wrap(tensor).permute(*order); };
  return scatter(
      result.wrap(op.getDest()), permuted(op.getUpdates()),
      [&](Sizes at) { return reorderMap(op.getMap(), *order, at); }, op.getAxes(),
      llvm::map_to_vector(op.getIndices(), permuted));
}

Tensor reorder(Tensor result) {
  std::optional<Order> order = preferredOrder(result);
  if (!order || llvm::is_sorted(*order))
    return {};
  Order inverse = invertPermutationVector(*order);
  auto shape = llvm::map_to_vector(*order, [&](int64_t axis) { return result.size(axis); });

  Operation *op = result.value().getDefiningOp();
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : llvm::drop_begin(operands, isa<PadOp>(op))) {
    Order padded = *order;
    if (isa<ReduceOp>(op))
      padded.push_back(result.rank());
    operand = result.wrap(operand).permute(padded).value();
  }
  Tensor copy = withOperands(result, operands, result.type().with(shape));
  if (auto concat = copy.value().getDefiningOp<ConcatOp>())
    concat.setAxis(inverse[concat.getAxis()]);
  if (auto pad = copy.value().getDefiningOp<PadOp>())
    pad.setMap(reorderMap(pad.getMap(), *order, axisVariables(shape)));
  return copy.permute(inverse);
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    // The operand that chose an order prefers no other afterwards, so nothing is reordered twice.
    sweep(getOperation(), [](Tensor result) {
      auto scatter = result.value().getDefiningOp<ScatterOp>();
      return scatter ? reorderUpdates(scatter, result) : reorder(result);
    });
  }
};

} // namespace
} // namespace ingot
