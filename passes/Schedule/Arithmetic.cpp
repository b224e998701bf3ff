#include "Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using ingot::prim::Combiner;
using ingot::prim::Fn;

namespace ingot::schedule {
namespace {

bool isUnsigned(DType dtype) { return dtype == DType::Bool || dtype == DType::U8; }

/// The functions that are one upstream operation on floats.
StringRef floatOperation(Fn fn) {
  static const llvm::DenseMap<Fn, StringRef> names{
      {Fn::Exp, "math.exp"},     {Fn::Exp2, "math.exp2"},     {Fn::Expm1, "math.expm1"},
      {Fn::Log, "math.log"},     {Fn::Log2, "math.log2"},     {Fn::Log10, "math.log10"},
      {Fn::Log1p, "math.log1p"}, {Fn::Sqrt, "math.sqrt"},     {Fn::Rsqrt, "math.rsqrt"},
      {Fn::Sin, "math.sin"},     {Fn::Cos, "math.cos"},       {Fn::Tan, "math.tan"},
      {Fn::Asin, "math.asin"},   {Fn::Acos, "math.acos"},     {Fn::Atan, "math.atan"},
      {Fn::Sinh, "math.sinh"},   {Fn::Cosh, "math.cosh"},     {Fn::Tanh, "math.tanh"},
      {Fn::Asinh, "math.asinh"}, {Fn::Acosh, "math.acosh"},   {Fn::Atanh, "math.atanh"},
      {Fn::Erf, "math.erf"},     {Fn::Erfc, "math.erfc"},     {Fn::Floor, "math.floor"},
      {Fn::Ceil, "math.ceil"},   {Fn::Trunc, "math.trunc"},   {Fn::Round, "math.roundeven"},
      {Fn::Neg, "arith.negf"},   {Fn::Abs, "math.absf"},      {Fn::Add, "arith.addf"},
      {Fn::Sub, "arith.subf"},   {Fn::Mul, "arith.mulf"},     {Fn::Div, "arith.divf"},
      {Fn::Rem, "arith.remf"},   {Fn::Max, "arith.maximumf"}, {Fn::Min, "arith.minimumf"},
      {Fn::Pow, "math.powf"},    {Fn::Atan2, "math.atan2"},   {Fn::CopySign, "math.copysign"}};
  return names.lookup(fn);
}

} // namespace

Type memoryType(MLIRContext *context, DType dtype) {
  return toType(context, isUnsigned(dtype) ? DType::I8 : dtype);
}

Type registerType(MLIRContext *context, DType dtype) {
  return toType(context, dtype == DType::U8 ? DType::I8 : computeType(dtype));
}

int64_t Arithmetic::lanesOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type Arithmetic::withLanes(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Value Arithmetic::broadcast(Value value, int64_t lanes) {
  if (lanesOf(value) == lanes)
    return value;
  return vector::BroadcastOp::create(b, withLanes(value.getType(), lanes), value);
}

Value Arithmetic::lane(Value value, int64_t index) {
  return lanesOf(value) == 1 ? value : vector::ExtractOp::create(b, value, index);
}

Value Arithmetic::join(ArrayRef<Value> lanes) {
  Type type = withLanes(lanes[0].getType(), static_cast<int64_t>(lanes.size()));
  return vector::FromElementsOp::create(b, type, lanes);
}

SmallVector<Value, 3> Arithmetic::matchLanes(ArrayRef<Value> values) {
  int64_t lanes = 1;
  for (Value value : values)
    lanes = std::max(lanes, lanesOf(value));
  return llvm::map_to_vector<3>(values, [&](Value value) { return broadcast(value, lanes); });
}

Value Arithmetic::constant(DType dtype, double value) {
  if (!isFloat(dtype))
    return integer(dtype, static_cast<int64_t>(value));
  // Through f32 first, as PyTorch goes.
  double wide = dtype == DType::F64 ? value : static_cast<float>(value);
  double held = FloatAttr::get(toType(b.getContext(), dtype), wide).getValueAsDouble();
  return arith::ConstantOp::create(b, b.getFloatAttr(registerType(b.getContext(), dtype), held));
}

Value Arithmetic::integer(DType dtype, int64_t value) {
  Type type = registerType(b.getContext(), dtype);
  APInt bits = APInt(64, value, true).trunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, bits));
}

Value Arithmetic::identity(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Sum || combiner == Combiner::Prod)
    return constant(dtype, combiner == Combiner::Prod);
  bool lowest = combiner == Combiner::Max;
  if (isFloat(dtype))
    return constant(dtype, lowest ? -INFINITY : INFINITY);
  if (isUnsigned(dtype))
    return integer(dtype, lowest ? 0 : -1);
  int64_t bits = 8 * byteSize(dtype);
  return integer(dtype, lowest ? llvm::minIntN(bits) : llvm::maxIntN(bits));
}

Value Arithmetic::onFloats(Fn fn, ValueRange x, bool approximate) {
  using Predicate = arith::CmpFPredicate;
  if (prim::isComparison(fn)) {
    constexpr std::array predicates{Predicate::OEQ, Predicate::UNE, Predicate::OLT, Predicate::OLE};
    return arith::CmpFOp::create(b, predicates[static_cast<int>(fn) - static_cast<int>(Fn::Eq)],
                                 x[0], x[1]);
  }
  Operation *op = b.create(OperationState(b.getLoc(), floatOperation(fn), x, x[0].getType()));
  if (approximate)
    op->setAttr("fastmath", b.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::afn));
  return op->getResult(0);
}

Value Arithmetic::onIntegers(Fn fn, DType dtype, Value x, Value y) {
  using Predicate = arith::CmpIPredicate;
  bool isSigned = !isUnsigned(dtype);
  auto number = [&](int64_t value) { return broadcast(integer(dtype, value), lanesOf(x)); };
  auto test = [&](Predicate p, Value l, Value r) { return arith::CmpIOp::create(b, p, l, r); };
  auto select = [&](Value c, Value l, Value r) { return arith::SelectOp::create(b, c, l, r); };
  auto binary = [&](StringRef name, Value l, Value r) {
    return b.create(OperationState(b.getLoc(), name, {l, r}, l.getType()))->getResult(0);
  };

  switch (fn) {
  case Fn::Neg:
    return binary("arith.subi", number(0), x);
  case Fn::Abs:
    return isSigned ? binary("arith.maxsi", x, binary("arith.subi", number(0), x)) : x;
  case Fn::Not:
    return binary("arith.xori", x, number(-1));
  case Fn::Add:
    return binary("arith.addi", x, y);
  case Fn::Sub:
    return binary("arith.subi", x, y);
  case Fn::Mul:
    return binary("arith.muli", x, y);
  case Fn::And:
    return binary("arith.andi", x, y);
  case Fn::Or:
    return binary("arith.ori", x, y);
  case Fn::Xor:
    return binary("arith.xori", x, y);
  case Fn::Max:
    return binary(isSigned ? "arith.maxsi" : "arith.maxui", x, y);
  case Fn::Min:
    return binary(isSigned ? "arith.minsi" : "arith.minui", x, y);
  case Fn::Div:
  case Fn::Rem: {
    // The processor traps on 0, and on -1 for the lowest dividend. For both, x*y is the quotient.
    Value traps = isSigned ? test(Predicate::ule, binary("arith.addi", y, number(1)), number(1))
                           : test(Predicate::eq, y, number(0));
    Value divisor = select(traps, number(1), y);
    if (fn == Fn::Rem)
      return binary(isSigned ? "arith.remsi" : "arith.remui", x, divisor);
    return select(traps, binary("arith.muli", x, y),
                  binary(isSigned ? "arith.divsi" : "arith.divui", x, divisor));
  }
  case Fn::Shl:
  case Fn::Shr: {
    Value most = number(8 * byteSize(dtype) - 1), amount = binary("arith.minui", y, most);
    if (fn == Fn::Shr && isSigned)
      return binary("arith.shrsi", x, amount);
    return select(test(Predicate::ule, y, most),
                  binary(fn == Fn::Shl ? "arith.shli" : "arith.shrui", x, amount), number(0));
  }
  case Fn::Lt:
    return test(isSigned ? Predicate::slt : Predicate::ult, x, y);
  case Fn::Le:
    return test(isSigned ? Predicate::sle : Predicate::ule, x, y);
  default:
    return test(fn == Fn::Eq ? Predicate::eq : Predicate::ne, x, y);
  }
}

Value Arithmetic::apply(Fn fn, DType dtype, ArrayRef<Value> operands, bool approximate) {
  SmallVector<Value, 3> x = matchLanes(operands);
  if (fn == Fn::Select)
    return arith::SelectOp::create(b, x[0], x[1], x[2]);
  return isFloat(dtype) ? onFloats(fn, x, approximate) : onIntegers(fn, dtype, x.front(), x.back());
}

Value Arithmetic::multiplyAdd(Value x, Value y, Value z) {
  SmallVector<Value, 3> all = matchLanes({x, y, z});
  return math::FmaOp::create(b, all[0], all[1], all[2]);
}

Value Arithmetic::combine(Combiner combiner, DType dtype, Value x, Value y) {
  constexpr std::array onNumbers{Fn::Add, Fn::Mul, Fn::Max, Fn::Min};
  constexpr std::array onBools{Fn::Or, Fn::And, Fn::Or, Fn::And};
  return apply((dtype == DType::Bool ? onBools : onNumbers)[static_cast<size_t>(combiner)], dtype,
               {x, y});
}

Value Arithmetic::isBelow(Value index, Value size) {
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, size);
}

Value Arithmetic::cast(Value value, DType from, DType to) {
  if (to == DType::Bool)
    return from == to ? value : apply(Fn::Ne, from, {value, constant(from, 0)});
  auto typeFor = [&](DType dtype) {
    return withLanes(registerType(b.getContext(), dtype), lanesOf(value));
  };
  Type type = typeFor(to);
  if (isFloat(from) && !isFloat(to)) {
    DType wide = to == DType::I64 || to == DType::U8 ? DType::I64 : DType::I32;
    return cast(arith::FPToSIOp::create(b, typeFor(wide), value), wide, to);
  }
  bool widens = from == DType::Bool || byteSize(computeType(from)) < byteSize(computeType(to));
  if (type == value.getType())
    return round(value, to);
  if (isFloat(from))
    return round(widens ? Value(arith::ExtFOp::create(b, type, value))
                        : arith::TruncFOp::create(b, type, value),
                 to);
  if (isFloat(to))
    return round(isUnsigned(from) ? Value(arith::UIToFPOp::create(b, type, value))
                                  : arith::SIToFPOp::create(b, type, value),
                 to);
  if (!widens)
    return arith::TruncIOp::create(b, type, value);
  return isUnsigned(from) ? Value(arith::ExtUIOp::create(b, type, value))
                          : arith::ExtSIOp::create(b, type, value);
}

Value Arithmetic::bitcast(Value value, DType from, DType to) {
  value = toMemory(value, from);
  Type type = withLanes(memoryType(b.getContext(), to), lanesOf(value));
  return fromMemory(type == value.getType() ? value : arith::BitcastOp::create(b, type, value), to);
}

Value Arithmetic::round(Value value, DType dtype) {
  if (!isHalf(dtype))
    return value;
  Value narrow = toMemory(value, dtype);
  return narrow == narrowForm.lookup(value) ? value : fromMemory(narrow, dtype);
}

Value Arithmetic::fromMemory(Value value, DType dtype) {
  if (dtype == DType::Bool)
    return cast(value, DType::I8, DType::Bool);
  if (!isHalf(dtype))
    return value;
  Value wide = arith::ExtFOp::create(b, withLanes(b.getF32Type(), lanesOf(value)), value);
  narrowForm[wide] = value;
  return wide;
}

Value Arithmetic::toMemory(Value value, DType dtype) {
  if (dtype == DType::Bool)
    return cast(value, DType::Bool, DType::I8);
  if (!isHalf(dtype))
    return value;
  Type type = withLanes(memoryType(b.getContext(), dtype), lanesOf(value));
  if (Value narrow = narrowForm.lookup(value); narrow && narrow.getType() == type)
    return narrow;
  return arith::TruncFOp::create(b, type, value);
}

} // namespace ingot::schedule
