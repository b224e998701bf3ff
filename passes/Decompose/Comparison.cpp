// Comparisons, logic, and choices between operands. Unlike arithmetic, these round a Python number
// to the tensor's type first.

#include "Formulas.h"
#include "Lowering.h"

namespace ingot::decompose {
namespace {

Tensor left(Call &c) { return c.as(0, c.promoted({0, 1})); }
Tensor right(Call &c) { return c.as(1, c.promoted({0, 1})); }
Tensor truth(Call &c, Key key) { return c.as(key, DType::Bool); }

Tensor choose(Call &c) {
  DType common = c.promoted({1, 2});
  return where(truth(c, "condition"), c.as(1, common), c.as(2, common));
}

Tensor maskedFill(Call &c) {
  Tensor x = c.tensor(0);
  return where(truth(c, "mask"), c.as("value", x.dtype()), x);
}

Tensor clampBetween(Call &c) {
  DType common = c.promoted({0, "min", "max"});
  Tensor x = c.as(0, common);
  if (c.has("min"))
    x = larger(x, c.as("min", common));
  return c.has("max") ? smaller(x, c.as("max", common)) : x;
}

template <Tensor (*pick)(Tensor, Tensor)>
Tensor ignoringNan(Call &c) {
  Tensor a = left(c), b = right(c);
  return where(isNan(a), b, where(isNan(b), a, pick(a, b)));
}

Tensor isFinite(Call &c) { return ~(isInf(c.tensor(0)) | isNan(c.tensor(0))); }

Tensor isClose(Call &c) {
  // Eager rounds each step to the operands' own type.
  DType own = c.toFloat(c.promoted({0, 1}));
  Tensor a = widen(c.as(0, own)), b = widen(c.as(1, own));
  Tensor gap = abs(a - b).to(own);
  Tensor allowed = (c.real("atol") + widen(abs(c.real("rtol") * b).to(own))).to(own);
  Tensor close = eq(left(c), right(c)) | ((gap < kInfinity) & (gap <= allowed));
  return c.flag("equal_nan") ? close | (isNan(a) & isNan(b)) : close;
}

Tensor isIn(Call &c) {
  Tensor found = reduce(Combiner::Max, eq(left(c).unsqueeze(-1), flatten(right(c))), {-1});
  return c.flag("invert") ? ~found : found;
}

Tensor heaviside(Call &c) { return where(eq(left(c), 0), right(c), (left(c) > 0).to(c.dtype())); }

const Lowering kLowerings[] = {
    {"eq", [](Call &c) { return eq(left(c), right(c)); }},
    {"ne not_equal", [](Call &c) { return ne(left(c), right(c)); }},
    {"lt less", [](Call &c) { return left(c) < right(c); }},
    {"le less_equal", [](Call &c) { return left(c) <= right(c); }},
    {"gt greater", [](Call &c) { return left(c) > right(c); }},
    {"ge greater_equal", [](Call &c) { return left(c) >= right(c); }},
    {"isclose", isClose},
    {"isin", isIn},

    {"isnan", [](Call &c) { return isNan(c.tensor(0)); }},
    {"isinf", [](Call &c) { return isInf(c.tensor(0)); }},
    {"isposinf", [](Call &c) { return isInf(c.tensor(0)) & (c.tensor(0) > 0); }},
    {"isneginf", [](Call &c) { return isInf(c.tensor(0)) & (c.tensor(0) < 0); }},
    {"isfinite", isFinite},
    {"isreal", [](Call &c) { return c.full(c.shape(), DType::Bool, 1); }},

    {"logical_not", [](Call &c) { return ~truth(c, 0); }},
    {"logical_and", [](Call &c) { return truth(c, 0) & truth(c, 1); }},
    {"logical_or", [](Call &c) { return truth(c, 0) | truth(c, 1); }},
    {"logical_xor", [](Call &c) { return truth(c, 0) ^ truth(c, 1); }},

    {"where", choose},
    {"masked_fill", maskedFill},
    {"maximum max.other", [](Call &c) { return larger(left(c), right(c)); }},
    {"minimum min.other", [](Call &c) { return smaller(left(c), right(c)); }},
    {"fmax", ignoringNan<larger>},
    {"fmin", ignoringNan<smaller>},
    {"clamp clip clamp_min clamp_max", clampBetween},
    {"heaviside", heaviside},
};

} // namespace

Lowerings comparisonLowerings() { return kLowerings; }

} // namespace ingot::decompose
