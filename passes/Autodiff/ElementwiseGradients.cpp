// The derivatives of the elementwise functions, with eager's choices where there is none.

#include "Step.h"

#include <numbers>

using namespace std::numbers;

namespace ingot::autodiff {
namespace {

Tensor square(Tensor x) { return x * x; }
Tensor of(Fn fn, Tensor x) { return apply(fn, {x}); }

/// The gradient of x, from the gradient g of y = fn(x).
Tensor ofUnary(Fn fn, Tensor x, Tensor y, Tensor g) {
  switch (fn) {
    // clang-format off
  case Fn::Exp:   return g * y;
  case Fn::Exp2:  return g * y * ln2;
  case Fn::Expm1: return g * (y + 1);
  case Fn::Log:   return g / x;
  case Fn::Log2:  return g / (x * ln2);
  case Fn::Log10: return g / (x * ln10);
  case Fn::Log1p: return g / (x + 1);
  case Fn::Sqrt:  return g / (2 * y);
  case Fn::Rsqrt: return -0.5 * g * (square(y) * y);
  case Fn::Sin:   return g * of(Fn::Cos, x);
  case Fn::Cos:   return g * -of(Fn::Sin, x);
  case Fn::Tan:   return g * (1 + square(y));
  case Fn::Asin:  return g * rsqrt(1 - square(x));
  case Fn::Acos:  return g * -rsqrt(1 - square(x));
  case Fn::Atan:  return g / (square(x) + 1);
  case Fn::Sinh:  return g * of(Fn::Cosh, x);
  case Fn::Cosh:  return g * of(Fn::Sinh, x);
  case Fn::Tanh:  return g * (1 - square(y));
  case Fn::Asinh: return g * rsqrt(square(x) + 1);
  case Fn::Acosh: return g * rsqrt(square(x) - 1);
  case Fn::Atanh: return g / (1 - square(x));
  case Fn::Erf:   return 2 * inv_sqrtpi * exp(-square(x)) * g;
  case Fn::Erfc:  return -2 * inv_sqrtpi * exp(-square(x)) * g;
  case Fn::Abs:   return g * ((x > 0).to(x.dtype()) - (x < 0).to(x.dtype()));
  default:        return zerosLike(g); // The roundings
    // clang-format on
  }
}

/// The gradients of a and b, from the gradient g of y = fn(a, b).
std::pair<Tensor, Tensor> ofBinary(Fn fn, Tensor a, Tensor b, Tensor y, Tensor g) {
  switch (fn) {
  case Fn::Div:
    return {g / b, -g * (a / b / b)};
  case Fn::Rem:
    return {g, -g * of(Fn::Trunc, a / b)};
  case Fn::Max:
  case Fn::Min: {
    Tensor share = where(eq(a, b), g / 2, g);
    return {where(fn == Fn::Max ? a < b : a > b, 0, share),
            where(fn == Fn::Max ? a > b : a < b, 0, share)};
  }
  case Fn::Pow:
    return {where(eq(b, 0), 0, g * (b * apply(Fn::Pow, {a, b - 1}))),
            g * where(eq(a, 0) & (b >= 0), 0, y * log(a))};
  case Fn::Atan2: {
    Tensor radius = square(a) + square(b), inverse = where(eq(radius, 0), 0, 1 / radius);
    return {g * b * inverse, g * -a * inverse};
  }
  case Fn::CopySign:
    return {g * where(eq(a, 0), 0, y / a), zerosLike(g)};
  default:
    llvm_unreachable("not a function of two floats");
  }
}

/// Whether `op` is one step of an operator's formula, such as the sigmoids of an LSTM. If it
/// overflows there, the operator has saturated, and eager's gradient is 0 and not NaN.
bool isInsideOperator(mlir::Operation *op) {
  return llvm::any_of(op->getUsers(), [&](mlir::Operation *user) {
    auto sum = mlir::dyn_cast<MapOp>(user);
    return sum && sum.getFn() == Fn::Add && !mlir::isa<mlir::UnknownLoc>(op->getLoc()) &&
           user->getLoc() == op->getLoc();
  });
}

} // namespace

void differentiate(MapOp op, Step &s) {
  // What takes one operation stays in its own type, and all else is rounded once.
  Tensor g = s.grad;
  switch (Fn fn = op.getFn()) {
  case Fn::Neg:
    return s.give(0, -g);
  case Fn::Add:
  case Fn::Sub:
    s.give(0, g);
    return s.give(1, fn == Fn::Add ? g : -g);
  case Fn::Mul:
    s.give(0, g * s.operand(1));
    return s.give(1, g * s.operand(0));
  case Fn::Select:
    s.give(1, where(s.operand(0), g, 0));
    return s.give(2, where(s.operand(0), 0, g));
  default:
    if (fn == Fn::Exp && isInsideOperator(op))
      return s.give(0, where(eq(g, 0), 0, g * s.result));
    if (op.getInputs().size() == 1)
      return s.give(0, ofUnary(fn, widened(s.operand(0)), widened(s.result), widened(g)));
    auto [first, second] =
        ofBinary(fn, widened(s.operand(0)), widened(s.operand(1)), widened(s.result), widened(g));
    s.give(0, first);
    s.give(1, second);
  }
}

} // namespace ingot::autodiff
