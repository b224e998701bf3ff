// Imports Python's own numbers. Integers that follow from the inputs' sizes fold to expressions,
// and conditions on them to guards. The rest, floats and whatever `item()` gives, are computed in
// tensors of rank 0, so that reading one stalls a GPU only if a shape needs it.

#include "GraphImporter.h"

#include "llvm/ADT/StringSwitch.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {

/// The operator that computes a Python function on tensors. Conversions need only their cast.
static StringRef tensorFormOf(StringRef target) {
  return StringSwitch<StringRef>(target)
      .Case("_operator.add", "add.Tensor")
      .Case("_operator.sub", "sub.Tensor")
      .Case("_operator.mul", "mul.Tensor")
      .Case("_operator.truediv", "div.Tensor")
      .Case("_operator.floordiv", "floor_divide.default")
      .Case("_operator.mod", "remainder.Tensor")
      .Case("_operator.pow", "pow.Tensor_Tensor")
      .Case("_operator.neg", "neg.default")
      .Case("_operator.eq", "eq.Tensor")
      .Case("_operator.ne", "ne.Tensor")
      .Case("_operator.lt", "lt.Tensor")
      .Case("_operator.le", "le.Tensor")
      .Case("_operator.gt", "gt.Tensor")
      .Case("_operator.ge", "ge.Tensor")
      .Case("_operator.and_", "bitwise_and.Tensor")
      .Case("_operator.or_", "bitwise_or.Tensor")
      .Case("_operator.lshift", "bitwise_left_shift.Tensor")
      .Case("_operator.rshift", "bitwise_right_shift.Tensor")
      .Case("torch.sym_not", "logical_not.default")
      .Case("torch.sym_max", "maximum.default")
      .Case("torch.sym_min", "minimum.default")
      .Case("torch.sym_ite", "where.self")
      .Cases({"torch.sym_sqrt", "torch._sym_sqrt"}, "sqrt.default")
      .Case("math.floor", "floor.default")
      .Case("math.ceil", "ceil.default")
      .Cases({"_operator.pos", "torch.sym_float", "torch.sym_int", "math.trunc"}, "alias.default")
      .Default("");
}

bool GraphImporter::isArithmetic(StringRef target) { return !tensorFormOf(target).empty(); }

/// The widest type of the Python kind that `dtype` belongs to.
static DType pythonType(DType dtype) {
  if (dtype == DType::Bool)
    return dtype;
  return isFloat(dtype) ? DType::F64 : DType::I64;
}

static DType dtypeOf(const Item &number) {
  if (number.value)
    return aten::referenceTypeOf(number.value).getDType();
  if (number.kind != Item::Literal || number.asArgument().isBool())
    return DType::Bool;
  return number.asArgument().isFloat() ? DType::F64 : DType::I64;
}

static DType resultTypeOf(Json node) {
  StringRef tag = node["outputs"].at(0).variant().first;
  if (tag.ends_with("bool"))
    return DType::Bool;
  return tag.ends_with("float") ? DType::F64 : DType::I64;
}

static Item unknown() {
  Item item;
  item.kind = Item::Unknown;
  return item;
}

Item GraphImporter::asScalar(Value tensor) {
  Item item(tensor);
  item.kind = tensor ? Item::Scalar : Item::Invalid;
  return item;
}

Value GraphImporter::materialize(const Item &number, std::optional<DType> dtype) {
  if (!number.isValid())
    return {};
  DType wanted = dtype.value_or(dtypeOf(number));
  if (Value tensor = number.value) {
    if (aten::referenceTypeOf(tensor).getRank() > 0)
      tensor = emit("reshape.default", {tensor, integers({})}, denseType({}, dtypeOf(number)));
    return convert(tensor, wanted);
  }
  Item value = number.kind == Item::Condition ? Item(integer(*number.expr)) : number;
  return emit("scalar_tensor.default", {value, mlir::TypeAttr::get(toType(context, wanted))},
              denseType({}, wanted));
}

std::optional<Item> GraphImporter::recordedResult(Json node) {
  DType dtype = resultTypeOf(node);
  if (dtype == DType::F64)
    return std::nullopt;
  Json values = scope->graph[dtype == DType::Bool ? "sym_bool_values" : "sym_int_values"];
  std::optional<sym::Expr> value = program.readSize(values[valueName(node["outputs"].at(0))]);
  if (!value)
    return std::nullopt;
  Item item(integer(*value));
  item.kind = dtype == DType::Bool ? Item::Condition : Item::Literal;
  item.expr = value;
  return item;
}

void GraphImporter::importArithmetic(Json node) {
  Items operands;
  for (NamedItem &argument : readArguments(node))
    operands.push_back(std::move(argument.item));
  if (any_of(operands, [](const Item &item) { return item.kind == Item::Unknown; }))
    return defineResults(node, unknown());
  if (!Item(operands).isValid())
    return;
  // The archive may have simplified a condition on data with the very assertion that checks it.
  std::optional<Item> recorded = recordedResult(node);
  if (recorded && none_of(operands, [](const Item &item) { return item.kind == Item::Scalar; }))
    return defineResults(node, *recorded);

  StringRef form = tensorFormOf(origin.op);
  DType result = resultTypeOf(node), common = result;
  MutableArrayRef<Item> numbers = operands;
  if (form == "where.self" && !numbers.empty()) {
    numbers.front() = materialize(numbers.front(), DType::Bool);
    numbers = numbers.drop_front();
  }
  for (const Item &number : numbers)
    common = std::max(common, dtypeOf(number));
  for (Item &number : numbers)
    number = materialize(number, common);
  Value value = emit(form, operands, denseType({}, result == DType::Bool ? result : common));
  Item item = asScalar(convert(value, result));
  if (recorded && result == DType::I64)
    item.expr = recorded->expr;
  defineResults(node, item);
}

void GraphImporter::require(const Item &condition, StringRef message) {
  std::optional<sym::Expr> holds =
      condition.kind == Item::Condition ? condition.expr : std::nullopt;
  if (aten::Argument literal = condition.asArgument();
      condition.kind == Item::Literal && literal.isStatic() &&
      (literal.isBool() || literal.isInt() || literal.isFloat()))
    holds = literal.boolean() ? 1 : 0;
  if (holds)
    return aten::addGuard(function, *holds, message);
  emit("_assert_async.msg", {materialize(condition, DType::Bool), builder.getStringAttr(message)},
       {});
}

void GraphImporter::importFolded(Json node, StringRef baseName, const Arguments &arguments) {
  if (arguments.empty())
    return reportDamage(operatorName() + " has no arguments");
  const Item &first = arguments.front().item, &last = arguments.back().item;

  // Tracing has checked a tensor's metadata, and a range comes with assertions of its own.
  if (baseName == "_assert_tensor_metadata" || baseName.starts_with("sym_constrain_range"))
    return;
  if (baseName.starts_with("_assert_")) {
    auto message = dyn_cast_if_present<mlir::StringAttr>(last.literal);
    return require(first, message ? message.getValue() : "an assertion in the model failed");
  }
  if (baseName == "set_") {
    Value alias =
        last.value ? emit("alias.default", {last}, aten::referenceTypeOf(last.value)) : Value();
    defineResults(node, Item(alias));
    return importRebinding(node, first, alias);
  }

  std::optional<Item> recorded = recordedResult(node);
  if (baseName.starts_with("sym_")) {
    if (recorded)
      return defineResults(node, *recorded);
    if (baseName == "sym_storage_offset" || baseName == "sym_stride")
      return defineResults(node, unknown());
    if (!valueName(node["outputs"].at(0)).empty())
      refuse(operatorName() + " gives a value that does not follow from the sizes of the inputs");
    return;
  }

  // `item` reads its tensor now, whatever is written to it later.
  DType dtype = baseName == "is_nonzero" ? DType::Bool : pythonType(dtypeOf(first));
  Item item = asScalar(clone(materialize(first, dtype)));
  if (recorded && dtype == DType::I64)
    item.expr = recorded->expr;
  defineResults(node, item);
}

} // namespace ingot::archive
