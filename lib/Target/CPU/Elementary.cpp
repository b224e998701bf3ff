// The polynomials are minimax fits for the relative error of the whole function, each coefficient
// rounded to f32 before the next was fitted. test/unit/CpuTargetTest.cpp measures the results.

#include "Elementary.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace ingot::cpu {
namespace {

constexpr int mantissaBits = 23;
constexpr int exponentBias = 127;
/// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
constexpr double ln2High = 0x1.62e4p-1;
constexpr double ln2Low = std::numbers::ln2 - ln2High;

/// `coefficients` begin with the constant term.
Number polynomial(Number x, ArrayRef<double> coefficients) {
  Number sum = x.like(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

Number powerOfTwo(Number exponent) {
  return ((exponent + exponentBias) << mantissaBits).fromBits();
}

/// e^x is `fraction` times 2 to the integer `exponent`.
struct Exponential {
  Number fraction, exponent;
};

Exponential splitExp(Number x) {
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  constexpr double shifter = 0x1.8p23;
  Number shifted = fma(x, std::numbers::log2e, shifter);
  Number n = shifted - shifter;
  Number r = fma(n, -ln2Low, fma(n, -ln2High, x));
  Number tail = polynomial(r, {0.49999994, 0.166665211, 0.0416682623, 0.0083686728, 0.00138209946});
  return {fma(r * r, tail, r) + 1, shifted.bits() - x.like(shifter).bits()};
}

/// For |x| < 87, where the result is a normal number.
Number moderateExp(Number x) {
  auto [fraction, exponent] = splitExp(x);
  return fraction * powerOfTwo(exponent);
}

} // namespace

Number exp(Number x) {
  // A masked softmax is full of these. Computing their underflow would stall many processors.
  Number vanishes = x < -104;
  auto [fraction, exponent] = splitExp(x.atMost(89).unless(vanishes, 0));
  // Two factors reach the subnormal numbers and infinity, which one power of two cannot.
  Number half = exponent >> 1;
  return (fraction * powerOfTwo(half) * powerOfTwo(exponent - half)).unless(vanishes, 0);
}

Number log(Number x) {
  Number subnormal = x < 0x1p-126;
  Number bits = x.unless(subnormal, x.atMost(1) * 0x1p23).bits();
  // x = 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  Number exponent = (bits - x.like(std::numbers::sqrt2 / 2).bits()) >> mantissaBits;
  Number f = (bits - (exponent << mantissaBits)).fromBits() - 1;
  Number n = exponent.unless(subnormal, exponent - mantissaBits).toFloat();
  Number tail = polynomial(f, {-0.499999881, 0.333333254, -0.250016093, 0.200020134, -0.166084304,
                               0.141805962, -0.132475004, 0.129147291, -0.0762317032});
  Number result = fma(n, ln2High, fma(f * f, tail, n * ln2Low) + f);
  return x.unless(x < INFINITY, result).unless(x < 0, NAN).unless(x.equals(0), -INFINITY);
}

Number log1p(Number x) {
  Number sum = x + 1;
  // The first-order effect of what the sum rounded away.
  Number correction = (x - (sum - 1)) / sum;
  return (log(sum) + correction.unless(correction.isNaN(), 0)).unless(sum.equals(1), x);
}

Number tanh(Number x) {
  Number a = x.apply<math::AbsFOp>().atMost(10);
  Number square = a * a;
  Number tail =
      polynomial(square, {-0.333332807, 0.133314058, -0.0537365153, 0.0206281673, -0.0056922962});
  Number small = fma(tail * square, a, a);
  Number large = a.like(1) - a.like(2) / (moderateExp(a + a) + 1);
  return small.unless(a > 0.625, large).apply<math::CopySignOp>(x);
}

Number erf(Number x) {
  Number a = x.apply<math::AbsFOp>().atMost(4);
  Number small = fma(polynomial(a * a, {0.128379151, -0.376124799, 0.112816192, -0.0267586578,
                                        0.004980864, -0.00059261662}),
                     a, a);
  Number logErfc = fma(polynomial(a, {0.128658518, 0.635110795, 0.106303573, -0.023819251,
                                      0.003669383, -0.000329399132, 1.1887756e-05}),
                       a, a) *
                   -1;
  Number large = a.like(1) - moderateExp(logErfc);
  return small.unless(a > 0.9375, large).apply<math::CopySignOp>(x);
}

} // namespace ingot::cpu
