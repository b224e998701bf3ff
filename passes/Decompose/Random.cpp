// Random numbers. Each distribution is a formula of `prim.draw`'s bits, with no loop that could
// take more of them, so an element depends on nothing but its draws and its position.

#include "Random.h"

#include "Formulas.h"
#include "Lowering.h"
#include "Selection.h"

#include "ingot/Dialect/Prim/Random.h"

#include <cmath>
#include <numbers>

namespace ingot::decompose {
namespace {

Tensor bitsLike(Tensor like) {
  return like.wrap(DrawOp::create(like.getBuilder(), like.type().with(DType::I64)));
}

/// `count` bits, from bit `first` up.
Tensor field(Tensor bits, int first, int count) {
  return (first ? apply(Fn::Shr, {bits, first}) : bits) & ((uint64_t(1) << count) - 1);
}

/// The bits of a float's significand.
int digitsOf(DType dtype) { return 1 - std::ilogb(epsilonOf(dtype)); }

/// A multiple of 2^-digits in [0, 1), which `dtype` holds exactly.
Tensor fraction(Tensor bits, int first, int digits, DType dtype) {
  Tensor whole = field(bits, first, digits);
  return whole.to(digits < 32 ? DType::I32 : DType::I64).to(dtype) * std::ldexp(1.0, -digits);
}

/// In (0, 1), and as fine near 0 as a logarithm needs.
Tensor positiveFraction(Tensor bits, DType dtype) {
  Tensor x = (field(bits, 0, 40).to(dtype) + 0.5) * std::ldexp(1.0, -40);
  return minimum(x, 1 - epsilonOf(dtype) / 2);
}

Tensor positiveLike(Tensor like) { return positiveFraction(bitsLike(like), like.dtype()); }

/// By Box and Muller's method.
Tensor normalLike(Tensor like) {
  Tensor bits = bitsLike(like), radius = sqrt(-2 * log(positiveFraction(bits, like.dtype())));
  return radius * cos(fraction(bits, 40, 24, like.dtype()) * (2 * std::numbers::pi));
}

/// A tensor of the result's shape, in the float type that its distribution is computed in.
Tensor blank(Call &c) { return c.full(c.shape(), computeType(c.toFloat(c.dtype())), 0); }

Tensor uniform(Call &c) {
  if (!c.requireFloatResult())
    return {};
  Tensor like = blank(c), unit = fraction(bitsLike(like), 0, digitsOf(c.dtype()), like.dtype());
  double from = c.real("from", 0), to = c.real("to", 1);
  if (from == 0 && to == 1)
    return unit;
  // Rounding may reach the upper end, which is excluded.
  Tensor x = (uniformLike(like) * (to - from) + from).to(c.dtype());
  return where(x < to, x, from);
}

Tensor normal(Call &c) {
  Tensor z = normalLike(blank(c));
  if (!c.has("std"))
    return z;
  Tensor deviation = c.as("std", z.dtype());
  if (!c.isNumber("std"))
    require(deviation >= 0, "normal: a standard deviation is negative");
  return c.as("mean", z.dtype()) + z * deviation;
}

/// In [low, high). The difference wraps, so a range of more than 63 bits looks negative.
Tensor integersBetween(Call &c, Tensor low, Tensor high) {
  require(low < high, "the range of random integers is empty");
  Tensor bits = bitsLike(blank(c)), count = high - low;
  Tensor wide = where((bits >= low) & (bits < high), bits, low + field(bits, 0, 63));
  return where(count > 0, low + fmod(field(bits, 0, 63), count), wide);
}

Tensor randomIntegers(Call &c) {
  Key low = c.has("low") ? "low" : "from", high = c.has("high") ? "high" : "to";
  Tensor first = c.has(low) ? c.as(low, DType::I64) : c.full({}, DType::I64, 0);
  if (c.has(high))
    return integersBetween(c, first, c.as(high, DType::I64));
  // Up to the last integer that the dtype holds with all those before it.
  DType dtype = c.dtype();
  int64_t end = std::numeric_limits<int64_t>::max();
  if (isFloat(dtype))
    end = (int64_t(1) << digitsOf(dtype)) + 1;
  else if (dtype != DType::I64)
    end = dtype == DType::Bool ? 2 : int64_t(1) << (8 * byteSize(dtype) - (dtype != DType::U8));
  return integersBetween(c, first, fullLike(first, end));
}

Tensor bernoulli(Call &c) {
  Tensor like = blank(c);
  if (c.constant("p"))
    return chanceLike(like, c.real("p"));
  Tensor p = c.as(c.has("p") ? "p" : "self", like.dtype());
  require((p >= 0) & (p <= 1), "bernoulli: a probability is not between 0 and 1");
  return uniformLike(like) < p;
}

Tensor cauchy(Call &c) {
  Tensor angle = (positiveLike(blank(c)) - 0.5) * std::numbers::pi;
  return c.real("median") + c.real("sigma") * apply(Fn::Tan, {angle});
}

Tensor geometric(Call &c) {
  return maximum(ceil(log(positiveLike(blank(c))) / std::log1p(-c.real("p"))), 1);
}

Tensor multinomial(Call &c) {
  Tensor weights = widen(c.tensor(0));
  require((weights >= 0) & (weights < kInfinity),
          "multinomial: a probability is negative, infinite or NaN");
  require(reduce(Combiner::Max, weights, {-1}) > 0, "multinomial: the probabilities are all 0");
  Expr count = c.size(-1);
  if (c.flag("replacement") && count != 1) {
    Tensor ends = scan(Combiner::Sum, weights.to(DType::F64), -1);
    Tensor total = ends.slice(-1, ends.size(-1) - 1, 1);
    return bisect(ends, uniformLike(c.full(c.shape(), DType::F64, 0)) * total, /*right=*/true);
  }
  // Of independent exponential waits at these rates, the shortest ones are such a sample.
  Tensor speeds = weights / -log(positiveLike(weights));
  if (count != 1)
    return argsort(speeds, count, /*descending=*/true);
  Tensor isFirst = eq(speeds, reduce(Combiner::Max, speeds, {-1}, true));
  return reduce(Combiner::Max, where(isFirst, positions(speeds, -1), 0), {-1}, true);
}

/// Rejection sampling, with all the attempts on a last axis: the first one that was accepted.
Tensor firstAccepted(Tensor attempts, Tensor accepted) {
  Tensor at = positions(attempts, -1);
  Tensor first =
      reduce(Combiner::Min, where(accepted, at, attempts.size(-1).offset() - 1), {-1}, true);
  return sum(where(eq(at, first), attempts, 0), {-1});
}

Tensor withAttempts(Tensor x, int64_t count) {
  return x.unsqueeze(-1).expand(joined(x.shape(), Expr(count)));
}

/// By Marsaglia and Tsang's method, whose attempts all fail less than once in 10^10 times.
Tensor standardGamma(Tensor shape) {
  Tensor d = withAttempts(where(shape < 1, shape + 1, shape) - 1.0 / 3, 8);
  Tensor x = normalLike(d), root = 1 + x * rsqrt(9 * d), v = root * root * root;
  Tensor accepted = (v > 0) & (log(positiveLike(d)) < x * x / 2 + d * (1 - v + log(v)));
  Tensor boost = where(shape < 1, apply(Fn::Pow, {positiveLike(shape), 1 / shape}), 1);
  return maximum(firstAccepted(d * v, accepted) * boost, std::numeric_limits<double>::min());
}

/// Such samples must stay positive when they are rounded.
double smallestNormal(DType dtype) { return (4 - 2 * epsilonOf(dtype)) / largestFinite(dtype); }

Tensor gamma(Call &c) {
  return maximum(standardGamma(c.as(0, DType::F64)), smallestNormal(c.dtype()));
}

Tensor dirichlet(Call &c) {
  Tensor parts = atLeast1D(standardGamma(c.as(0, DType::F64)));
  return clamp(parts / sum(parts, {-1}, true), smallestNormal(c.dtype()),
               1 - epsilonOf(c.dtype()) / 2);
}

/// log(k!), by Stirling's series at k + 4.
Tensor logFactorial(Tensor k) {
  Tensor z = k + 5, r = 1 / (z * z);
  return (z - 0.5) * log(z) - z + 0.5 * std::log(2 * std::numbers::pi) +
         (1.0 / 12 - r * (1.0 / 360 - r / 1260)) / z - log((k + 1) * (k + 2) * (k + 3) * (k + 4));
}

/// Inverts the distribution function for a rate below 10, and above uses Hormann's transformed
/// rejection. Either falls short less than once in 10^9 times.
Tensor poisson(Call &c) {
  Tensor rate = c.as(0, DType::F64);
  require(rate >= 0, "poisson: a rate is negative");
  Tensor small = withAttempts(rate, 40), n = positions(small, -1).to(DType::F64);
  Tensor below = scan(Combiner::Sum, exp(xlogy(n, small) - small - logFactorial(n)), -1);
  Tensor inverted = sum((below <= uniformLike(rate).unsqueeze(-1)).to(DType::F64), {-1});

  Tensor large = withAttempts(maximum(rate, 10), 16);
  Tensor b = 0.931 + 2.53 * sqrt(large), a = 0.02483 * b - 0.059;
  Tensor u = positiveLike(large) - 0.5, v = positiveLike(large), margin = 0.5 - abs(u);
  Tensor k = floor((2 * a / margin + b) * u + large + 0.43);
  Tensor height = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b));
  Tensor accepted = (k >= 0) & (height <= k * log(large) - large - logFactorial(k));
  return where(rate < 10, where(eq(rate, 0), 0, inverted), firstAccepted(k, accepted));
}

Tensor anyDropout(Call &c) {
  Tensor x = widen(c.tensor(0));
  double p = c.real("p");
  Shape units(x.shape());
  if (c.flag("channels") && x.rank() > 2)
    std::fill(units.begin() + 2, units.end(), 1);
  Tensor kept = chanceLike(c.full(units, DType::Bool, 0), 1 - p);
  if (!c.flag("alpha") || p == 1)
    return dropout(x, kept, p);
  // What is dropped takes SELU's lowest value, and then the mean and variance are restored.
  constexpr double kSaturation = 1.7580993408473766;
  double scale = 1 / std::sqrt((kSaturation * kSaturation * p + 1) * (1 - p));
  Tensor mask = kept.to(x.dtype());
  return x * (mask * scale) + (mask + (p - 1)) * (kSaturation * scale);
}

const Lowering kLowerings[] = {
    {"rand rand_like uniform", uniform},
    {"randn randn_like normal normal_functional", normal},
    {"randint randint_like random", randomIntegers},
    {"randperm", [](Call &c) { return argsort(bitsLike(blank(c)), c.size(0)); }},
    {"log_normal", [](Call &c) { return exp(normal(c)); }},
    {"exponential", [](Call &c) { return -log(positiveLike(blank(c))) / c.real("lambd"); }},
    {"cauchy", cauchy},
    {"geometric", geometric},
    {"bernoulli", bernoulli},
    {"multinomial", multinomial},
    {"poisson", poisson},
    {"_standard_gamma", gamma},
    {"_sample_dirichlet", dirichlet},
    {"ingot::dropout", anyDropout},
};

} // namespace

Tensor uniformLike(Tensor like) {
  return fraction(bitsLike(like), 0, digitsOf(like.dtype()), like.dtype());
}

Tensor chanceLike(Tensor like, double p) {
  return field(bitsLike(like), 0, 32) < std::llround(std::ldexp(p, 32));
}

Tensor dropout(Tensor x, Tensor kept, double p) {
  // A product, as in eager, so that a NaN stays one.
  x = widen(x);
  return x * (kept.to(x.dtype()) * (p < 1 ? 1 / (1 - p) : 0));
}

Lowerings randomLowerings() { return kLowerings; }

} // namespace ingot::decompose
