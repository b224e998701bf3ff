// The gradients of reductions, scans, softmax and norms, all along the last axis.

#include "Step.h"

namespace ingot::autodiff {
namespace {

Tensor rowSum(Tensor x) { return reduce(Combiner::Sum, x, {-1}, true); }
Tensor rowMean(Tensor x) { return rowSum(x) / scalar(x.getBuilder(), x.size(-1)).to(x.dtype()); }
Tensor flipped(Tensor x) { return x.slice(-1, x.size(-1) - 1, x.size(-1), -1); }
Tensor sumFromEnd(Tensor x) { return flipped(scan(Combiner::Sum, flipped(x), -1)); }

Tensor productBefore(Tensor x) {
  auto previous = [](Sizes at) { return joined(at.drop_back(), at.back() - 1); };
  return pad(scan(Combiner::Prod, x, -1), x.shape(), previous, 1);
}

} // namespace

void differentiate(ReduceOp op, Step &s) {
  Tensor x = s.operand(0), y = s.result.unsqueeze(-1), g = s.grad.unsqueeze(-1);
  if (op.getCombiner() == Combiner::Sum)
    return s.give(0, g);
  x = widened(x), y = widened(y), g = widened(g);
  if (op.getCombiner() == Combiner::Prod)
    return s.give(0, g * productBefore(x) * flipped(productBefore(flipped(x))));
  // The elements that equal the extreme share its gradient.
  Tensor chosen = eq(x, y) | ne(x, x);
  s.give(0, where(chosen, g / rowSum(chosen.to(g.dtype())), 0));
}

mlir::LogicalResult differentiate(ScanOp op, Step &s) {
  Tensor x = widened(s.operand(0)), g = widened(s.grad);
  if (op.getCombiner() == Combiner::Sum) {
    s.give(0, sumFromEnd(g));
  } else if (op.getCombiner() == Combiner::Prod) {
    // Only the first zero of a row has a say in any product.
    Tensor zeros = scan(Combiner::Sum, eq(x, 0).to(DType::I64), -1);
    Tensor first = eq(zeros, 1) & eq(x, 0), without = scan(Combiner::Prod, where(first, 1, x), -1);
    s.give(0, where(eq(zeros, 0), sumFromEnd(g * widened(s.result)) / x,
                    where(first, sumFromEnd(g * without), 0)));
  } else {
    return mlir::failure();
  }
  return mlir::success();
}

void differentiate(SoftmaxOp op, Step &s) {
  Tensor x = s.before(0), shifted = x - reduce(Combiner::Max, x, {-1}, true);
  Tensor weights = exp(shifted), g = s.grad;
  s.replaceResult(op.getLog() ? shifted - log(rowSum(weights)) : weights * (1 / rowSum(weights)));
  Tensor y = s.result;
  if (op.getLog())
    s.give(0, g - exp(y) * (s.rowSums ? s.rowSums : rowSum(g)));
  else
    s.give(0, y * (g - rowSum(g * y)));
}

void differentiate(NormOp op, Step &s) {
  Tensor x = s.before(0);
  if (op.getCentered())
    x = x - rowMean(x);
  Tensor scale = rsqrt(rowMean(x * x) + op.getEpsilon().convertToDouble());
  s.replaceResult(x * scale);
  Tensor y = s.result, g = s.grad;
  s.give(0, ((op.getCentered() ? g - rowMean(g) : g) - y * rowMean(g * y)) * y.wrap(scale.value()));
}

} // namespace ingot::autodiff
