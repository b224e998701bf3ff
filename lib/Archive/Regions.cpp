// Imports higher-order operators by inlining their graphs.

#include "GraphImporter.h"
#include "ingot/Analysis/ViewOrigins.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {

bool GraphImporter::isKnownRegion(StringRef name) {
  return is_contained({"wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph",
                       "cond", "scan", "map_impl"},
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
    results = inlineGraph(input(0), itemsFrom(2));
  } else if (name == "wrap_with_autocast") {
    std::optional<DType> dtype = ElementType::fromCode(input(1)["as_scalar_type"]).dtype;
    if (!dtype)
      dtype = input(0)["as_string"].string() == "cpu" ? DType::BF16 : DType::F16;
    bool enabled = input(2)["as_bool"].boolean().value_or(true);
    SaveAndRestore restore(autocast, enabled ? dtype : std::nullopt);
    results = inlineGraph(input(4), itemsFrom(5));
  } else if (name == "cond") {
    Item predicate = readItem(input(0));
    results = importCond(predicate, input(1), input(2), itemsFrom(3));
  } else if (name == "scan" && inputs.size() == 4) {
    Items carried = listAt(1), sliced = listAt(2);
    results = unroll(input(0), carried, sliced, listAt(3));
  } else if (name == "map_impl") {
    Items sliced = listAt(1);
    results = unroll(input(0), {}, sliced, listAt(2));
  } else {
    // What wraps a custom operator is of less interest than the operator.
    if (StringRef wrapped = input(0)["as_operator"].string(); wrapped.consume_front("torch.ops."))
      origin.op = wrapped;
    refuseOperator();
  }
  defineResults(node, results);
}

GraphImporter::Items GraphImporter::inlineGraph(Json argument, ArrayRef<Item> operands) {
  constexpr unsigned maxDepth = 64;
  Scope inner{argument["as_graph"]["graph"]};
  SmallVector<Json> parameters = inner.graph["inputs"].elements();
  if (!inner.graph || parameters.size() != operands.size() || depth == maxDepth) {
    reportDamage(operatorName() + " does not match the graph that it calls");
    return {};
  }
  Origin outer = origin;
  SaveAndRestore enter(scope, &inner);
  SaveAndRestore deepen(depth, depth + 1);
  for (auto [parameter, operand] : zip(parameters, operands))
    define(valueName(parameter), operand);
  importNodes();
  setOrigin(outer);
  Items results;
  for (Json output : inner.graph["outputs"].elements())
    results.push_back(readItem(output));
  return results;
}

/// Both branches run, and the predicate chooses between their results.
GraphImporter::Items GraphImporter::importCond(const Item &predicate, Json onTrue, Json onFalse,
                                               const Items &operands) {
  if (predicate.kind == Item::Literal && predicate.asArgument().isStatic())
    return inlineGraph(predicate.asArgument().boolean() ? onTrue : onFalse, operands);

  Value holds = materialize(predicate, DType::Bool);
  Items first = inlineBranch(holds, onTrue, operands);
  Items second = inlineBranch(emit("logical_not.default", {holds}, denseType({}, DType::Bool)),
                              onFalse, operands);
  Items results;
  for (auto [a, b] : zip(first, second)) {
    if (!a.isValid() || !b.isValid() || (a.kind == Item::Literal && a.literal == b.literal)) {
      results.push_back(b.isValid() ? a : b);
    } else if (a.kind != Item::Tensor || b.kind != Item::Tensor) {
      Value chosen = materialize(a);
      results.push_back(asScalar(chosen ? emit("where.self", {holds, chosen, materialize(b)},
                                               aten::referenceTypeOf(chosen))
                                        : Value()));
    } else if (aten::TensorType type = aten::referenceTypeOf(a.value);
               type.getValueType() == aten::referenceTypeOf(b.value).getValueType()) {
      results.emplace_back(emit("where.self", {holds, a, b}, type));
    } else {
      refuse("torch.cond is not supported with branches whose results differ in shape");
      return {};
    }
  }
  return results;
}

GraphImporter::Items GraphImporter::inlineBranch(Value taken, Json graph, const Items &operands) {
  if (branchTaken)
    taken = emit("logical_and.default", {branchTaken, taken}, denseType({}, DType::Bool));
  SaveAndRestore enter(branchTaken, taken);
  mlir::Block *body = builder.getBlock();
  mlir::Operation *before = body->empty() ? nullptr : &body->back();
  Items results = inlineGraph(graph, operands);

  ViewOrigins origins(function);
  for (const Item &operand : operands)
    if (operand.kind == Item::Tensor && origins.isWrittenAfter(operand.value, before))
      refuse("torch.cond is not supported with a branch that writes to its operands");
  return results;
}

/// `scan`, and `map`, which is a scan that carries nothing.
GraphImporter::Items GraphImporter::unroll(Json body, Items carried, const Items &sliced,
                                           const Items &extra) {
  constexpr int64_t maxSteps = 1024;
  auto isSliceable = [](const Item &item) {
    return item.kind == Item::Tensor && aten::referenceTypeOf(item.value).getRank() > 0;
  };
  if (!Item(sliced).isValid())
    return {};
  std::optional<int64_t> steps;
  if (!sliced.empty() && all_of(sliced, isSliceable))
    steps = aten::referenceTypeOf(sliced[0].value).getShape()[0].constant();
  if (!steps || *steps < 1 || *steps > maxSteps) {
    refuse(operatorName() + " is supported only over a static number of steps, from 1 to " +
           Twine(maxSteps));
    return {};
  }

  std::vector<Items> columns;
  for (int64_t step = 0; step < *steps; ++step) {
    Items operands = carried;
    for (const Item &item : sliced) {
      aten::TensorType type = aten::referenceTypeOf(item.value);
      auto row = aten::TensorType::get(context, type.getShape().drop_front(), type.getElementType(),
                                       type.getStrides().drop_front(),
                                       type.getOffset() + step * type.getStrides()[0]);
      operands.emplace_back(emit("select.int", {item, integer(0), integer(step)}, row));
    }
    append_range(operands, extra);
    Items results = inlineGraph(body, operands);
    if (results.size() < carried.size() || !Item(results).isValid())
      return {};
    std::copy_n(results.begin(), carried.size(), carried.begin());
    columns.resize(results.size() - carried.size());
    for (auto [column, result] : zip(columns, drop_begin(results, carried.size())))
      column.push_back(result);
  }

  for (Items &column : columns) {
    if (column[0].kind != Item::Tensor) {
      carried.push_back(column[0]);
      continue;
    }
    aten::TensorType row = aten::referenceTypeOf(column[0].value);
    sym::Shape shape = {*steps};
    append_range(shape, row.getShape());
    carried.emplace_back(emit("stack.default", {Item(column)}, denseType(shape, row.getDType())));
  }
  return carried;
}

} // namespace ingot::archive
