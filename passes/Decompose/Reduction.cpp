// Reductions, statistics, norms and running totals.

#include "Formulas.h"
#include "Lowering.h"

#include <cmath>

namespace ingot::decompose {
namespace {

/// The arguments `dim` and `keepdim`, for one tensor.
struct Over {
  Over(Call &c, Tensor x) : axes(c.reducedAxes("dim", x.rank())), keep(c.flag("keepdim")) {}

  Tensor operator()(Combiner combiner, Tensor x) const {
    return reduce(combinerFor(combiner, x.dtype()), x, axes, keep);
  }

  Integers axes;
  bool keep;
};

/// Eager casts the input to the result's dtype before it accumulates.
Tensor summands(Call &c) { return c.as(0, c.dtype()); }

template <Combiner combiner>
Tensor accumulate(Call &c) {
  Tensor x = summands(c);
  return Over(c, x)(combiner, x);
}

Tensor average(Call &c) {
  Tensor x = isHalf(c.dtype()) ? c.as(0, DType::F32) : summands(c);
  Over over(c, x);
  return mean(x, over.axes, over.keep);
}

Tensor nanSum(Call &c) {
  Tensor x = c.tensor(0);
  return Over(c, x)(Combiner::Sum, where(isNan(x), 0, x).to(c.dtype()));
}

Tensor nanMean(Call &c) {
  Tensor x = widen(summands(c));
  Over over(c, x);
  return over(Combiner::Sum, where(isNan(x), 0, x)) /
         over(Combiner::Sum, (~isNan(x)).to(DType::I64)).to(x.dtype());
}

template <Combiner combiner>
Tensor quantify(Call &c) {
  Tensor x = c.as(0, DType::Bool);
  // Here alone, an empty list of axes means none.
  if (c.has("dim") && c.exprs("dim").empty())
    return x;
  return Over(c, x)(combiner, x);
}

Tensor countNonzero(Call &c) {
  Tensor x = c.as(0, DType::Bool).to(DType::I64);
  return Over(c, x)(Combiner::Sum, x);
}

Tensor sumToSize(Call &c) {
  Tensor x = summands(c);
  int64_t extra = x.rank() - c.rank();
  Integers axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    if (axis < extra || c.size(axis - extra) == 1)
      axes.push_back(axis);
  return sum(x, axes).reshape(c.shape());
}

/// No elements have no extreme, and eager raises an error.
void expectElements(Tensor x, Axes axes) {
  expect(isLess(0, countAlong(x, axes)), "at least one element to choose from");
}

template <Combiner combiner>
Tensor extreme(Call &c) {
  Tensor x = c.tensor(0);
  Over over(c, x);
  expectElements(x, over.axes);
  return over(combiner, x);
}

/// The extreme value, and the position of the first element that has it.
template <Combiner combiner>
Tensors extremeAndIndex(Call &c) {
  Tensor x = widen(c.tensor(0));
  x = c.has("dim") ? atLeast1D(x) : flatten(x);
  int64_t axis = c.axis("dim", x.rank());
  expectElements(x, axis);
  Tensor best = reduce(combiner, x, {axis}, true), at = positions(x, axis);
  Tensor candidates = where(eq(x, best) | isNan(x), at, sizeLike(at, x.size(axis) - 1));
  return {best.reshape(c.shape()), reduce(Combiner::Min, candidates, {axis}).reshape(c.shape())};
}

Tensor logSumExpOver(Call &c) {
  Tensor x = c.floating(0);
  Over over(c, x);
  return logSumExp(x, over.axes, over.keep);
}

template <bool root>
Tensors spreadAndMean(Call &c) {
  Tensor x = c.floating(0);
  Over over(c, x);
  Tensor center = mean(x, over.axes, true);
  Tensor freedom = degreesOfFreedom(c, x, over.axes);
  Tensor variance = over(Combiner::Sum, square(x - center)) / freedom;
  // Eager sums the mean that it returns in f64.
  return {root ? sqrt(variance) : variance, mean(x.to(DType::F64), over.axes, over.keep)};
}

Tensor normOf(Call &c, double order) {
  Tensor x = widen(summands(c));
  Over over(c, x);
  return vectorNorm(x, order, over.axes, over.keep);
}

Tensor matrixNorm(Call &c) {
  if (c.isString("ord") && c.string("ord") == "fro")
    return normOf(c, 2);
  double order = c.isString("ord") ? 2 : c.real("ord");
  if (std::abs(order) == 2)
    return c.refuse("with an order that needs singular values");
  Tensor x = widen(summands(c));
  if (isEmpty(x))
    return c.full(c.shape(), c.dtype(), 0);
  Integers axes = c.has("dim") ? c.axes("dim", x.rank()) : Integers{0, 1};
  if (!expect(axes.size() == 2 && axes[0] != axes[1], "two different axes") ||
      !expect(std::abs(order) == 1 || std::isinf(order), "an order of 1, 2 or infinity"))
    return {};
  if (std::isinf(order))
    std::swap(axes[0], axes[1]);
  Tensor totals = sum(abs(x), {axes[0]}, true);
  return reduce(order > 0 ? Combiner::Max : Combiner::Min, totals, {axes[1]}).reshape(c.shape());
}

Tensor vectorOrMatrixNorm(Call &c) {
  if (!c.has("ord"))
    return normOf(c, 2);
  bool matrix = c.reducedAxes("dim", c.tensor(0).rank()).size() == 2;
  return matrix ? matrixNorm(c) : normOf(c, c.real("ord"));
}

Tensor renorm(Call &c) {
  Tensor x = c.floating(0), limit = c.floating("maxnorm");
  Integers others = axesFrom(0, x.rank());
  llvm::erase(others, c.axis("dim", x.rank()));
  Tensor norm = vectorNorm(x, c.real("p"), others, true);
  return x * where(norm > limit, limit / (norm + 1e-7), 1);
}

Tensor trace(Call &c) {
  Tensor x = summands(c);
  return sumAll(x.view({min(x.size(0), x.size(1))}, [](Sizes at) { return Shape{at[0], at[0]}; }));
}

template <Combiner combiner>
Tensor running(Call &c) {
  Tensor x = atLeast1D(widen(summands(c)));
  return scan(combinerFor(combiner, x.dtype()), x, c.axis("dim", x.rank()));
}

/// Ties go to the latest element.
template <Combiner combiner>
Tensors runningExtreme(Call &c) {
  Tensor x = atLeast1D(widen(c.tensor(0)));
  int64_t axis = c.axis("dim", x.rank());
  Tensor best = scan(combiner, x, axis);
  return {best, scan(Combiner::Max, where(eq(x, best) | isNan(x), positions(x, axis), 0), axis)};
}

/// Each prefix needs a shift of its own to be stable, so this takes quadratic time.
Tensor logCumSumExp(Call &c) {
  Tensor x = atLeast1D(c.floating(0));
  int64_t axis = c.axis("dim", x.rank());
  auto earlier = [&](Sizes at) { return replaced(at.drop_back(), axis, at[axis] - at.back()); };
  return logSumExp(pad(x, joined(x.shape(), x.size(axis)), earlier, -kInfinity), {-1});
}

Tensor withoutFirst(Tensor x, int64_t axis) { return x.slice(axis, 1, max(x.size(axis) - 1, 0)); }
Tensor withoutLast(Tensor x, int64_t axis) { return x.slice(axis, 0, max(x.size(axis) - 1, 0)); }

Tensor difference(Tensor x, int64_t axis) {
  return apply(x.dtype() == DType::Bool ? Fn::Xor : Fn::Sub,
               {withoutFirst(x, axis), withoutLast(x, axis)});
}

Tensor diff(Call &c) {
  int64_t axis = c.axis("dim", c.rank()), order = c.integer("n");
  if (!expect(order >= 0, "'n' to be at least 0") || !c.mayUnroll(order))
    return {};
  if (order == 0)
    return c.tensor(0);
  Tensors parts;
  for (Key key : {"prepend", "self", "append"})
    if (c.has(key))
      parts.push_back(c.as(key, c.dtype()));
  Tensor x = concat(parts, axis);
  while (order-- > 0)
    x = difference(x, axis);
  return x;
}

template <bool cumulative>
Tensor trapezoid(Call &c) {
  Tensor y = widen(c.tensor("y")), x = c.has("x") ? widen(c.tensor("x")) : Tensor();
  int64_t axis = c.axis("dim", y.rank());
  if (y.size(axis) == 0)
    return c.full(c.shape(), c.dtype(), 0);
  if (!x && !cumulative) {
    // A dynamic axis may turn out to have no ends.
    auto end = [&](Expr at) {
      return padAlong(y, axis, 1, [&](Expr) { return at; }, 0).select(axis, 0);
    };
    Tensor ends = add(end(0), end(y.size(axis) - 1));
    return (sum(c.floating("y"), {axis}) - ends.to(computeType(c.dtype())) / 2) * c.floating("dx");
  }
  if (x)
    x = x.rank() == 1 ? alongAxis(x, axis, y.rank()) : withRank(x, y.rank());
  Tensor heights = add(withoutFirst(y, axis), withoutLast(y, axis));
  // Eager keeps to integers for as long as it can, so they may wrap.
  DType math = computeType(x ? c.promoted({"y", "x"}) : c.dtype());
  Tensor width = x ? difference(x, axis).to(math) : c.as("dx", math);
  Tensor areas = multiply(heights.to(math), width).to(computeType(c.dtype())) / 2;
  return cumulative ? scan(Combiner::Sum, areas, axis) : sum(areas, {axis});
}

const Lowering kLowerings[] = {
    {"sum", accumulate<Combiner::Sum>},
    {"prod", accumulate<Combiner::Prod>},
    {"mean", average},
    {"nansum", nanSum},
    {"nanmean", nanMean},
    {"any _is_any_true", quantify<Combiner::Max>},
    {"all _is_all_true", quantify<Combiner::Min>},
    {"count_nonzero", countNonzero},
    {"sum_to_size", sumToSize},
    {"trace", trace},
    {"logsumexp special_logsumexp", logSumExpOver},

    {"amax max.default", extreme<Combiner::Max>},
    {"amin min.default", extreme<Combiner::Min>},
    {"aminmax",
     [](Call &c) { return Tensors{extreme<Combiner::Min>(c), extreme<Combiner::Max>(c)}; }},
    {"max.dim", extremeAndIndex<Combiner::Max>},
    {"min.dim", extremeAndIndex<Combiner::Min>},
    {"argmax", [](Call &c) { return extremeAndIndex<Combiner::Max>(c)[1]; }},
    {"argmin", [](Call &c) { return extremeAndIndex<Combiner::Min>(c)[1]; }},

    {"var var_mean", spreadAndMean<false>},
    {"std std_mean", spreadAndMean<true>},
    {"norm frobenius_norm", [](Call &c) { return normOf(c, c.real("p", 2)); }},
    {"linalg_vector_norm", [](Call &c) { return normOf(c, c.real("ord")); }},
    {"linalg_matrix_norm", matrixNorm},
    {"linalg_norm", vectorOrMatrixNorm},
    {"renorm", renorm},

    {"cumsum", running<Combiner::Sum>},
    {"cumprod", running<Combiner::Prod>},
    {"cummax", runningExtreme<Combiner::Max>},
    {"cummin", runningExtreme<Combiner::Min>},
    {"logcumsumexp", logCumSumExp},
    {"diff", diff},
    {"trapezoid trapz", trapezoid<false>},
    {"cumulative_trapezoid", trapezoid<true>},
};

} // namespace

Lowerings reductionLowerings() { return kLowerings; }

} // namespace ingot::decompose
