// The gradients of padding, concatenation, gathers and scatters.

#include "Step.h"

#include "ingot/Dialect/Prim/Access.h"

using namespace mlir;
using ingot::sym::Expr;
using ingot::sym::Shape;

namespace ingot::autodiff {
namespace {

/// The elements that a gather reads or a scatter writes.
struct Places {
  Tensor read(Tensor x) const {
    auto at = [&](Sizes) { return Shape(map); };
    return axes.empty() ? x.view(domain, at) : gather(x, domain, at, axes, indices);
  }

  Tensor write(Tensor x, Operand updates, std::optional<Combiner> combiner = {}) const {
    return scatter(
        x, full(x.getBuilder(), domain, x.dtype(), updates), [&](Sizes) { return Shape(map); },
        axes, indices, combiner);
  }

  Sizes domain, map;
  ArrayRef<int64_t> axes;
  SmallVector<Tensor> indices;
};

SmallVector<Tensor> wrapAll(Tensor beside, ValueRange values) {
  return llvm::map_to_vector(values, [&](Value value) { return beside.wrap(value); });
}

/// Whether a gather takes one element from each row along `axis`, as a loss takes the label's.
bool picksFromEachRow(GatherOp op) {
  Shape shape(shapeOf(op.getSource()));
  shape[op.getAxes()[0]] = 1;
  return op.getAxes().size() == 1 && Sizes(shape) == shapeOf(op) &&
         op.getMap() == Sizes(axisVariables(shape));
}

void differentiateOverwrite(Step &s, const Places &places) {
  s.give(0, places.write(s.grad, 0));
  s.give(1, places.read(s.grad));
}

/// The elements that equal the extreme share its gradient.
void differentiateExtreme(Step &s, const Places &places) {
  Tensor g = widened(s.grad);
  Tensor ofDest = eq(s.operand(0), s.result), ofUpdates = eq(s.operand(1), places.read(s.result));
  Tensor share = g / places.write(ofDest.to(g.dtype()), ofUpdates, Combiner::Sum);
  s.give(0, where(ofDest, share, 0));
  s.give(1, where(ofUpdates, places.read(share), 0));
}

/// Each factor gets the product of the others, which is found without dividing by zero.
void differentiateProduct(Step &s, const Places &places) {
  Tensor dest = widened(s.operand(0)), updates = widened(s.operand(1)), g = widened(s.grad);
  auto orOne = [](Tensor x) { return where(eq(x, 0), 1, x); };
  Tensor zeros = places.write(eq(dest, 0).to(DType::I64), eq(updates, 0), Combiner::Sum);
  Tensor rest = g * places.write(orOne(dest), orOne(updates), Combiner::Prod);
  auto others = [&](Tensor x, Tensor count, Tensor product) {
    return where(eq(count, eq(x, 0).to(DType::I64)), product / orOne(x), 0);
  };
  s.give(0, others(dest, zeros, rest));
  s.give(1, others(updates, places.read(zeros), places.read(rest)));
}

} // namespace

void differentiate(PadOp op, Step &s) {
  differentiateView(s, op.getMap(), /*padded=*/true);
  if (s.needs(1))
    s.give(1, pad(
                  zerosLike(s.operand(0)), s.grad.shape(),
                  [&](Sizes) { return Shape(op.getMap()); }, s.grad));
}

void differentiate(ConcatOp op, Step &s) {
  auto axis = static_cast<int64_t>(op.getAxis());
  Expr start = 0;
  for (auto [index, part] : llvm::enumerate(op.getInputs())) {
    s.give(index, s.grad.slice(axis, start, shapeOf(part)[axis]));
    start = start + shapeOf(part)[axis];
  }
}

void differentiate(GatherOp op, Step &s) {
  Tensor source = s.operand(0);
  if (picksFromEachRow(op)) {
    int64_t axis = op.getAxes()[0];
    Tensor at = iota(source.getBuilder(), source.shape(), [&](Sizes i) { return i[axis]; });
    return s.give(0, where(eq(at, s.operand(1)), s.grad, 0),
                  axis + 1 == source.rank() ? s.grad : Tensor());
  }
  Places places{s.grad.shape(), op.getMap(), op.getAxes(), wrapAll(source, op.getIndices())};
  s.give(0, places.write(zerosLike(widened(source)), s.grad, Combiner::Sum));
}

void differentiate(ScatterOp op, Step &s) {
  Places places{s.operand(1).shape(), op.getMap(), op.getAxes(), wrapAll(s.grad, op.getIndices())};
  if (!op.getCombiner())
    return differentiateOverwrite(s, places);
  if (op.getCombiner() == Combiner::Prod)
    return differentiateProduct(s, places);
  if (op.getCombiner() != Combiner::Sum)
    return differentiateExtreme(s, places);
  s.give(0, s.grad);
  s.give(1, places.read(s.grad));
}

void differentiateWrite(Step &s, Sizes map) {
  differentiateOverwrite(s, {s.operand(1).shape(), map});
}

} // namespace ingot::autodiff
