// A scalar or vector value with C++ operators, so that a numeric routine reads like its formula.

#ifndef INGOT_LIB_TARGET_CPU_NUMBER_H
#define INGOT_LIB_TARGET_CPU_NUMBER_H

#include "mlir/IR/Builders.h"

namespace ingot::cpu {

class Number;

/// A Number, or a constant that takes the type of the Number it meets.
struct Operand {
  Operand(double constant) : constant(constant) {}
  Operand(const Number &number);

  mlir::Value value;
  double constant = 0;
};

/// Operators build the float or the wrapping, signed integer form of an operation, by type.
/// Comparisons are false for NaN.
class Number {
public:
  Number(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), value(value) {}
  operator mlir::Value() const { return value; }

  /// `operand` as a Number of this one's type.
  Number like(Operand operand) const;

  /// `Op` applied to this and `others`.
  template <typename Op, typename... Others>
  Number apply(Others... others) const {
    return {*builder, Op::create(*builder, value, like(others).value...)};
  }
  /// The result of the cast `Op`, with elements of type `element`.
  template <typename Op>
  Number cast(mlir::Type element) const {
    auto vector = mlir::dyn_cast<mlir::VectorType>(value.getType());
    return {*builder, Op::create(*builder, vector ? vector.clone(element) : element, value)};
  }

  Number operator+(Operand other) const;
  Number operator-(Operand other) const;
  Number operator*(Operand other) const;
  Number operator/(Operand other) const;
  Number operator&(Operand other) const;
  Number operator|(Operand other) const;
  Number operator<<(Operand other) const;
  Number operator>>(Operand other) const;
  Number operator<(Operand other) const;
  Number operator>(Operand other) const { return like(other) < *this; }
  Number equals(Operand other) const;
  Number isNaN() const;

  /// This where `condition` is false, and `other` where it is true.
  Number unless(Number condition, Operand other) const;
  /// Both keep a NaN in this.
  Number atMost(Operand limit) const { return unless(*this > limit, limit); }
  Number atLeast(Operand limit) const { return unless(*this < limit, limit); }

  /// Between f32 and i32: the same bits, and the same value.
  Number bits() const;
  Number fromBits() const;
  Number toFloat() const;

private:
  bool isFloat() const;

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value value;
};

inline Operand::Operand(const Number &number) : value(number) {}

/// a * b + c, rounded once.
Number fma(Number a, Operand b, Operand c);

} // namespace ingot::cpu

#endif
