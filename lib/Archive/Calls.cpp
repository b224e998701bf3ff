// Imports calls of operators.

#include "GraphImporter.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {

using aten::Operator;
using aten::Role;

std::string GraphImporter::rowName(StringRef target) {
  auto [space, name] = target.split('.');
  return space == "aten" ? name.str() : (space + "::" + name).str();
}

/// Only the importer itself may call such a row.
static bool isInternal(const Operator &op) { return op.family == "Internal"; }

static SmallVector<const Operator *> overloadsWhere(StringRef baseName,
                                                    function_ref<bool(const Operator &)> wanted) {
  return filter_to_vector(aten::lookupOverloads(baseName),
                          [&](const Operator *op) { return !isInternal(*op) && wanted(*op); });
}

/// The rows that may stand for an overload which the table does not have under that name.
static SmallVector<const Operator *> candidatesFor(StringRef baseName) {
  // `t_` and its kin change no elements: they make a name refer to a view.
  if (baseName.ends_with("_")) {
    SmallVector<const Operator *> views = overloadsWhere(
        baseName.drop_back(), [](const Operator &op) { return op.role == Role::View; });
    if (!views.empty())
      return views;
  }
  // The in-place form of a random operator often has other defaults than the functional one.
  return overloadsWhere(
      baseName, [](const Operator &op) { return op.derived && op.trait != aten::Trait::Random; });
}

static SmallVector<const Operator *> candidatesForEach(StringRef baseName) {
  if (baseName == "norm")
    baseName = "linalg_vector_norm";
  return overloadsWhere(baseName, [](const Operator &op) {
    return op.role == Role::Functional || op.role == Role::InPlace || op.role == Role::Copy;
  });
}

bool GraphImporter::knowsTarget(StringRef target) {
  if (target.consume_front("higher_order."))
    return isKnownRegion(target);
  std::string name = rowName(target);
  auto [baseName, overload] = StringRef(name).split('.');
  if (isArithmetic(target))
    return true;
  if (const Operator *op = aten::lookupOperator(name))
    return !isInternal(*op);
  if (baseName.consume_front("_foreach_"))
    return !candidatesForEach(baseName).empty();
  return any_of(candidatesFor(baseName), [&](const Operator *op) {
    return op->role != Role::Out || overload.ends_with("out") || op->schema.results.size() > 1;
  });
}

void GraphImporter::importCall(Json node) {
  if (!knowsTarget(origin.op))
    return refuseOperator();
  Arguments arguments = readArguments(node);
  auto isUnknown = [](const NamedItem &argument) { return argument.item.kind == Item::Unknown; };
  if (any_of(arguments, isUnknown) && !origin.op.contains("_assert_") &&
      !origin.op.contains("sym_constrain_range"))
    refuse(operatorName() + " is not supported with a stride or offset that depends on data");
  if (!all_of(arguments, [](const NamedItem &argument) { return argument.item.isValid(); }))
    return;

  std::string name = rowName(origin.op);
  StringRef baseName = StringRef(name).split('.').first;
  const Operator *op = aten::lookupOperator(name);
  if (op && (op->role == Role::Folded || op->role == Role::Assert))
    return importFolded(node, baseName, arguments);
  if (importFloat8(node, name, arguments))
    return;
  for (NamedItem &argument : arguments)
    if (argument.item.kind == Item::Condition)
      argument.item = asScalar(materialize(argument.item));
  // Export ends a graph with such a node for `self.buffer = value`, which leaves the old tensor be.
  if (name == "copy_.default" && origin.node.starts_with("copy__default") && scope == &outermost &&
      arguments.size() == 2 && arguments[0].item.value && arguments[1].item.value) {
    assignments.emplace_back(arguments[0].item.value, clone(arguments[1].item.value));
    return defineResults(node, arguments[1].item);
  }
  if (!op && baseName.consume_front("_foreach_"))
    return importForEach(node, baseName, arguments);
  importOperator(node, name, std::move(arguments));
}

std::optional<BoundCall> GraphImporter::resolve(StringRef name, Arguments &arguments) {
  const Operator *op = aten::lookupOperator(name);
  std::string mismatch;
  if (op) {
    Expected<BoundCall> call = bindCall(context, *op, arguments);
    if (call)
      return *call;
    mismatch = toString(call.takeError());
    if (readBackIntegers(*op, arguments))
      return resolve(name, arguments);
  }
  if (!op || op->derived)
    if (auto call = bindAny(context, candidatesFor(name.split('.').first), arguments))
      return call;
  if (op)
    refuse(operatorName() + " is not supported with " + mismatch);
  else
    refuseOperator();
  return std::nullopt;
}

bool GraphImporter::checkResults(const BoundCall &call, size_t count) {
  ArrayRef<aten::Parameter> results = call.op->schema.results;
  bool fits = count == results.size() ||
              any_of(results, [](const aten::Parameter &result) { return result.list; });
  // Such as `meshgrid`, which gives a view of each.
  if (call.op->role == Role::View && call.op->schema.arguments[0].list)
    fits = count == cast<mlir::ArrayAttr>(call.arguments[0]).size();
  if (!fits)
    reportDamage(operatorName() + " has the wrong number of results");
  return fits;
}

void GraphImporter::importOperator(Json node, StringRef name, Arguments arguments,
                                   size_t extraResults) {
  // These two differ from their functional forms, in an argument's name and in a default.
  if (name.ends_with("dropout_.default") && !arguments.empty())
    arguments[0].name = "input";
  if (name == "bernoulli_.float" && arguments.size() == 1)
    arguments.push_back({"p", builder.getF64FloatAttr(0.5)});
  std::optional<BoundCall> call = resolve(name, arguments);
  if (!call)
    return;
  if (call->op->role == Role::View && call->op->trait == aten::Trait::Random &&
      call->arg("train").boolean() && call->arg("p").real() != 0)
    return importDropout(node, *call, arguments[0].item);
  if (call->op->role == Role::View && call->op->aliasing == aten::Aliasing::IfUnchanged)
    copyAcrossDevices(*call, node, arguments[0].item);

  // A result that is None or a number keeps its place with an empty tensor.
  auto results = resultsOf(node);
  results.pop_back_n(extraResults);
  if (call->op->schema.results.empty())
    results.clear();
  if (!checkResults(*call, results.size()))
    return;
  if (!results.empty())
    defineNewSizes(*call, results[0].second);
  SmallVector<mlir::Type> types;
  for (auto [tag, result] : results)
    types.push_back(tag == "as_tensor" ? readType(result) : denseType({0}, DType::F32));
  if (is_contained(types, mlir::Type()))
    return;
  if (autocast && !types.empty())
    applyAutocast(*call, cast<aten::TensorType>(types[0]));

  aten::CallOp created = create(*call, types);
  correctUnique(created);
  for (auto [result, value] : zip(results, created.getResults())) {
    auto [tag, resultName] = result;
    if (tag == "as_tensor")
      define(resultName, Value(value));
    else if (auto size = program.readSize(scope->graph["sym_int_values"][resultName]))
      define(resultName, integer(*size));
    else if (!resultName.empty())
      refuse(operatorName() + " returns a number that depends on data, which is not supported");
  }

  if (call->op->role == Role::View && name.split('.').first.ends_with("_") && !types.empty())
    return importRebinding(node, arguments[0].item, created->getResult(0));
  if (call->op->role == Role::Functional)
    return;
  for (auto [target, result] : zip(created.getWrittenTensors(), created.getResults())) {
    if (!persistent.contains(target))
      continue;
    persistent.insert(result);
    if (aten::referenceTypeOf(target).getShape() != aten::referenceTypeOf(result).getShape())
      refuse(operatorName() + " resizes an input or a buffer, which is not supported");
  }
}

/// Moving a tensor to another device copies it, though here there is only one device.
void GraphImporter::copyAcrossDevices(BoundCall &call, Json node, const Item &self) {
  Json result = scope->graph["tensor_values"][valueName(node["outputs"].at(0))];
  if (result["device"]["type"].string() != self.device)
    call.operands[0] = clone(call.operands[0]);
}

/// The table has dropout as the view that it is outside training.
void GraphImporter::importDropout(Json node, const BoundCall &call, const Item &self) {
  StringRef name = call.op->schema.baseName();
  aten::TensorType type = readType(valueName(node["outputs"].at(0)));
  if (!type)
    return;
  Value result =
      emit("ingot::dropout.default",
           {self, call.arg("p").getAttribute(), builder.getBoolAttr(name.contains("feature")),
            builder.getBoolAttr(name.contains("alpha"))},
           type);
  if (operatorName().ends_with("_"))
    result = emit("copy_.default", {self, result}, type);
  defineResults(node, Item(result));
}

void GraphImporter::importRebinding(Json node, const Item &self, Value result) {
  if (persistent.contains(self.value)) {
    persistent.insert(result);
    if (origin.op != "aten.detach_.default" && !origin.op.contains("dropout_"))
      refuse(operatorName() + " changes the shape or storage of an input or a buffer, which is "
                              "not supported");
  }
  define(valueName(node["inputs"].at(0)["arg"]), result);
}

void GraphImporter::importForEach(Json node, StringRef baseName, const Arguments &arguments) {
  auto isList = [](const NamedItem &argument) { return argument.item.kind == Item::List; };
  auto first = find_if(arguments, isList);
  if (first == arguments.end())
    return reportDamage(operatorName() + " is given no list");
  size_t count = first->item.elements.size();
  auto results = resultsOf(node);
  bool inPlace = baseName.ends_with("_");

  for (size_t i = 0; i < count; ++i) {
    Arguments element;
    for (const NamedItem &argument : arguments) {
      if (isList(argument) && argument.item.elements.size() != count)
        return reportDamage(operatorName() + " is given lists of different lengths");
      // The plural forms rename their other arguments, but keep their order.
      StringRef name = argument.name == "dtype" ? argument.name : "";
      element.push_back({name, isList(argument) ? argument.item.elements[i] : argument.item});
    }
    std::optional<BoundCall> call = bindAny(context, candidatesForEach(baseName), element);
    if (!call || (!inPlace && results.size() != count))
      return refuseOperator();
    if (!checkResults(*call, 1))
      return;
    aten::TensorType type =
        inPlace ? aten::referenceTypeOf(call->operands[0]) : readType(results[i].second);
    if (!type)
      return;
    Value result = create(*call, {type})->getResult(0);
    if (i < results.size())
      define(results[i].second, result);
  }
}

/// Autocast leaves no casts in the graph, only their effect on the result's type.
void GraphImporter::applyAutocast(BoundCall &call, aten::TensorType result) {
  static constexpr StringRef lowered[] = {"addbmm",
                                          "addmm",
                                          "addmv",
                                          "addr",
                                          "baddbmm",
                                          "bilinear",
                                          "bmm",
                                          "chain_matmul",
                                          "einsum",
                                          "gru_cell",
                                          "linalg_matmul",
                                          "linalg_multi_dot",
                                          "linalg_vecdot",
                                          "linear",
                                          "lstm_cell",
                                          "matmul",
                                          "mm",
                                          "mv",
                                          "prelu",
                                          "scaled_dot_product_attention",
                                          "tensordot"};
  const Operator &op = *call.op;
  if (op.role != Role::Functional || op.schema.positionOf("dtype") ||
      op.family == aten::kDeclaredFamily)
    return;
  StringRef name = op.schema.baseName();
  DType dtype = result.getDType();
  auto dtypeOf = [](Value operand) { return aten::referenceTypeOf(operand).getDType(); };
  bool narrows = dtype == autocast && (is_contained(lowered, name) || name.contains("conv") ||
                                       !is_contained(map_range(call.operands, dtypeOf), dtype));
  if (!narrows && dtype != DType::F32)
    return;
  for (Value &operand : call.operands)
    if (isFloat(dtypeOf(operand)) && dtypeOf(operand) != DType::F64)
      operand = convert(operand, dtype);
}

aten::CallOp GraphImporter::create(const BoundCall &call, ArrayRef<mlir::Type> results) {
  auto created = aten::CallOp::create(builder, results, call.op->name(), call.operands,
                                      builder.getArrayAttr(call.arguments));
  if (!gradEnabled)
    created->setAttr("ingot.no_grad", builder.getUnitAttr());
  return created;
}

Value GraphImporter::emit(StringRef name, ArrayRef<Item> arguments, aten::TensorType result) {
  if (!all_of(arguments, [](const Item &item) { return item.isValid(); }))
    return {};
  const Operator *op = aten::lookupOperator(name);
  auto positional =
      map_to_vector<0>(arguments, [](const Item &item) { return NamedItem{"", item}; });
  std::optional<BoundCall> call = op ? bindAny(context, op, positional) : std::nullopt;
  if (!call) {
    refuse(operatorName() + " is not supported with these arguments");
    return {};
  }
  if (result)
    return create(*call, {result})->getResult(0);
  create(*call, {});
  return {};
}

Value GraphImporter::convert(Value tensor, DType dtype) {
  if (!tensor || aten::referenceTypeOf(tensor).getDType() == dtype)
    return tensor;
  return emit("_to_copy.default", {tensor, mlir::TypeAttr::get(toType(context, dtype))},
              denseType(aten::referenceTypeOf(tensor).getShape(), dtype));
}

Value GraphImporter::clone(Value tensor) {
  return tensor ? emit("clone.default", {tensor}, aten::referenceTypeOf(tensor)) : Value();
}

} // namespace ingot::archive
