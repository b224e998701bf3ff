#include "Sweep.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Simplify.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "ingot/Passes/Simplify.h.inc"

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

Tensor reorder(Tensor result) {
  std::optional<Order> order = preferredOrder(result);
  if (!order || llvm::is_sorted(*order))
    return {};
  Order inverse(order->size());
  for (auto [place, axis] : llvm::enumerate(*order))
    inverse[axis] = static_cast<int64_t>(place);
  auto shape = llvm::map_to_vector(*order, [&](int64_t axis) { return result.size(axis); });

  Operation *op = result.value().getDefiningOp();
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : llvm::drop_begin(operands, isa<PadOp>(op))) {
    Order padded = *order;
    if (isa<ReduceOp>(op))
      padded.push_back(result.rank());
    operand = result.wrap(operand).permute(padded).value();
  }
  Operation *copy = result.getBuilder().clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(result.type().with(shape));
  if (auto concat = dyn_cast<ConcatOp>(copy))
    concat.setAxis(inverse[concat.getAxis()]);
  if (auto pad = dyn_cast<PadOp>(copy)) {
    sym::Shape at = axisVariables(shape);
    pad.setMap(
        applyMap(pad.getMap(), llvm::map_to_vector(inverse, [&](int64_t p) { return at[p]; })));
  }
  return result.wrap(copy->getResult(0)).permute(inverse);
}

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    // Operands can disagree, so an operation that was just reordered is left as it is.
    Operation *reordered = nullptr;
    sweep(getOperation(), [&](Tensor result) {
      if (result.value().getDefiningOp() == reordered) {
        reordered = nullptr;
        return Tensor();
      }
      Tensor replacement = reorder(result);
      if (replacement)
        reordered = replacement.value().getDefiningOp<ViewOp>().getSource().getDefiningOp();
      return replacement;
    });
  }
};

} // namespace
} // namespace ingot
