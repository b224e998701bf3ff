#include "Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace ingot::cpu {

bool Number::isFloat() const { return isa<FloatType>(getElementTypeOrSelf(value)); }

Number Number::like(Operand operand) const {
  if (operand.value)
    return {*builder, operand.value};
  Type element = getElementTypeOrSelf(value);
  TypedAttr constant = isFloat() ? TypedAttr(FloatAttr::get(element, operand.constant))
                                 : IntegerAttr::get(element, int64_t(operand.constant));
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    constant = DenseElementsAttr::get(vector, constant);
  return {*builder, arith::ConstantOp::create(*builder, constant)};
}

Number Number::operator+(Operand other) const {
  return isFloat() ? apply<arith::AddFOp>(other) : apply<arith::AddIOp>(other);
}

Number Number::operator-(Operand other) const {
  return isFloat() ? apply<arith::SubFOp>(other) : apply<arith::SubIOp>(other);
}

Number Number::operator*(Operand other) const {
  return isFloat() ? apply<arith::MulFOp>(other) : apply<arith::MulIOp>(other);
}

Number Number::operator/(Operand other) const {
  return isFloat() ? apply<arith::DivFOp>(other) : apply<arith::DivSIOp>(other);
}

Number Number::operator&(Operand other) const { return apply<arith::AndIOp>(other); }
Number Number::operator|(Operand other) const { return apply<arith::OrIOp>(other); }
Number Number::operator<<(Operand other) const { return apply<arith::ShLIOp>(other); }
Number Number::operator>>(Operand other) const { return apply<arith::ShRSIOp>(other); }

Number Number::operator<(Operand other) const {
  Value rhs = like(other);
  if (isFloat())
    return {*builder, arith::CmpFOp::create(*builder, arith::CmpFPredicate::OLT, value, rhs)};
  return {*builder, arith::CmpIOp::create(*builder, arith::CmpIPredicate::slt, value, rhs)};
}

Number Number::equals(Operand other) const {
  Value rhs = like(other);
  if (isFloat())
    return {*builder, arith::CmpFOp::create(*builder, arith::CmpFPredicate::OEQ, value, rhs)};
  return {*builder, arith::CmpIOp::create(*builder, arith::CmpIPredicate::eq, value, rhs)};
}

Number Number::isNaN() const {
  return {*builder, arith::CmpFOp::create(*builder, arith::CmpFPredicate::UNO, value, value)};
}

Number Number::unless(Number condition, Operand other) const {
  Value chosen = like(other);
  return {*builder, arith::SelectOp::create(*builder, condition.value, chosen, value)};
}

Number Number::bits() const { return cast<arith::BitcastOp>(builder->getI32Type()); }
Number Number::fromBits() const { return cast<arith::BitcastOp>(builder->getF32Type()); }
Number Number::toFloat() const { return cast<arith::SIToFPOp>(builder->getF32Type()); }

Number fma(Number a, Operand b, Operand c) { return a.apply<math::FmaOp>(b, c); }

} // namespace ingot::cpu
