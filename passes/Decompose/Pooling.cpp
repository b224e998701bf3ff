// Pooling over the last one, two or three axes.

#include "Lowering.h"
#include "Windows.h"

namespace ingot::decompose {
namespace {

Windows windowsOf(Call &c, int count) {
  return Windows::pooling(c, c.tensor(0).shape().take_back(count), c.shape().take_back(count));
}

template <int count>
Tensor averagePool(Call &c) {
  Windows windows = windowsOf(c, count);
  Tensor x = widen(c.tensor(0));
  return sum(windows.unfold(x, 0), windows.innerAxes()) / windows.divisors(c, x);
}

template <int count>
Tensors maxPool(Call &c) {
  Windows windows = windowsOf(c, count);
  Tensor x = c.tensor(0), values = windows.unfold(x, lowest(x.dtype()));
  Integers inner = windows.innerAxes();
  Tensor best = reduce(Combiner::Max, values, inner);
  if (c.numResults() == 1)
    return {best};

  // Eager takes the first of equal elements, but the last NaN.
  Sizes space = x.shape().take_back(count);
  Operand none = highest(DType::I64);
  Tensor at = windows.unfold(c.iota(space, [&](Sizes i) { return linearize(i, space); }), none);
  Tensor isBest = eq(values, best.reshape(joined(best.shape(), Shape(count, Expr(1)))));
  return {best, where(isNan(best), reduce(Combiner::Max, where(isNan(values), at, 0), inner),
                      reduce(Combiner::Min, where(isBest, at, none), inner))};
}

template <int count>
Tensor maxUnpool(Call &c) {
  auto planes = [](Tensor x) { return flatten(x, x.rank() - count, x.rank()); };
  return scatterAlong(planes(c.full(c.shape(), c.dtype(), 0)), -1, planes(c.tensor("indices")),
                      planes(c.tensor(0)))
      .reshape(c.shape());
}

const Lowering kLowerings[] = {
    {"avg_pool1d adaptive_avg_pool1d", averagePool<1>},
    {"avg_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d", averagePool<2>},
    {"avg_pool3d adaptive_avg_pool3d _adaptive_avg_pool3d", averagePool<3>},
    {"max_pool1d max_pool1d_with_indices adaptive_max_pool1d", maxPool<1>},
    {"max_pool2d max_pool2d_with_indices adaptive_max_pool2d", maxPool<2>},
    {"max_pool3d max_pool3d_with_indices adaptive_max_pool3d", maxPool<3>},
    {"max_unpool2d", maxUnpool<2>},
    {"max_unpool3d", maxUnpool<3>},
};

} // namespace

Lowerings poolingLowerings() { return kLowerings; }

} // namespace ingot::decompose
