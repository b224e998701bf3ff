// Tensors made from numbers alone. Their shapes and dtypes are the declared ones.

#include "Formulas.h"
#include "Lowering.h"

#include <numbers>

namespace ingot::decompose {
namespace {

template <int value>
Tensor uniform(Call &c) {
  return c.full(c.shape(), c.dtype(), value);
}

Tensor filled(Call &c, Key value) { return c.as(value, c.dtype()).expand(c.shape()); }

Tensor arange(Call &c) {
  bool whole = !isFloat(c.promoted({"start", "step"}));
  DType math = whole || !isFloat(c.dtype()) ? DType::I64 : DType::F64;
  Tensor steps = scaled(c, c.range(c.size(0), math), "step");
  return c.has("start") && c.constant("start") != 0.0 ? c.as("start", math) + steps : steps;
}

Tensor evenlySpaced(Call &c, Tensor start, Tensor end) {
  Expr count = c.size(0);
  Tensor i = c.range(count, start.dtype()), last = sizeLike(i, count - 1);
  Tensor step = (end - start) / maximum(last, 1);
  // Each half counts from its own end, so both ends are exact.
  Tensor early = i < sizeLike(i, sym::max(floorDiv(count, 2), 1));
  return where(early, start + step * i, end - step * (last - i));
}

Tensor linspace(Call &c) {
  auto bound = [&](Key key) { return c.as(key, c.dtype()).to(DType::F64); };
  return evenlySpaced(c, bound("start"), bound("end"));
}

Tensor logspace(Call &c) {
  auto bound = [&](Key key) { return c.as(key, c.dtype()).to(DType::F64); };
  return apply(Fn::Pow, {c.real("base"), evenlySpaced(c, bound("start"), bound("end"))});
}

Tensor eye(Call &c) {
  Tensor grid = c.full(c.shape(), DType::I64, 0);
  return eq(positions(grid, 0), positions(grid, 1));
}

template <bool lower>
Tensor triangleIndices(Call &c) {
  Tensor grid = c.full({c.expr("row"), c.expr("col")}, DType::I64, 0);
  Tensor rows = flatten(positions(grid, 0)), columns = flatten(positions(grid, 1));
  Tensor above = columns - rows - c.integer("offset");
  Tensor inside = lower ? above <= 0 : above >= 0;
  // Each element of the triangle goes to its rank among them, and the others to a spare slot.
  Expr count = c.size(1);
  Tensor slot =
      where(inside, scan(Combiner::Sum, inside.to(DType::I64), 0) - 1, sizeLike(grid, count));
  auto compact = [&](Tensor values) {
    return scatterAlong(c.full({count + 1}, DType::I64, 0), 0, slot, values).slice(0, 0, count);
  };
  return stack({compact(rows), compact(columns)}, 0);
}

/// `formula` takes the position in the window, from 0 to 1.
Tensor window(Call &c, llvm::function_ref<Tensor(Tensor)> formula) {
  Expr length = c.size(0);
  if (length == 1)
    return uniform<1>(c);
  Tensor i = c.range(length, DType::F64);
  return formula(i / sizeLike(i, c.flag("periodic", true) ? length : length - 1));
}

Tensor harmonic(Tensor t, int n) { return cos(t * (2 * std::numbers::pi * n)); }

Tensor hannWindow(Call &c) {
  return window(c, [](Tensor t) { return 0.5 - 0.5 * harmonic(t, 1); });
}

Tensor hammingWindow(Call &c) {
  return window(
      c, [&](Tensor t) { return c.real("alpha", 0.54) - c.real("beta", 0.46) * harmonic(t, 1); });
}

Tensor blackmanWindow(Call &c) {
  return window(c, [](Tensor t) { return 0.42 - 0.5 * harmonic(t, 1) + 0.08 * harmonic(t, 2); });
}

Tensor bartlettWindow(Call &c) {
  return window(c, [](Tensor t) { return 1 - abs(2 * t - 1); });
}

const Lowering kLowerings[] = {
    {"zeros zeros_like new_zeros zero", uniform<0>},
    {"empty empty_like new_empty empty_strided new_empty_strided empty_permuted", uniform<0>},
    {"ones ones_like new_ones", uniform<1>},
    {"full full_like new_full", [](Call &c) { return filled(c, "fill_value"); }},
    {"fill", [](Call &c) { return filled(c, "value"); }},
    {"scalar_tensor", [](Call &c) { return filled(c, "s"); }},
    {"arange", arange},
    {"linspace", linspace},
    {"logspace", logspace},
    {"eye", eye},
    {"tril_indices", triangleIndices<true>},
    {"triu_indices", triangleIndices<false>},
    {"hann_window", hannWindow},
    {"hamming_window", hammingWindow},
    {"blackman_window", blackmanWindow},
    {"bartlett_window", bartlettWindow},
};

} // namespace

Lowerings creationLowerings() { return kLowerings; }

} // namespace ingot::decompose
