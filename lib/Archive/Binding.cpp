// Matching a node's arguments to a row of the operator table.

#include "Binding.h"

using namespace llvm;
using mlir::Attribute;
using mlir::MLIRContext;

namespace ingot::archive {

bool Item::isValid() const {
  return kind > Unknown && all_of(elements, [](const Item &item) { return item.isValid(); });
}

aten::Argument BoundCall::arg(StringRef name) const {
  return {arguments[op->schema.positionOf(name).value()], operands};
}

static Attribute encode(MLIRContext *context, const aten::Parameter &parameter, const Item &item,
                        BoundCall &call) {
  if (item.kind == Item::List)
    return mlir::ArrayAttr::get(context, map_to_vector(item.elements, [&](const Item &element) {
                                  return encode(context, parameter, element, call);
                                }));
  if (item.kind == Item::Literal && item.asArgument().isNone())
    return item.literal;
  call.wrapsNumber |= parameter.kind == aten::ValueKind::Tensor && item.kind != Item::Tensor;
  if (item.kind == Item::Literal || item.kind == Item::Condition)
    return item.literal;
  if (item.expr && parameter.kind == aten::ValueKind::Int)
    return aten::getIntArgument(context, *item.expr);
  call.operands.push_back(item.value);
  return aten::OperandAttr::get(context, call.operands.size() - 1, item.kind == Item::Scalar);
}

/// Applies the shorthand by which `int[2] stride` takes one number.
static Attribute repeatLoneValue(const aten::Parameter &parameter, Attribute value) {
  aten::Argument argument(value, {});
  SmallVector<aten::Argument, 4> elements = argument.elements();
  if (!parameter.list || parameter.kind == aten::ValueKind::Tensor || elements.size() != 1)
    return value;
  // `int[2] dim` is a hint, not a length: one axis there means that axis alone.
  unsigned count = parameter.name.starts_with("dim") ? 1 : std::max(parameter.length, 1U);
  return mlir::ArrayAttr::get(value.getContext(),
                              SmallVector<Attribute>(count, elements[0].getAttribute()));
}

static Error mismatch(const aten::Parameter &parameter, aten::Argument value) {
  StringRef what = "this kind of";
  for (aten::Argument element : value.elements()) {
    if (element.isRuntimeScalar())
      what = "a value known only at run time as its";
    else if (element.isInt() && !element.isStatic())
      what = "a dynamic size as its";
  }
  return createStringError(what + " argument '" + parameter.name + "'");
}

Expected<BoundCall> bindCall(MLIRContext *context, const aten::Operator &op,
                             ArrayRef<NamedItem> arguments) {
  ArrayRef<aten::Parameter> parameters = op.schema.arguments;
  SmallVector<const Item *> given(parameters.size());
  for (auto [index, argument] : enumerate(arguments)) {
    size_t position = argument.name.empty()
                          ? index
                          : op.schema.positionOf(argument.name).value_or(parameters.size());
    if (position >= parameters.size() || given[position] || !argument.item.isValid())
      return createStringError("argument '" + argument.name + "'");
    given[position] = &argument.item;
  }

  BoundCall call{&op};
  for (auto [parameter, item] : zip(parameters, given)) {
    Attribute value;
    if (parameter.kind == aten::ValueKind::Placement)
      value = mlir::UnitAttr::get(context);
    else if (item)
      value = repeatLoneValue(parameter, encode(context, parameter, *item, call));
    else
      value = aten::getDefaultArgument(context, parameter);
    if (!value)
      return createStringError("no argument '" + parameter.name + "'");
    if (!aten::accepts(parameter, value))
      return mismatch(parameter, {value, {}});
    call.arguments.push_back(value);
  }
  // Python may pass a number for most tensors, but not for one whose storage the call is about.
  if (is_contained({aten::Role::View, aten::Role::Scatter, aten::Role::Copy}, op.role))
    if (aten::Argument self(call.arguments[0], {}); !self.isTensor() && !self.isList())
      return mismatch(parameters[0], self);
  return call;
}

/// Gives the trailing keyword arguments, whose names vary, those of the row's outputs.
static bool renameOutputs(const aten::Operator &op, MutableArrayRef<NamedItem> arguments) {
  size_t count = op.schema.results.size();
  if (arguments.size() < count)
    return false;
  for (auto [argument, parameter] :
       zip(arguments.take_back(count), ArrayRef(op.schema.arguments).take_back(count))) {
    if (!argument.keyword || op.functional->schema.positionOf(argument.name))
      return false;
    argument.name = parameter.name;
  }
  return true;
}

std::optional<BoundCall> bindAny(MLIRContext *context, ArrayRef<const aten::Operator *> candidates,
                                 ArrayRef<NamedItem> arguments) {
  std::optional<BoundCall> best;
  for (const aten::Operator *op : candidates) {
    std::vector<NamedItem> renamed = arguments.vec();
    if (op->role == aten::Role::Out && !renameOutputs(*op, renamed))
      continue;
    std::optional<BoundCall> call = expectedToOptional(bindCall(context, *op, renamed));
    if (call && (!best || (best->wrapsNumber && !call->wrapsNumber)))
      best = std::move(call);
  }
  return best;
}

} // namespace ingot::archive
