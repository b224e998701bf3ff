// Imports sizes that depend on data. A number stays on the device unless a shape needs it, and then
// it is read back once, into a symbol of its own. From there on it is a size like any other, so the
// model's assertions about it become guards.

#include "GraphImporter.h"

#include "ingot/Dialect/Aten/Steering.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::archive {

sym::Expr GraphImporter::newSymbol(sym::Range range) {
  // Entry points share kernels, and so must not give one name two meanings.
  constexpr StringLiteral kCount = "ingot.data_sizes";
  mlir::Operation *module = function->getParentOp();
  auto count = module->getAttrOfType<mlir::IntegerAttr>(kCount);
  int64_t number = count ? count.getInt() : 0;
  module->setAttr(kCount, builder.getI64IntegerAttr(number + 1));
  return sym::Expr::symbol("u" + itostr(number), range);
}

Json GraphImporter::recordedSizes(StringRef tensor) const {
  return scope->graph["tensor_values"][tensor]["sizes"];
}

bool GraphImporter::isNeededAsSize(Json number) {
  if (scope->sizeTexts.empty())
    for (auto [name, meta] : scope->graph["tensor_values"].members())
      for (Json size : meta["sizes"].elements())
        scope->sizeTexts.insert(Program::textOf(size));
  std::string wanted = Program::textOf(number).str();
  if (StringRef name = Program::dataSymbolOf(number); !name.empty())
    wanted = ("'" + name + "'").str();
  return !wanted.empty() &&
         any_of(scope->sizeTexts.keys(), [&](StringRef text) { return text.contains(wanted); });
}

Item GraphImporter::readBack(const Item &number) {
  if (std::optional<sym::Expr> known = program.readSize(number.recorded))
    return integer(*known);
  sym::Expr symbol = newSymbol(program.rangeOf(number.recorded));
  emit("ingot::size.default",
       {materialize(number, DType::I64), integer(symbol), builder.getUnitAttr()}, {});
  program.bind(number.recorded, symbol);
  return integer(symbol);
}

bool GraphImporter::readBackIntegers(const aten::Operator &op, Arguments &arguments) {
  bool any = false;
  auto replace = [&](Item &item) {
    if (item.kind != Item::Scalar || aten::referenceTypeOf(item.value).getDType() != DType::I64)
      return;
    item = readBack(item);
    any = true;
  };
  for (NamedItem &argument : arguments) {
    std::optional<unsigned> position = op.schema.positionOf(argument.name);
    if (!position || !op.schema.arguments[*position].symbolic)
      continue;
    replace(argument.item);
    for_each(argument.item.elements, replace);
  }
  return any;
}

Item GraphImporter::reconcile(StringRef name, Item item) {
  if (item.kind == Item::Tensor) {
    for (auto [recorded, size] :
         zip(recordedSizes(name).elements(), aten::referenceTypeOf(item.value).getShape()))
      if (program.isOpen(recorded))
        program.bind(recorded, size);
    return item;
  }
  Json recorded = scope->graph["sym_int_values"][name];
  if (item.kind == Item::Literal && item.asArgument().isInt() && program.isOpen(recorded))
    program.bind(recorded, item.asArgument().expr());
  if (item.kind != Item::Scalar)
    return item;

  item.recorded = recorded;
  std::optional<sym::Expr> known = program.readSize(recorded);
  if (!known)
    return isNeededAsSize(recorded) ? readBack(item) : item;
  if (!prim::dependsOnData(*known))
    return item;
  // Export takes it for a size that has been read already, perhaps only because of an assertion.
  require(asScalar(emit("eq.Scalar", {item.value, integer(*known)}, denseType({}, DType::Bool))),
          "two numbers that the model needs to be equal are not");
  return integer(*known);
}

void GraphImporter::defineNewSizes(const BoundCall &call, StringRef result) {
  const aten::Operator &op = *call.op;
  for (auto [axis, recorded] : enumerate(recordedSizes(result).elements())) {
    if (!program.isOpen(recorded))
      continue;
    sym::Range range = program.rangeOf(recorded);
    range = {std::max<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
    // The lowering of such an operator gives the symbol its value.
    if (aten::mayDefineSize(op))
      return program.bind(recorded, newSymbol(range));
    if (op.role == aten::Role::View && op.view == aten::ViewKind::Slice &&
        op.schema.positionOf("step") && !call.arg("step").tensor() &&
        axis < aten::referenceTypeOf(call.operands[0]).getShape().size())
      return program.bind(recorded, sliceLength(call, axis, range));
  }
}

/// Torch 2.11 traces the inverse and the counts of `unique` in the dtype of its input, where eager
/// gives int64. This corrects them, and refuses a later call whose own dtype followed from that.
void GraphImporter::correctUnique(aten::CallOp call) {
  const aten::Schema &schema = call.getOperator().schema;
  auto dtypeOf = [](mlir::Value tensor) { return aten::referenceTypeOf(tensor).getDType(); };
  for (mlir::Value operand : call.getInputs()) {
    auto found = mistyped.find(operand);
    if (found == mistyped.end() || call->getNumResults() == 0)
      continue;
    const DType traced = found->second, result = dtypeOf(call->getResult(0));
    const std::optional<aten::Argument> asked = call.findArg("dtype");
    const bool comesFromElsewhere =
        isFloat(result) &&
        (result != traced || is_contained(map_range(call.getInputs(), dtypeOf), result) ||
         (result == DType::F32 && schema.baseName() == "div" && !call.findArg("rounding_mode")));
    if (!comesFromElsewhere && result != DType::Bool && result != DType::I64 &&
        !(asked && asked->isDType()))
      refuse(operatorName() + " is not supported on the inverse or counts of `unique`, which this "
                              "version of PyTorch exported with the wrong dtype",
             "call .long() on them first");
  }
  if (!schema.baseName().contains("unique") || call.getOperator().family != "Selection")
    return;
  for (mlir::Value result : drop_begin(call->getResults())) {
    if (dtypeOf(result) == DType::I64)
      continue;
    mistyped[result] = dtypeOf(result);
    result.setType(denseType(aten::referenceTypeOf(result).getShape(), DType::I64));
  }
}

/// Export leaves a slice's length open unless it can tell how the ends compare with the size.
sym::Expr GraphImporter::sliceLength(const BoundCall &call, size_t axis, sym::Range range) {
  sym::Expr size = aten::referenceTypeOf(call.operands[0]).getShape()[axis];
  sym::Expr step = call.arg("step").expr();
  aten::Argument start = call.arg("start"), end = call.arg("end");
  if (start.tensor() || end.tensor()) {
    auto item = [&](aten::Argument given) {
      return given.tensor() ? asScalar(given.tensor()) : Item(given.getAttribute());
    };
    sym::Expr length = newSymbol(range);
    emit("ingot::slice_length.default",
         {item(start), item(end), integer(step), integer(size), integer(length)}, {});
    return length;
  }
  auto position = [&](aten::Argument given, sym::Expr ifNone) -> sym::Expr {
    constexpr int64_t huge = int64_t{1} << 60;
    if (given.isNone())
      return ifNone;
    if (given.isStatic() && (given.integer() > huge || given.integer() < -huge))
      return given.integer() > 0 ? size : 0;
    return given.expr() + sym::isLess(given.expr(), 0) * size;
  };
  sym::Expr span = sym::min(position(end, size), size) - sym::max(position(start, 0), 0);
  return sym::ceilDiv(sym::max(span, 0), step);
}

} // namespace ingot::archive
