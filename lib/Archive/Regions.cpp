// Imports higher-order operators. Those that neither branch nor loop are inlined.

#include "GraphImporter.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {

bool GraphImporter::isKnownRegion(StringRef name) {
  return is_contained({"wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph",
                       "cond", "while_loop", "scan", "map_impl", "auto_functionalized",
                       "auto_functionalized_v2"},
                      name);
}

void GraphImporter::importRegion(Json node, StringRef name) {
  SmallVector<Json> inputs =
      map_to_vector(node["inputs"].elements(), [](Json input) { return input["arg"]; });
  auto input = [&](size_t position) {
    return position < inputs.size() ? inputs[position] : Json();
  };
  // Older versions pass a region's operands as one list.
  auto itemsFrom = [&](size_t position) {
    Items items;
    for (; position < inputs.size(); ++position) {
      Item item = readItem(inputs[position]);
      append_range(items, item.kind == Item::List ? item.elements : Items{item});
    }
    return items;
  };
  auto listAt = [&](size_t position) { return readItem(input(position)).elements; };

  Items results;
  if (name == "wrap_with_set_grad_enabled") {
    SaveAndRestore restore(gradEnabled, input(0)["as_bool"].boolean().value_or(true));
    results = inlineGraph(input(1), itemsFrom(2));
  } else if (name == "invoke_subgraph") {
    results = inlineInstance(input(0), itemsFrom(2));
  } else if (name == "wrap_with_autocast") {
    std::optional<DType> dtype = ElementType::fromCode(input(1)["as_scalar_type"]).dtype;
    if (!dtype)
      dtype = input(0)["as_string"].string() == "cpu" ? DType::BF16 : DType::F16;
    bool enabled = input(2)["as_bool"].boolean().value_or(true);
    SaveAndRestore restore(autocast, enabled ? dtype : std::nullopt);
    results = inlineGraph(input(4), itemsFrom(5));
  } else if (name == "cond") {
    Item predicate = readItem(input(0));
    results = importCond(node, predicate, input(1), input(2), itemsFrom(3));
  } else if (name == "while_loop") {
    Items carried = listAt(2);
    results = importWhile(input(0), input(1), carried, listAt(3));
  } else if (name.starts_with("auto_functionalized")) {
    importFunctionalized(node, name.ends_with("_v2"));
  } else if (name == "scan" && inputs.size() == 4) {
    Items carried = listAt(1), sliced = listAt(2);
    results = importScan(node, input(0), carried, sliced, listAt(3));
  } else if (name == "map_impl") {
    Items sliced = listAt(1);
    results = importScan(node, input(0), {}, sliced, listAt(2));
  } else {
    // What wraps a custom operator is of less interest than the operator.
    if (StringRef wrapped = input(0)["as_operator"].string(); wrapped.consume_front("torch.ops."))
      origin.op = wrapped;
    refuseOperator();
  }
  defineResults(node, results);
}

GraphImporter::Items GraphImporter::inlineGraph(Json argument, ArrayRef<Item> operands) {
  Scope inner{argument["as_graph"]["graph"]};
  SmallVector<Json> parameters = inner.graph["inputs"].elements();
  if (!inner.graph || parameters.size() != operands.size()) {
    reportDamage(operatorName() + " does not match the graph that it calls");
    return {};
  }
  if (copies > kMaxCopies) {
    reportLimit("its loops nest so that one graph is compiled more than " + Twine(kMaxCopies) +
                " times");
    return {};
  }
  Origin outer = origin;
  SaveAndRestore enter(scope, &inner);
  for (auto [parameter, operand] : zip(parameters, operands))
    define(valueName(parameter), reconcile(valueName(parameter), operand));
  importNodes();
  setOrigin(outer);
  Items results;
  for (Json output : inner.graph["outputs"].elements())
    results.push_back(readItem(output));
  return results;
}

GraphImporter::Items GraphImporter::inlineInstance(Json argument, ArrayRef<Item> operands) {
  Program::Meanings outer = program.getMeanings();
  Items results = inlineGraph(argument, operands);
  program.setMeanings(std::move(outer));
  return results;
}

/// `run_decompositions` wraps a custom operator that writes to its arguments. The wrapper gives the
/// operator copies, and returns them after its results. Version 2 copies the bases of the
/// arguments, and says what view of one each argument is.
void GraphImporter::importFunctionalized(Json node, bool hasBases) {
  origin.op = node["inputs"].at(0)["arg"]["as_operator"].string();
  origin.op.consume_front("torch.ops.");
  setOrigin(origin);
  const aten::Operator *op = aten::lookupOperator(rowName(origin.op));
  if (!op || !knowsTarget(origin.op))
    return refuseOperator();
  StringMap<Item> given;
  for (Json input : node["inputs"].elements())
    if (!input["arg"]["as_operator"] &&
        !(given[input["name"].string()] = readItem(input["arg"])).isValid())
      return;

  Items clones;
  std::function<Item(Item)> copyOf = [&](Item item) {
    for (Item &element : item.elements)
      element = copyOf(element);
    if (item.kind != Item::List)
      item = clones.emplace_back(item.kind == Item::Tensor ? clone(item.value) : item);
    return item;
  };
  if (hasBases)
    copyOf(Item(given.lookup("_all_bases").elements));
  Arguments arguments;
  for (const aten::Parameter &parameter : op->schema.arguments) {
    if (parameter.written && hasBases)
      arguments.push_back({parameter.name, rebuildView(given, clones, "_" + parameter.name.str())});
    else if (auto found = given.find(parameter.name); found != given.end())
      arguments.push_back(
          {parameter.name, parameter.written ? copyOf(found->second) : found->second});
  }
  auto names = resultsOf(node);
  if (names.size() < clones.size() ||
      !all_of(arguments, [](const NamedItem &argument) { return argument.item.isValid(); }))
    return reportDamage("the wrapper of " + operatorName() + " does not match its schema");
  importOperator(node, op->name(), arguments, clones.size());
  for (auto [name, copy] : zip(ArrayRef(names).take_back(clones.size()), clones))
    if (!name.second.empty())
      define(name.second, copy);
}

Item GraphImporter::rebuildView(const StringMap<Item> &given, const Items &bases,
                                std::string prefix) {
  auto field = [&](StringRef name) { return given.lookup(prefix + "_" + name.str()); };
  auto has = [&](StringRef name) {
    return field(name).literal && field(name).asArgument().isInt();
  };
  auto number = [&](StringRef name) { return field(name).asArgument().expr(); };
  auto numbers = [&](StringRef name) {
    return map_to_vector<4>(field(name).elements, [](const Item &item) {
      return item.literal && item.asArgument().isInt() ? item.asArgument().expr() : -1;
    });
  };
  if (has("length")) {
    Items list;
    for (int64_t index = 0; index < number("length").offset(); ++index)
      if (!list.emplace_back(rebuildView(given, bases, prefix + "_" + itostr(index))).isValid())
        return {};
    return list;
  }
  if (!has("base_index"))
    return field(given.contains(prefix + "_length") ? "length" : "base_index");
  auto index = static_cast<size_t>(number("base_index").offset());
  if (index >= bases.size() || bases[index].kind != Item::Tensor)
    return {};

  const Item &base = bases[index];
  aten::TensorType whole = aten::referenceTypeOf(base.value);
  auto view = [&](StringRef row, ArrayRef<Item> arguments, ArrayRef<sym::Expr> shape,
                  ArrayRef<sym::Expr> strides, sym::Expr offset) {
    aten::TensorType type = checkedType(origin.node, shape, whole.getDType(), strides, offset);
    return type ? emit(row, arguments, type) : Value();
  };
  if (has("storage_offset"))
    return view("as_strided.default",
                {base, field("size"), field("stride"), field("storage_offset")}, numbers("size"),
                numbers("stride"), number("storage_offset"));
  if (!has("slice_dim"))
    return base;
  auto axis = static_cast<size_t>(number("slice_dim").offset());
  sym::Shape shape(whole.getShape());
  if (axis >= shape.size() || !has("slice_start") || !has("slice_end"))
    return {};
  shape[axis] = number("slice_end") - number("slice_start");
  return view("slice.Tensor", {base, field("slice_dim"), field("slice_start"), field("slice_end")},
              shape, whole.getStrides(),
              whole.getOffset() + number("slice_start") * whole.getStrides()[axis]);
}

} // namespace ingot::archive
