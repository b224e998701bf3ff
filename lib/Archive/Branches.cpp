// Imports `cond`, `while_loop`, `scan` and `map`. The code that a branch or a loop runs becomes a
// private function. It takes the tensors that it needs as arguments, and shares its caller's sizes.

#include "GraphImporter.h"
#include "ingot/Analysis/ViewOrigins.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using mlir::Value;
using mlir::func::FuncOp;

namespace ingot::archive {

using aten::referenceTypeOf;

/// Those of `items` that live on the device, as a list of tensors.
static std::vector<Item> tensorsOf(ArrayRef<Item> items) {
  std::vector<Item> tensors;
  for (const Item &item : items)
    if (item.value)
      tensors.emplace_back(item.value);
  return tensors;
}

FuncOp GraphImporter::createCallee(StringRef role) {
  mlir::Block *module = function->getBlock();
  auto atEnd = mlir::OpBuilder::atBlockEnd(module);
  std::string name = (role + "#" + Twine(range_size(module->getOps<FuncOp>()))).str();
  while (mlir::SymbolTable::lookupSymbolIn(module->getParentOp(), name))
    name += "#";
  auto callee = FuncOp::create(atEnd, builder.getLoc(), name, builder.getFunctionType({}, {}));
  callee.setPrivate();
  callee.addEntryBlock();
  return callee;
}

void GraphImporter::within(FuncOp callee, function_ref<void()> build) {
  mlir::OpBuilder::InsertionGuard place(builder);
  SaveAndRestore enter(function, callee);
  Program::Meanings outer = program.getMeanings();
  builder.setInsertionPointToEnd(&callee.front());
  build();
  program.setMeanings(std::move(outer));
}

/// An argument is contiguous, so the graph gets a copy that has the strides it was traced with.
GraphImporter::Items GraphImporter::receive(Items operands) {
  for (Item &item : operands) {
    if (!item.value)
      continue;
    aten::TensorType type = referenceTypeOf(item.value);
    unsigned position = function.getNumArguments();
    (void)function.insertArgument(position, denseType(type.getShape(), type.getDType()), {},
                                  builder.getLoc());
    item.value = emit("clone.default", {Value(function.getArgument(position))}, type);
  }
  return operands;
}

void GraphImporter::finishCallee(ArrayRef<Value> results) {
  mlir::func::ReturnOp::create(builder, builder.getUnknownLoc(), results);
  function.setType(
      builder.getFunctionType(function.getArgumentTypes(), mlir::ValueRange(results).getTypes()));
}

GraphImporter::Items GraphImporter::inlinePure(Json graph, const Items &operands) {
  mlir::Operation *before = builder.getBlock()->empty() ? nullptr : &builder.getBlock()->back();
  Items results = inlineInstance(graph, operands);
  if (problems.hasDamage())
    return {};
  // This goes over the whole function, whose types have been checked.
  sym::Budget unlimited(sym::kUnbounded);
  ViewOrigins origins(function);
  for (const Item &operand : operands)
    if (operand.kind == Item::Tensor && origins.isWrittenAfter(operand.value, before))
      refuse(operatorName() + " is not supported with a function that writes to its operands");
  return results;
}

Value GraphImporter::asWord(const Item &condition) {
  return convert(materialize(condition, DType::Bool), DType::I64);
}

mlir::ValueRange GraphImporter::callControl(StringRef name, ArrayRef<Item> arguments,
                                            ArrayRef<mlir::Type> results) {
  auto positional =
      map_to_vector<0>(arguments, [](const Item &item) { return NamedItem{"", item}; });
  return create(cantFail(bindCall(context, *aten::lookupOperator(name), positional)), results)
      ->getResults();
}

/// The type of a result that one branch gives as `first` and the other as `second`. Where their
/// sizes differ it has new symbols, which are added to `fresh`.
aten::TensorType GraphImporter::joinTypes(StringRef result, aten::TensorType first,
                                          aten::TensorType second, DenseSet<sym::Expr> &fresh) {
  for (auto [a, b, recorded] :
       zip(first.getShape(), second.getShape(), recordedSizes(result).elements())) {
    if (!program.isOpen(recorded))
      continue;
    sym::Range range{0, std::max(a.range().max, b.range().max)};
    program.bind(recorded, a == b ? a : *fresh.insert(newSymbol(range)).first);
  }
  aten::TensorType joined = readType(result);
  auto fits = [&](aten::TensorType side) {
    return side.getRank() == joined.getRank() && side.getDType() == joined.getDType();
  };
  if (!joined || (fits(first) && fits(second)))
    return joined;
  refuse("torch.cond is not supported with branches whose results differ in rank or dtype");
  return {};
}

GraphImporter::Items GraphImporter::importCond(Json node, const Item &predicate, Json onTrue,
                                               Json onFalse, const Items &operands) {
  if (!predicate.isValid() || !Item(operands).isValid())
    return {};
  std::optional<sym::Expr> holds = predicate.value ? std::nullopt : predicate.expr;
  if (predicate.literal && (predicate.asArgument().isInt() || predicate.asArgument().isBool()))
    holds = predicate.asArgument().expr();
  if (!holds && !predicate.value) {
    reportDamage("torch.cond has no condition");
    return {};
  }
  if (holds && holds->isConstant())
    return inlinePure(holds != sym::Expr(0) ? onTrue : onFalse, operands);

  struct Branch {
    FuncOp function;
    Json graph;
    Items results;
    SmallVector<Value> returned;
  };
  Branch branches[] = {{createCallee("true"), onTrue}, {createCallee("false"), onFalse}};
  auto names = resultsOf(node);
  for (Branch &branch : branches) {
    within(branch.function, [&] { branch.results = inlinePure(branch.graph, receive(operands)); });
    if (!Item(branch.results).isValid() || branch.results.size() < names.size())
      return {};
  }

  DenseSet<sym::Expr> fresh;
  SmallVector<mlir::Type> types;
  Items results;
  for (auto [index, name] : enumerate(make_second_range(names))) {
    const Item &first = branches[0].results[index], &second = branches[1].results[index];
    results.push_back(first);
    if (first.kind == Item::Literal && first.literal == second.literal)
      continue;
    aten::TensorType type;
    if (first.kind == Item::Tensor && second.kind == Item::Tensor &&
        !(type =
              joinTypes(name, referenceTypeOf(first.value), referenceTypeOf(second.value), fresh)))
      return {};
    for (Branch &branch : branches)
      within(branch.function, [&] {
        const Item &item = branch.results[index];
        branch.returned.push_back(type ? conform(item.value, type, fresh) : materialize(item));
      });
    if (!branches[0].returned.back() || !branches[1].returned.back())
      return {};
    if (!type && branches[0].returned.back().getType() != branches[1].returned.back().getType()) {
      refuse("torch.cond is not supported with branches that give numbers of different types");
      return {};
    }
    types.push_back(type ? type : branches[0].returned.back().getType());
    results.back() = type ? Item(first.value) : asScalar(branches[0].returned.back());
  }
  for (Branch &branch : branches)
    within(branch.function, [&] { finishCallee(branch.returned); });

  Items inputs = tensorsOf(operands);
  if (!holds && !inputs.emplace_back(asWord(predicate)).isValid())
    return {};
  mlir::ValueRange values = callControl("ingot::if.default",
                                        {inputs, branches[0].function.getSymNameAttr(),
                                         branches[1].function.getSymNameAttr(),
                                         holds ? integer(*holds) : builder.getUnitAttr()},
                                        types);
  auto next = values.begin();
  for (Item &result : results)
    if (result.value)
      result.value = *next++;
  return results;
}

/// Export may know, from an assertion, that a branch's own size equals one of its caller's.
Value GraphImporter::conform(Value result, aten::TensorType joined,
                             const DenseSet<sym::Expr> &fresh) {
  sym::Shape shape(referenceTypeOf(result).getShape());
  for (auto [own, wanted] : zip(shape, joined.getShape())) {
    if (fresh.contains(wanted) || own == wanted)
      continue;
    aten::addGuard(function, sym::isEqual(own, wanted),
                   "a branch of torch.cond gives a size that the model was not exported for");
    own = wanted;
  }
  if (ArrayRef(shape) == referenceTypeOf(result).getShape())
    return result;
  return emit("reshape.default", {result, integers(shape)}, denseType(shape, joined.getDType()));
}

GraphImporter::Items GraphImporter::emitLoop(Items carried, const Items &extra,
                                             std::optional<sym::Expr> count, LoopBody step) {
  for (Item &item : carried)
    if (item.kind != Item::Tensor)
      item = asScalar(materialize(item));
  if (!Item(carried).isValid() || !Item(extra).isValid())
    return {};

  FuncOp body = createCallee("loop");
  bool intact = true;
  within(body, [&] {
    Items current = receive(carried), next = step(current, receive(extra));
    intact = next.size() == carried.size() && Item(next).isValid();
    for (auto [item, argument] : zip(next, body.getArguments())) {
      if (!intact)
        return;
      aten::TensorType type = referenceTypeOf(argument);
      Value value = item.kind == Item::Tensor ? item.value : materialize(item, type.getDType());
      intact = value && referenceTypeOf(value).getValueType() == type.getValueType();
      if (intact)
        emit("copy_.default", {Value(argument), value}, type);
      else
        refuse(operatorName() + " is not supported where a step changes the shape or dtype of "
                                "what it carries");
    }
    finishCallee({});
  });
  if (!intact)
    return {};

  Items inputs = tensorsOf(carried);
  auto types = map_to_vector(inputs, [](const Item &item) { return item.value.getType(); });
  append_range(inputs, tensorsOf(extra));
  mlir::ValueRange values = callControl(
      "ingot::loop.default",
      {inputs, body.getSymNameAttr(), count ? integer(*count) : builder.getUnitAttr()}, types);
  for (auto [item, value] : zip(carried, values))
    item.value = value;
  return carried;
}

/// The condition is computed with the values that it tests, and carried ahead of them.
GraphImporter::Items GraphImporter::importWhile(Json condition, Json body, const Items &initial,
                                                const Items &extra) {
  auto call = [&](Json graph, ArrayRef<Item> carried, const Items &others) {
    Items operands = carried.vec();
    append_range(operands, others);
    return inlinePure(graph, operands);
  };
  auto tested = [&](Items carried, const Items &others) {
    SaveAndRestore twice(copies, 2 * copies);
    Items verdict = call(condition, carried, others);
    carried.emplace(carried.begin(), verdict.size() == 1 ? asWord(verdict[0]) : Value());
    return carried;
  };
  Items results = emitLoop(tested(initial, extra), extra, std::nullopt,
                           [&](Items carried, const Items &others) {
                             Items next = call(body, ArrayRef(carried).drop_front(), others);
                             return next.size() == initial.size() ? tested(next, others) : Items();
                           });
  return results.empty() ? results : Items(results.begin() + 1, results.end());
}

Value GraphImporter::selectRow(Value tensor, const Item &index) {
  aten::TensorType type = referenceTypeOf(tensor);
  sym::Expr offset = index.value ? 0 : index.asArgument().expr() * type.getStrides()[0];
  return emit("select.int", {tensor, integer(0), index},
              aten::TensorType::get(context, type.getShape().drop_front(), type.getElementType(),
                                    type.getStrides().drop_front(), type.getOffset() + offset));
}

/// `scan`, and `map`, which is a scan that carries nothing.
GraphImporter::Items GraphImporter::importScan(Json node, Json body, Items carried,
                                               const Items &sliced, const Items &extra) {
  auto isSliceable = [](const Item &item) {
    return item.kind == Item::Tensor && referenceTypeOf(item.value).getRank() > 0;
  };
  if (!Item(sliced).isValid())
    return {};
  auto names = resultsOf(node);
  if (sliced.empty() || !all_of(sliced, isSliceable) || names.size() < carried.size()) {
    refuse(operatorName() + " is supported only over tensors");
    return {};
  }
  const size_t numCarried = carried.size();
  const sym::Expr steps = referenceTypeOf(sliced[0].value).getShape()[0];
  for (auto [tag, name] : drop_begin(names, numCarried)) {
    aten::TensorType type = tag == "as_tensor" ? readType(name) : denseType({0}, DType::F32);
    if (type && type.getRank() == 0) {
      reportDamage(operatorName() + " stacks its results in a tensor of rank 0");
      return {};
    }
    carried.emplace_back(type ? emit("empty.memory_format", {integers(type.getShape())}, type)
                              : Value());
  }

  // `state` is what is carried, and then the stacked results. `shared` starts with `sliced`.
  auto step = [&](const Item &index, Items state, const Items &shared) {
    Items operands(state.begin(), state.begin() + numCarried);
    for (auto [position, item] : enumerate(shared))
      operands.push_back(position < sliced.size() ? selectRow(item.value, index) : item);
    Items results = inlinePure(body, operands);
    if (results.size() != state.size() || !Item(results).isValid())
      return Items();
    for (auto [stacked, result] : drop_begin(zip(state, results), numCarried)) {
      if (result.kind == Item::Tensor) {
        Value row = selectRow(stacked.value, index);
        emit("copy_.default", {row, result}, referenceTypeOf(row));
      }
      result = stacked;
    }
    return results;
  };
  Items shared = sliced;
  append_range(shared, extra);

  // A short loop is worth writing out, for its steps can then be fused.
  constexpr int64_t kMostUnrolled = 16, kMostCopies = kMostUnrolled * kMostUnrolled;
  if (!Item(carried).isValid())
    return {};
  if (steps.constant().value_or(kMostUnrolled + 1) <= kMostUnrolled &&
      copies * steps.offset() <= kMostCopies) {
    SaveAndRestore multiply(copies, copies * steps.offset());
    for (int64_t index = 0; index < steps.offset() && !carried.empty(); ++index)
      carried = step(integer(index), carried, shared);
    return carried;
  }
  carried.emplace_back(integer(0));
  return emitLoop(carried, shared, steps, [&](Items state, const Items &others) {
    Item index = state.back();
    state.pop_back();
    state = step(index, state, others);
    state.push_back(
        asScalar(emit("add.Tensor", {index.value, integer(1)}, denseType({}, DType::I64))));
    return state;
  });
}

} // namespace ingot::archive
