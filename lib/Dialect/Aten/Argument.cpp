// Reading a call's arguments, and the rules for what a schema's parameter takes.

#include "ingot/Dialect/Aten/Aten.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace ingot::aten {

bool Argument::isNone() const { return isa<UnitAttr>(attribute); }
bool Argument::isTensor() const { return isa<OperandAttr>(attribute) && !isRuntimeScalar(); }
bool Argument::isBool() const { return isa<BoolAttr>(attribute); }
bool Argument::isInt() const { return isa<IntegerAttr, prim::ExprAttr>(attribute) && !isBool(); }
bool Argument::isFloat() const { return isa<FloatAttr>(attribute); }
bool Argument::isString() const { return isa<StringAttr>(attribute); }
bool Argument::isList() const { return isa<ArrayAttr>(attribute); }

bool Argument::isDType() const {
  auto type = dyn_cast<TypeAttr>(attribute);
  return type && toDType(type.getValue());
}

bool Argument::isRuntimeScalar() const {
  auto operand = dyn_cast<OperandAttr>(attribute);
  return operand && operand.getScalar();
}

bool Argument::isStatic() const {
  if (isList())
    return llvm::all_of(elements(), [](Argument element) { return element.isStatic(); });
  if (auto symbolic = dyn_cast<prim::ExprAttr>(attribute))
    return symbolic.getValue().isConstant();
  return !isa<OperandAttr>(attribute);
}

Value Argument::tensor() const {
  auto operand = dyn_cast<OperandAttr>(attribute);
  return operand ? operands[operand.getIndex()] : Value();
}

sym::Expr Argument::expr() const {
  if (auto symbolic = dyn_cast<prim::ExprAttr>(attribute))
    return symbolic.getValue();
  if (auto flag = dyn_cast<BoolAttr>(attribute))
    return flag.getValue() ? 1 : 0;
  return cast<IntegerAttr>(attribute).getInt();
}

int64_t Argument::integer() const { return expr().constant().value(); }
bool Argument::boolean() const { return !isNone() && real() != 0; }
StringRef Argument::string() const { return cast<StringAttr>(attribute).getValue(); }
DType Argument::dtype() const { return *toDType(cast<TypeAttr>(attribute).getValue()); }

double Argument::real() const {
  if (auto number = dyn_cast<FloatAttr>(attribute))
    return number.getValueAsDouble();
  return static_cast<double>(integer());
}

SmallVector<Argument, 4> Argument::elements() const {
  if (isNone())
    return {};
  if (!isList())
    return {*this};
  return llvm::map_to_vector<4>(cast<ArrayAttr>(attribute),
                                [&](Attribute element) { return Argument(element, operands); });
}

SmallVector<Value> Argument::tensors() const {
  return llvm::map_to_vector(elements(), [](Argument element) { return element.tensor(); });
}

sym::Shape Argument::exprs() const {
  return llvm::map_to_vector<4>(elements(), [](Argument element) { return element.expr(); });
}

SmallVector<int64_t> Argument::integers() const {
  return llvm::map_to_vector(elements(), [](Argument element) { return element.integer(); });
}

SmallVector<double> Argument::reals() const {
  return llvm::map_to_vector(elements(), [](Argument element) { return element.real(); });
}

Attribute getIntArgument(MLIRContext *context, sym::Expr value) {
  if (std::optional<int64_t> constant = value.constant())
    return Builder(context).getI64IntegerAttr(*constant);
  return prim::ExprAttr::get(context, value);
}

static Attribute parseLiteral(Builder builder, ValueKind kind, StringRef text) {
  if (text == "None" || kind == ValueKind::Placement)
    return builder.getUnitAttr();
  if (text == "True" || text == "False")
    return builder.getBoolAttr(text == "True");
  if (kind == ValueKind::String)
    return builder.getStringAttr(text.trim("\"'"));
  // Schemas print int64, the only dtype that is a default, by its number in c10.
  if (kind == ValueKind::DType)
    return text == "4" || text == "long" ? TypeAttr::get(builder.getI64Type()) : Attribute();
  text = llvm::StringSwitch<StringRef>(text)
             .Case("contiguous_format", "0")
             .Case("Mean", "1")
             .Default(text);
  if (int64_t integer = 0; kind != ValueKind::Float && !text.getAsInteger(10, integer))
    return builder.getI64IntegerAttr(integer);
  double real = 0;
  return text.getAsDouble(real) ? Attribute() : builder.getF64FloatAttr(real);
}

Attribute getDefaultArgument(MLIRContext *context, const Parameter &parameter) {
  if (!parameter.defaultValue)
    return {};
  Builder builder(context);
  StringRef text = *parameter.defaultValue;
  if (!parameter.list || text == "None")
    return parseLiteral(builder, parameter.kind, text);
  SmallVector<StringRef> items;
  if (text.starts_with("["))
    text.trim("[]").split(items, ',', -1, /*KeepEmpty=*/false);
  else
    items.assign(std::max(parameter.length, 1U), text);
  return builder.getArrayAttr(llvm::map_to_vector(
      items, [&](StringRef item) { return parseLiteral(builder, parameter.kind, item.trim()); }));
}

static bool acceptsElement(const Parameter &parameter, Argument value) {
  bool isNumber = value.isBool() || value.isInt() || value.isFloat() || value.isRuntimeScalar();
  switch (parameter.kind) {
  case ValueKind::Tensor:
    return value.isTensor() || (isNumber && !parameter.list && !parameter.aliased);
  case ValueKind::Scalar:
    return isNumber;
  case ValueKind::Int:
    if (value.isRuntimeScalar())
      return parameter.mayDependOnData;
    return (value.isInt() || value.isBool()) && (parameter.symbolic || value.isStatic());
  case ValueKind::Float:
    return isNumber && value.isStatic();
  case ValueKind::Bool:
  case ValueKind::MemoryFormat:
    return (value.isInt() || value.isBool()) && value.isStatic();
  case ValueKind::String:
    return value.isString();
  case ValueKind::DType:
    return value.isDType();
  case ValueKind::Placement:
    return value.isNone();
  }
  llvm_unreachable("unknown ValueKind");
}

bool accepts(const Parameter &parameter, Attribute value) {
  Argument argument(value, {});
  if (argument.isNone() && parameter.optional)
    return true;
  if (!parameter.list)
    return acceptsElement(parameter, argument);
  return argument.isList() && llvm::all_of(argument.elements(), [&](Argument element) {
           return (element.isNone() && parameter.optionalElements) ||
                  acceptsElement(parameter, element);
         });
}

} // namespace ingot::aten
