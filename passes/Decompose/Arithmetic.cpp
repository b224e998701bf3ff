// Elementwise arithmetic, rounding and the elementary functions.

#include "Formulas.h"
#include "Lowering.h"

#include "ingot/Dialect/Prim/Numerics.h"

#include <cmath>
#include <numbers>

namespace ingot::decompose {
namespace {

using std::numbers::pi;

struct Pair {
  Tensor a, b;
};

/// Whether a scalar operand keeps its f32 value beside 16-bit floats, where eager would.
bool staysWide(Call &c, int position) {
  switch (eagerOn(c.tensor(position))) {
  case Eager::No:
    return true;
  case Eager::Cpu:
    return position == 1 &&
           llvm::is_contained({"mul", "multiply", "div", "divide", "true_divide", "floor_divide"},
                              c.name());
  case Eager::Gpu:
    return c.isNumber(position) && c.name() != "pow";
  }
  llvm_unreachable("unknown Eager");
}

/// The first two arguments in `common`. If it is a 16-bit float and `wide` is set or one of them is
/// a scalar of another type, they come in f32, and that scalar is never rounded to 16 bits.
Pair operands(Call &c, DType common, bool wide) {
  auto isScalar = [&](Key key) {
    return c.isNumber(key) || (c.tensor(key).rank() == 0 && c.tensor(key).dtype() != common);
  };
  DType math = wide || isScalar(0) || isScalar(1) ? computeType(common) : common;
  auto get = [&](int key) {
    return c.as(key, isScalar(key) && staysWide(c, key) ? math : common).to(math);
  };
  return {get(0), get(1)};
}

Pair operands(Call &c, bool wide = false) { return operands(c, c.promoted({0, 1}), wide); }

Pair floatOperands(Call &c, bool wide = true) {
  return operands(c, c.toFloat(c.promoted({0, 1})), wide);
}

Pair scaledOperands(Call &c) { return operands(c, c.constant("alpha") != 1.0); }

template <Fn fn>
Tensor elementary(Call &c) {
  Tensor x = c.as(0, c.toFloat(c.promoted({0})));
  // MKL's functions cannot be reproduced, but mostly give the nearest float.
  if (x.dtype() == DType::F32 && eagerOn(x) == Eager::Cpu && fn != Fn::Rsqrt)
    x = x.to(DType::F64);
  return apply(fn, {x});
}

template <Fn fn>
Tensor rounding(Call &c) {
  Tensor x = c.tensor(0);
  return isFloat(x.dtype()) ? apply(fn, {x}) : x;
}

template <Fn fn>
Tensor binaryFloat(Call &c) {
  auto [a, b] = floatOperands(c, false);
  return apply(fn, {a, b});
}

template <Fn fn>
Tensor bitwise(Call &c) {
  auto [a, b] = operands(c);
  return apply(fn, {a, b});
}

/// a + alpha * b, which eager rounds once.
Tensor addScaled(Call &c, Tensor a, Tensor b) {
  DType type = eagerOn(a) == Eager::Cpu ? c.promoted({0, 1}) : a.dtype();
  return multiplyAdd(b, c.as("alpha", type).to(a.dtype()), a);
}

bool isScaledFloat(Call &c, Tensor a) {
  return isFloat(a.dtype()) && c.has("alpha") && c.constant("alpha") != 1.0;
}

Tensor plus(Call &c) {
  auto [a, b] = scaledOperands(c);
  return isScaledFloat(c, a) ? addScaled(c, a, b) : add(a, scaled(c, b, "alpha"));
}

Tensor minus(Call &c) {
  auto [a, b] = scaledOperands(c);
  return isScaledFloat(c, a) ? addScaled(c, a, -b) : a - scaled(c, b, "alpha");
}

Tensor reversedMinus(Call &c) {
  auto [a, b] = scaledOperands(c);
  return isScaledFloat(c, a) ? addScaled(c, b, -a) : b - scaled(c, a, "alpha");
}

Tensor times(Call &c) {
  auto [a, b] = operands(c);
  return multiply(a, b);
}

/// Eager on a CPU raises an error for an integer divisor of 0.
Tensor divisor(Call &c, Tensor b) {
  if (!isFloat(b.dtype()) && c.constant(1).value_or(0) == 0)
    require(ne(sym::product(c.shape()).range().min > 0 ? b : b.expand(c.shape()), 0),
            "integer division by zero");
  return b;
}

/// On a GPU, eager divides by a number by multiplying with its reciprocal.
Tensor quotient(Call &c, Tensor a, Tensor b) {
  return eagerOn(a) == Eager::Gpu && c.isNumber(1) ? a * (1 / b) : a / b;
}

Tensor flooredQuotient(Call &c) {
  auto [a, b] = operands(c, true);
  return floorDivide(a, divisor(c, b));
}

Tensor divide(Call &c) {
  if (!c.has("rounding_mode")) {
    auto [a, b] = floatOperands(c, false);
    return quotient(c, a, b);
  }
  if (c.string("rounding_mode") == "floor")
    return flooredQuotient(c);
  auto [a, b] = operands(c, true);
  if (!isFloat(a.dtype()))
    return a / divisor(c, b);
  // Eager rounds the quotient of two 16-bit tensors before it truncates.
  return apply(Fn::Trunc, {c.isNumber(1) ? quotient(c, a, b) : (a / b).to(c.promoted({0, 1}))});
}

template <bool floored>
Tensor modulo(Call &c) {
  DType common = c.promoted({0, 1});
  Tensor a = widen(c.as(0, common)), b = divisor(c, widen(c.as(1, common)));
  return floored ? remainder(a, b) : fmod(a, b);
}

/// By repeated squaring, over the lowest `bits` bits of the exponent.
Tensor integerPower(Tensor base, Tensor exponent, int64_t bits) {
  Tensor result = fullLike(base, 1), factor = base;
  for (int64_t bit = 0; bit < bits; ++bit, factor = square(factor))
    result = where(ne(exponent & (int64_t(1) << bit), 0), result * factor, result);
  return where((exponent < 0) & ne(abs(base), 1), 0, result);
}

Tensor pow(Call &c) {
  DType common = c.promoted({0, 1});
  std::optional<double> known = c.constant(1);
  if (isFloat(common)) {
    auto [base, exponent] = operands(c, true);
    // Eager's small powers are products in the tensor's own type, except for f16 on a CPU.
    if ((known == 3 || known == -2) && eagerOn(base) != Eager::No &&
        (common == DType::BF16 || eagerOn(base) == Eager::Gpu))
      base = base.to(common);
    return known ? power(base, *known) : apply(Fn::Pow, {base, exponent});
  }
  if (common == DType::Bool)
    return c.as(0, common) | ~c.as(1, common);
  if (known && *known >= 0 && *known <= 3)
    return power(c.as(0, common), *known);
  int64_t bits = known && *known > 0 ? std::ilogb(*known) + 1 : 8 * byteSize(common);
  return integerPower(c.as(0, common), c.as(1, common).to(DType::I64), std::min<int64_t>(bits, 63));
}

Tensor floatPower(Call &c) {
  Tensor base = c.as(0, DType::F64);
  std::optional<double> known = c.constant(1);
  return known ? power(base, *known) : apply(Fn::Pow, {base, c.as(1, DType::F64)});
}

Tensor absolute(Call &c) {
  Tensor x = c.tensor(0);
  return x.dtype() == DType::Bool ? x : abs(x);
}

Tensor sign(Call &c) {
  Tensor x = c.tensor(0);
  return x.dtype() == DType::Bool ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

Tensor roundToDecimals(Call &c) {
  int64_t decimals = c.integer("decimals");
  if (decimals == 0)
    return rounding<Fn::Round>(c);
  Tensor x = c.floating(0);
  double scale = std::pow(10.0, std::abs(decimals));
  return decimals > 0 ? round(x * scale) / scale : round(x / scale) * scale;
}

Tensor fraction(Call &c) {
  Tensor x = c.floating(0);
  return x - apply(Fn::Trunc, {x});
}

Tensor angle(Call &c) {
  Tensor x = c.floating(0);
  return where(isNan(x), x, where(x < 0, pi, fullLike(x, 0)));
}

Tensor nanToNum(Call &c) {
  Tensor x = c.tensor(0);
  if (!isFloat(x.dtype()))
    return x;
  double largest = largestFinite(x.dtype());
  Tensor finite = where(eq(x, kInfinity), c.real("posinf", largest),
                        where(eq(x, -kInfinity), c.real("neginf", -largest), x));
  return where(isNan(x), c.real("nan"), finite);
}

/// Eager on a GPU applies `value` last, and on a CPU first.
bool scalesLast(Call &c) {
  return eagerOn(c.tensor(0)) == Eager::Gpu && c.constant("value") != 1.0;
}

Tensor addcmul(Call &c) {
  Tensor a = c.widened("tensor1"), b = c.widened("tensor2");
  return scalesLast(c) ? multiplyAdd(c.widened("value"), a * b, c.widened(0))
                       : multiplyAdd(scaled(c, a, "value"), b, c.widened(0));
}

Tensor addcdiv(Call &c) {
  Tensor a = c.floating("tensor1"), b = c.floating("tensor2");
  return scalesLast(c) ? multiplyAdd(c.floating("value"), a / b, c.floating(0))
                       : c.floating(0) + scaled(c, a, "value") / b;
}

Tensor hypot(Call &c) {
  auto [a, b] = floatOperands(c);
  // Dividing by the larger keeps the squares from overflowing.
  Tensor big = maximum(abs(a), abs(b)), small = minimum(abs(a), abs(b));
  Tensor length = where(eq(big, 0), 0, big * sqrt(1 + square(small / big)));
  return where(isInf(a) | isInf(b), kInfinity, length);
}

template <int base>
Tensor logAddExp(Call &c) {
  auto [a, b] = floatOperands(c);
  Tensor gap = -abs(a - b);
  Tensor excess = base == 2 ? log1p(apply(Fn::Exp2, {gap})) * std::numbers::log2e : log1p(exp(gap));
  return where(isInf(a) & eq(a, b), a, maximum(a, b) + excess);
}

Tensor ldexp(Call &c) {
  if (isFloat(c.tensor(1).dtype()) || !isFloat(c.tensor(0).dtype())) {
    auto [a, b] = floatOperands(c);
    return a * apply(Fn::Exp2, {b});
  }
  // With an integer exponent only the result may overflow, and not the power by itself.
  constexpr double kWidestSpan = 2200;
  Tensor exponent = clamp(c.as(1, DType::F64), -kWidestSpan, kWidestSpan);
  Tensor third = floor(exponent / 3), factor = apply(Fn::Exp2, {third});
  return c.as(0, DType::F64) * factor * factor * apply(Fn::Exp2, {exponent - 2 * third});
}

/// Euclid's algorithm, unrolled for its worst case: consecutive Fibonacci numbers.
Tensor greatestCommonDivisor(Tensor a, Tensor b) {
  a = abs(a);
  b = abs(b);
  for (int64_t step = 0; step < 12 * byteSize(a.dtype()) + 2; ++step)
    std::tie(a, b) = std::pair(where(eq(b, 0), a, b), fmod(a, b));
  return a;
}

Tensor gcd(Call &c) {
  auto [a, b] = operands(c);
  return greatestCommonDivisor(a, b);
}

Tensor lcm(Call &c) {
  auto [a, b] = operands(c);
  return abs(a / greatestCommonDivisor(a, b) * b);
}

Tensor bitsOf(Tensor x) {
  int64_t bytes = byteSize(x.dtype());
  return x.bitcast(bytes == 2 ? DType::I16 : bytes == 4 ? DType::I32 : DType::I64);
}

Tensor signBit(Call &c) {
  Tensor x = c.tensor(0);
  return (isFloat(x.dtype()) ? bitsOf(x) : x.to(DType::I64)) < 0;
}

Tensor nextAfter(Call &c) {
  DType common = c.promoted({0, 1});
  Tensor from = c.as(0, common), to = c.as(1, common), bits = bitsOf(from);
  Tensor stepped = where(eq(from < to, from > 0), bits + 1, bits - 1);
  Tensor tiniest = (bitsOf(to) & lowest(bits.dtype())) | 1;
  Tensor next = where(eq(from, 0), tiniest, stepped).bitcast(common);
  return where(isNan(from) | isNan(to), kNaN, where(eq(from, to), to, next));
}

Tensors frexp(Call &c) {
  Tensor x = c.as(0, DType::F64);
  // Scaling makes a subnormal number normal.
  Tensor tiny = abs(x) < 0x1p-1022, bits = bitsOf(where(tiny, x * 0x1p54, x));
  Tensor exponent = (apply(Fn::Shr, {bits, 52}) & 0x7ff) - 1022 - 54 * tiny.to(DType::I64);
  Tensor mantissa = ((bits & ~(int64_t(0x7ff) << 52)) | (int64_t(1022) << 52)).bitcast(DType::F64);
  Tensor ordinary = ne(x, 0) & (abs(x) < kInfinity);
  return {where(ordinary, mantissa, x), where(ordinary, exponent, 0)};
}

const Lowering kLowerings[] = {
    {"add", plus},
    {"sub subtract", minus},
    {"rsub", reversedMinus},
    {"mul multiply", times},
    {"div divide true_divide", divide},
    {"floor_divide", flooredQuotient},
    {"remainder", modulo<true>},
    {"fmod", modulo<false>},
    {"pow", pow},
    {"float_power", floatPower},
    {"square", [](Call &c) { return square(c.as(0, c.dtype())); }},
    {"reciprocal", [](Call &c) { return 1 / c.floating(0); }},
    {"neg negative", [](Call &c) { return -c.tensor(0); }},
    {"abs absolute", absolute},
    {"sign sgn", sign},
    {"signbit", signBit},
    {"copysign", binaryFloat<Fn::CopySign>},
    {"angle", angle},
    {"addcmul", addcmul},
    {"addcdiv", addcdiv},
    {"lerp", [](Call &c) { return lerp(c.floating(0), c.floating(1), c.floating(2)); }},
    {"gcd", gcd},
    {"lcm", lcm},

    {"floor", rounding<Fn::Floor>},
    {"ceil", rounding<Fn::Ceil>},
    {"trunc fix", rounding<Fn::Trunc>},
    {"round special_round", roundToDecimals},
    {"frac", fraction},
    {"nan_to_num", nanToNum},
    {"nextafter", nextAfter},
    {"frexp", frexp},
    {"ldexp", ldexp},

    {"exp", elementary<Fn::Exp>},
    {"exp2 special_exp2", elementary<Fn::Exp2>},
    {"expm1 special_expm1", elementary<Fn::Expm1>},
    {"log", elementary<Fn::Log>},
    {"log2", elementary<Fn::Log2>},
    {"log10", elementary<Fn::Log10>},
    {"log1p special_log1p", elementary<Fn::Log1p>},
    {"sqrt", elementary<Fn::Sqrt>},
    {"rsqrt", elementary<Fn::Rsqrt>},
    {"sin", elementary<Fn::Sin>},
    {"cos", elementary<Fn::Cos>},
    {"tan", elementary<Fn::Tan>},
    {"asin arcsin", elementary<Fn::Asin>},
    {"acos arccos", elementary<Fn::Acos>},
    {"atan arctan", elementary<Fn::Atan>},
    {"sinh", elementary<Fn::Sinh>},
    {"cosh", elementary<Fn::Cosh>},
    {"tanh", elementary<Fn::Tanh>},
    {"asinh arcsinh", elementary<Fn::Asinh>},
    {"acosh arccosh", elementary<Fn::Acosh>},
    {"atanh arctanh", elementary<Fn::Atanh>},
    {"erf special_erf", elementary<Fn::Erf>},
    {"erfc special_erfc", elementary<Fn::Erfc>},
    {"atan2 arctan2", binaryFloat<Fn::Atan2>},
    {"hypot", hypot},
    {"logaddexp", logAddExp<0>},
    {"logaddexp2", logAddExp<2>},
    {"deg2rad", [](Call &c) { return c.floating(0) * (pi / 180); }},
    {"rad2deg", [](Call &c) { return c.floating(0) * (180 / pi); }},

    {"bitwise_not", [](Call &c) { return ~c.tensor(0); }},
    {"bitwise_and __and__", bitwise<Fn::And>},
    {"bitwise_or __or__", bitwise<Fn::Or>},
    {"bitwise_xor __xor__", bitwise<Fn::Xor>},
    {"bitwise_left_shift __lshift__", bitwise<Fn::Shl>},
    {"bitwise_right_shift __rshift__", bitwise<Fn::Shr>},
};

} // namespace

Lowerings arithmeticLowerings() { return kLowerings; }

} // namespace ingot::decompose
