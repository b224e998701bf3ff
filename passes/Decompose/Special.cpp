// Special functions. Those without a closed form are evaluated in f64 whatever their type, so that
// one method is accurate enough for every type.

#include "Formulas.h"
#include "Lowering.h"

#include <cmath>
#include <numbers>

namespace ingot::decompose {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

Tensor precise(Call &c, Key key) { return c.floating(key).to(DType::F64); }

template <Tensor (*formula)(Tensor)>
Tensor inDouble(Call &c) {
  return formula(precise(c, 0));
}

Tensor erfc(Tensor x) { return apply(Fn::Erfc, {x}); }
Tensor isWhole(Tensor x) { return eq(x, floor(x)); }

/// 1 + r(1) x + r(1) r(2) x^2 + ..., up to x^`degree`.
Tensor series(Tensor x, int degree, llvm::function_ref<double(double)> ratio) {
  Tensor total = fullLike(x, 1);
  for (int k = degree; k >= 1; --k)
    total = 1 + total * x * ratio(k);
  return total;
}

//===- Logarithms -----------------------------------------------------------------------------===//

Tensor logit(Call &c) {
  Tensor x = c.floating(0);
  if (c.real("eps", -1) >= 0) {
    Tensor low = c.floating("eps"), high = 1 - low;
    x = where(x < low, low, minimum(x, high));
  }
  return log(x / (1 - x));
}

Tensor xlog1py(Call &c) {
  Tensor x = c.floating(0), y = c.floating(1);
  return where(eq(x, 0) & ~isNan(y), 0, x * log1p(y));
}

Tensor entropy(Tensor x) { return where(x < 0, -kInfinity, -xlogy(x, x)); }

Tensor sinc(Call &c) {
  Tensor angle = c.floating(0) * pi;
  return where(eq(angle, 0), 1, sin(angle) / angle);
}

//===- The gamma family -----------------------------------------------------------------------===//

/// B(2), B(4), ...: the Bernoulli numbers of the asymptotic series below.
constexpr double kBernoulli[] = {1. / 6,       -1. / 30, 1. / 42,      -1. / 30,    5. / 66,
                                 -691. / 2730, 7. / 6,   -3617. / 510, 43867. / 798};
/// Those series reach the precision of f64 once their argument has been raised by this much.
constexpr int kShift = 10;

/// The sum over k of B(2k) * weight(2k) / z^(2k).
Tensor bernoulliSeries(Tensor z, llvm::function_ref<double(double)> weight) {
  Tensor total = fullLike(z, 0), inverseSquare = 1 / square(z);
  for (int k = std::size(kBernoulli); k >= 1; --k)
    total = (total + kBernoulli[k - 1] * weight(2 * k)) * inverseSquare;
  return total;
}

/// log gamma(2 + t) for |t| <= 1/2, by its Taylor series.
Tensor logGammaNearTwo(Tensor t) {
  Tensor total = fullLike(t, 0);
  for (int k = 28; k >= 2; --k)
    total = double((std::riemann_zetal(k) - 1) / k) - t * total;
  return t * ((1 - std::numbers::egamma) + t * total);
}

Tensor logGamma(Tensor x) {
  Tensor z = abs(x), whole = round(z), t = z - whole, rising = fullLike(z, 1);
  for (int k = 2; k < kShift; ++k)
    rising = where(whole > k, rising * (t + k), rising);
  Tensor near = logGammaNearTwo(t) +
                where(whole >= 2, log(rising), -log(where(eq(whole, 1), z, z * (z + 1))));
  Tensor far = (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) +
               z * bernoulliSeries(z, [](double n) { return 1 / (n * (n - 1)); });
  Tensor value = where(z < kShift, near, far);
  value = where(x < 0, log(pi / abs(sin(pi * t))) - log(z) - value, value);
  return where(isInf(x), kInfinity, value);
}

Tensor multivariateLogGamma(Call &c) {
  Tensor x = precise(c, 0);
  int64_t p = c.integer("p");
  return sum(logGamma(x.unsqueeze(-1) - c.range(p, DType::F64) / 2), {-1}) +
         double(p * (p - 1)) * std::log(pi) / 4;
}

Tensor digamma(Tensor x) {
  Tensor positive = where(x < 0, 1 - x, x), z = positive + kShift;
  Tensor value = log(z) - 0.5 / z - bernoulliSeries(z, [](double n) { return 1 / n; });
  for (int k = kShift - 1; k > 0; --k)
    value = value - 1 / (positive + k);
  value = value - 1 / positive;
  Tensor reflected = value - pi / apply(Fn::Tan, {pi * (x - round(x))});
  return where(x < 0, where(isWhole(x), kNaN, reflected), value);
}

/// The sum over k of (q + k)^-s for q > 0, by the Euler-Maclaurin formula.
Tensor zetaOfPositive(Tensor s, Tensor q) {
  Tensor z = q + kShift, tail = apply(Fn::Pow, {z, -s});
  Tensor total = tail * (z / (s - 1) + 0.5), term = tail * s / (2 * z);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    total = total + term * kBernoulli[k - 1];
    term = term * (s + (2 * k - 1)) * (s + 2 * k) / (square(z) * ((2 * k + 1) * (2 * k + 2)));
  }
  for (int k = kShift - 1; k >= 0; --k)
    total = total + apply(Fn::Pow, {q + k, -s});
  return total;
}

Tensor zeta(Tensor s, Tensor q) {
  // The terms with q + k < 0 mirror those of the difference between two other series.
  Tensor fraction = q - floor(q);
  Tensor mirrored = zetaOfPositive(s, 1 - fraction) - zetaOfPositive(s, 1 - q);
  Tensor value = zetaOfPositive(s, where(q > 0, q, fraction)) +
                 where(q > 0, 0, apply(Fn::Pow, {-1, s}) * mirrored);
  return where(s < 1, kNaN, where(eq(s, 1) | ((q <= 0) & isWhole(q)), kInfinity, value));
}

Tensor polygamma(Call &c) {
  Tensor x = precise(c, "self");
  int64_t n = c.integer("n");
  if (n == 0)
    return digamma(x);
  return zeta(c.full({}, DType::F64, n + 1), x) * ((n % 2 ? 1 : -1) * std::tgamma(n + 1));
}

//===- The normal distribution ----------------------------------------------------------------===//

/// exp(x^2) erfc(x), by the asymptotic series where the product would overflow.
Tensor scaledErfc(Tensor x) {
  Tensor far = inv_sqrtpi / x * series(1 / square(x), 8, [](double k) { return 0.5 - k; });
  return where(x < 20, exp(square(x)) * erfc(x), far);
}

Tensor logNormalCdf(Tensor x) {
  return where(x < -1, log(scaledErfc(x / -sqrt2) / 2) - square(x) / 2,
               log1p(-erfc(x / sqrt2) / 2));
}

/// The x >= 0 with erfc(x) = `rest`, for `rest` in [0, 1].
Tensor inverseErfc(Tensor rest) {
  // log(erfc) is concave, so Newton's method converges from this upper bound.
  Tensor target = log(rest), x = sqrt(abs(target));
  for (int step = 0; step < 6; ++step) {
    Tensor scaled = scaledErfc(x);
    x = x + (log(scaled) - square(x) - target) * scaled / (2 * inv_sqrtpi);
  }
  return where(eq(rest, 0), kInfinity, x);
}

Tensor inverseErf(Tensor y) {
  Tensor x = inverseErfc(1 - abs(y));
  // A step on erf itself restores the digits of a small y that the subtraction lost.
  x = where(abs(y) < 1e-8, 0, x);
  Tensor refined = x - (erf(x) - abs(y)) * exp(square(x)) / (2 * inv_sqrtpi);
  return copySign(where(abs(y) < 0.5, refined, x), y);
}

Tensor normalQuantile(Tensor p) {
  return copySign(sqrt2 * inverseErfc(2 * minimum(p, 1 - p)), p - 0.5);
}

//===- Bessel functions -----------------------------------------------------------------------===//

/// Integrals serve up to here, and Hankel's asymptotic series beyond.
constexpr double kBesselLimit = 30;

/// The mean of `integrand(x, t)` over t in [0, pi]. The midpoint rule converges geometrically on
/// these periodic integrands.
Tensor meanOverAngles(Tensor x, llvm::function_ref<Tensor(Tensor, Tensor)> integrand) {
  constexpr int kPoints = 40;
  Tensor index = iota(x.getBuilder(), {kPoints}, [](Sizes at) { return at[0]; }).to(x.dtype());
  return mean(integrand(x.unsqueeze(-1), (index + 0.5) * (pi / kPoints)), {-1});
}

/// The ratio between coefficients k and k - 1 of Hankel's series.
double hankelRatio(int order, double k) {
  return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k);
}

/// exp(-|x|) I(x), of order 0 or 1.
template <int order>
Tensor scaledBesselI(Tensor x) {
  Tensor size = abs(x);
  Tensor near = meanOverAngles(size, [](Tensor a, Tensor t) {
    Tensor weight = exp(-2 * a * square(sin(t / 2)));
    return order ? a * square(sin(t)) * weight : weight;
  });
  Tensor far =
      series(-1 / size, 16, [](double k) { return hankelRatio(order, k); }) * rsqrt(2 * pi * size);
  Tensor value = where(size < kBesselLimit, near, far);
  return order ? copySign(value, x) : value;
}

template <int order>
Tensor besselI(Tensor x) {
  return scaledBesselI<order>(x) * exp(abs(x));
}

template <int order>
Tensor besselJ(Tensor x) {
  Tensor size = abs(x), u = -1 / square(size), phase = size - (2 * order + 1) * pi / 4;
  Tensor near = meanOverAngles(
      size, [](Tensor a, Tensor t) { return order ? sin(a * sin(t)) * sin(t) : cos(a * sin(t)); });
  auto pair = [](double k) { return hankelRatio(order, k - 1) * hankelRatio(order, k); };
  Tensor even = series(u, 8, [&](double k) { return pair(2 * k); });
  Tensor odd =
      hankelRatio(order, 1) / size * series(u, 8, [&](double k) { return pair(2 * k + 1); });
  Tensor far = (even * cos(phase) - odd * sin(phase)) * sqrt(2 / pi / size);
  Tensor value = where(size < kBesselLimit, near, far);
  return order ? where(x < 0, -value, value) : value;
}

Tensor sphericalBessel(Tensor x) { return where(isInf(x), 0, where(eq(x, 0), 1, sin(x) / x)); }

const Lowering kLowerings[] = {
    {"logit special_logit", logit},
    {"xlogy special_xlogy", [](Call &c) { return xlogy(c.floating(0), c.floating(1)); }},
    {"special_xlog1py", xlog1py},
    {"special_entr", [](Call &c) { return entropy(c.floating(0)); }},
    {"sinc special_sinc", sinc},

    {"lgamma special_gammaln", inDouble<logGamma>},
    {"mvlgamma special_multigammaln", multivariateLogGamma},
    {"digamma special_digamma special_psi", inDouble<digamma>},
    {"polygamma special_polygamma", polygamma},
    {"special_zeta", [](Call &c) { return zeta(precise(c, 0), precise(c, 1)); }},

    {"special_ndtr", [](Call &c) { return 0.5 * (1 + erf(c.floating(0) / sqrt2)); }},
    {"special_log_ndtr", inDouble<logNormalCdf>},
    {"special_ndtri", inDouble<normalQuantile>},
    {"special_erfcx", inDouble<scaledErfc>},
    {"erfinv special_erfinv", inDouble<inverseErf>},

    {"i0 special_i0 special_modified_bessel_i0", inDouble<besselI<0>>},
    {"special_i1 special_modified_bessel_i1", inDouble<besselI<1>>},
    {"special_i0e", inDouble<scaledBesselI<0>>},
    {"special_i1e", inDouble<scaledBesselI<1>>},
    {"special_bessel_j0", inDouble<besselJ<0>>},
    {"special_bessel_j1", inDouble<besselJ<1>>},
    {"special_spherical_bessel_j0", inDouble<sphericalBessel>},
};

} // namespace

Lowerings specialLowerings() { return kLowerings; }

} // namespace ingot::decompose
