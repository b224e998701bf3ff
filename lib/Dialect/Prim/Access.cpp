#include "ingot/Dialect/Prim/Access.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/External.h"
#include "ingot/Dialect/Prim/Quantized.h"

using namespace mlir;

namespace ingot::prim {

sym::Shape mapPosition(ArrayRef<sym::Expr> map, sym::Expr position, ArrayRef<sym::Expr> shape) {
  return applyMap(map, sym::delinearize(position, shape));
}

Element lookThroughViews(Element element) {
  while (auto view = element.tensor.getDefiningOp<ViewOp>()) {
    sym::Shape indices = mapPosition(view.getMap(), element.position, shapeOf(view));
    element = {view.getSource(), sym::linearize(indices, shapeOf(view.getSource()))};
  }
  return element;
}

Element genericElement(Value tensor) {
  return {tensor, sym::linearize(axisVariables(shapeOf(tensor)), shapeOf(tensor))};
}

std::optional<StridedView> asStrided(Value tensor) {
  auto [base, position] = lookThroughViews(genericElement(tensor));
  StridedView view{base, {}, position};
  for (sym::Expr variable : axisVariables(shapeOf(tensor))) {
    std::optional<sym::Expr> stride = sym::coefficientOf(position, variable);
    if (!stride || stride->hasVariables())
      return std::nullopt;
    view.strides.push_back(*stride);
    view.offset = view.offset - *stride * variable;
  }
  return view;
}

Value lookThroughReshapes(Value tensor) {
  Element element = genericElement(tensor), behind = lookThroughViews(element);
  bool same = behind.position == element.position &&
              typeOf(behind.tensor).getNumElements() == typeOf(tensor).getNumElements();
  return same ? behind.tensor : tensor;
}

sym::Expr isWithin(sym::Expr index, sym::Expr size) {
  return sym::isLessEqual(0, index) * sym::isLess(index, size);
}

sym::Shape productDomain(Operation *product) {
  ArrayRef<sym::Expr> shape = shapeOf(product->getResult(0));
  size_t batchAxes = isa<MatmulOp>(product) ? shape.size() - 2 : 0;
  return {sym::product(shape.take_front(batchAxes)),
          sym::product(shape.drop_front(batchAxes).drop_back()), shape.back()};
}

bool isFoldable(Operation *op) {
  if (op->getNumResults() != 1 || isOpaque(op) || isAttention(op) ||
      isa<EmptyOp, UnpackOp, GatherOp, ScatterOp, GroupedMatmulOp, ConvOp>(op))
    return false;
  sym::Shape exprs(shapeOf(op->getResult(0)));
  if (auto map = op->getAttrOfType<ExprsAttr>("map"))
    llvm::append_range(exprs, map.getValue());
  if (auto iota = dyn_cast<IotaOp>(op))
    exprs.push_back(iota.getValue());
  return llvm::all_of(exprs, [](sym::Expr e) {
    return llvm::all_of(e.leaves(), [](auto *leaf) { return leaf->kind == sym::Atom::Variable; });
  });
}

int64_t estimate(sym::Expr size) {
  return size.evaluate([](const sym::Atom &leaf) {
    return std::clamp<int64_t>(64, leaf.range.min, leaf.range.max);
  });
}

} // namespace ingot::prim
