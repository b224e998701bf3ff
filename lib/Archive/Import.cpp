// The outside of an imported function: its arguments, weights, guards and results.

#include "ingot/Archive/Import.h"

#include "Errors.h"
#include "Globals.h"
#include "GraphImporter.h"
#include "Origins.h"

#include "mlir/IR/Verifier.h"

using namespace llvm;
using mlir::Value;

namespace ingot::archive {

GraphImporter::GraphImporter(const Archive &archive, Program &program,
                             StringMap<prim::GlobalOp> globals, Problems &problems,
                             mlir::MLIRContext *context)
    : archive(archive), program(program), globals(std::move(globals)), problems(problems),
      context(context), builder(mlir::UnknownLoc::get(context), context), outermost{program.graph} {
  for (const Lifted &input : program.lifted)
    liftedByNode[input.node] = &input;
}

void GraphImporter::importFunction(StringRef name, mlir::ModuleOp module) {
  sym::Budget budget(kMaxFormulaSteps);
  builder.setInsertionPointToEnd(module.getBody());
  function = mlir::func::FuncOp::create(builder, name, builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());
  function->setAttr("ingot.calling", builder.getStringAttr(program.describeCalling()));
  for (const Guard &guard : program.guards) {
    sym::Budget ofGuard(kMaxFormulaSteps);
    if (guard.holds)
      aten::addGuard(function, *guard.holds, guard.text);
    else
      refuse("the guard `" + guard.text + "` cannot be checked with integer arithmetic on sizes");
  }
  importInputs();
  importNodes();
  importOutputs();
  isOverBudget();
}

void GraphImporter::importInputs() {
  for (const Leaf &input : program.inputs) {
    StringRef node = valueName(input.argument);
    if (input.kind == Leaf::Constant)
      continue;
    setOrigin({node, "input"});
    refuseFloat8AtBoundary(input.argument);
    aten::TensorType type;
    if (input.kind == Leaf::Tensor)
      type = readType(node);
    else if (std::optional<sym::Expr> size = program.sizesOf(input)[0])
      type = checkedType(node, {*size, 0}, DType::U8, {0, 1}, 0);
    else
      refuse("integer input '" + input.name + "' has a value that cannot be read");
    if (!type) {
      define(node, {});
      continue;
    }

    unsigned position = function.getNumArguments();
    auto attributes =
        builder.getDictionaryAttr({{"ingot.name", builder.getStringAttr(input.name)}});
    (void)function.insertArgument(position, type, attributes, builder.getLoc());
    if (program.metaOf(node)["requires_grad"].boolean().value_or(false))
      function.setArgAttr(position, "ingot.requires_grad", builder.getUnitAttr());
    Value argument = function.getArgument(position);
    persistent.insert(argument);
    define(node, input.kind == Leaf::Tensor ? Item(argument) : Item(integer(type.getShape()[0])));
  }
}

Item GraphImporter::importLifted(const Lifted &input) {
  aten::TensorType type = readType(input.node);
  if (!type)
    return {};
  const StoredTensor &tensor = archive.getContents().tensors.at(input.name);
  if (tensor.pickled) {
    refuse("weights of a tensor subclass are not supported");
  } else if (!equal(type.getShape(), tensor.sizes)) {
    reportDamage("'" + input.name + "' was saved with another shape than the graph gives it");
  } else if (tensor.isEmpty()) {
    return emit("empty.memory_format", {integers(type.getShape())}, type);
  } else {
    Value reference = referTo(globals.at(input.node), tensor, type);
    persistent.insert(reference);
    return reference;
  }
  return {};
}

Value GraphImporter::referTo(prim::GlobalOp global, const StoredTensor &tensor,
                             aten::TensorType type) {
  ArrayRef<sym::Expr> whole = cast<prim::TensorType>(global.getType()).getShape();
  Value &storage = globalReferences[global];
  if (!storage)
    storage = aten::GlobalOp::create(builder, builder.getUnknownLoc(),
                                     denseType(whole, type.getDType()), global.getSymName());

  // The saved layout is the true one; older graphs record every offset as zero.
  sym::Shape strides(tensor.strides.begin(), tensor.strides.end());
  type = aten::TensorType::get(context, type.getShape(), type.getElementType(), strides,
                               tensor.offset);
  std::optional<SmallVector<int64_t>> order = getDenseOrder(tensor);
  auto sizeOf = [&](int64_t axis) { return type.getShape()[axis]; };
  if (!order || !equal(map_range(*order, sizeOf), whole))
    return emit("as_strided.default",
                {storage, integers(type.getShape()), integers(strides), integer(tensor.offset)},
                type);
  if (is_sorted(*order))
    return storage;
  sym::Shape dims(order->size());
  for (auto [physical, logical] : enumerate(*order))
    dims[logical] = static_cast<int64_t>(physical);
  return emit("permute.default", {storage, integers(dims)}, type);
}

void GraphImporter::importNodes() {
  for (Json node : scope->graph["nodes"].elements()) {
    if (isOverBudget() || problems.hasDamage())
      return;
    sym::Budget budget(kMaxFormulaSteps);
    setOrigin(readOrigin(node));
    StringRef target = origin.op;
    if (target.consume_front("higher_order."))
      importRegion(node, target);
    else if (isArithmetic(target))
      importArithmetic(node);
    else
      importCall(node);
    for (auto [tag, name] : resultsOf(node))
      if (!name.empty())
        scope->items.try_emplace(name);
  }
}

void GraphImporter::importOutputs() {
  setOrigin({"output", "output"});
  // Everything that a functional graph returns is a value from before its mutations.
  auto snapshot = [&](Json argument) {
    Value tensor = readItem(argument).value;
    return program.mutations.empty() && assignments.empty() ? tensor : clone(tensor);
  };
  SmallVector<Value> results;
  for (const Leaf &output : concat<const Leaf>(program.outputs, program.gradients)) {
    refuseFloat8AtBoundary(output.argument);
    if (output.kind == Leaf::Tensor)
      results.push_back(snapshot(output.argument));
    else if (output.kind == Leaf::Scalar)
      results.push_back(materialize(readItem(output.argument)));
  }
  SmallVector<Value> updates = map_to_vector(
      program.mutations, [&](const Mutation &mutation) { return snapshot(mutation.value); });
  bool intact = !is_contained(results, Value());
  for (auto [mutation, update] : zip(program.mutations, updates)) {
    Value target = lookup(mutation.targetNode).value;
    intact &= target && emit("copy_.default", {target, update}, aten::referenceTypeOf(target));
  }

  for (auto [buffer, value] : assignments)
    emit("copy_.default", {buffer, value}, aten::referenceTypeOf(buffer));

  if (!intact) {
    if (problems.empty())
      reportDamage("an output is not what the signature says");
    return;
  }
  mlir::func::ReturnOp::create(builder, builder.getUnknownLoc(), results);
  function.setType(
      builder.getFunctionType(function.getArgumentTypes(), mlir::ValueRange(results).getTypes()));
  if (program.gradients.empty())
    return;
  auto names = map_to_vector(program.gradients, [](const Leaf &g) { return StringRef(g.name); });
  function->setAttr("ingot.joint",
                    builder.getDictionaryAttr(
                        {{"loss", builder.getI64IntegerAttr(static_cast<int64_t>(program.loss))},
                         {"gradients", builder.getStrArrayAttr(names)},
                         {"calling", builder.getStringAttr(program.describeCalling(false))}}));
}

void GraphImporter::setOrigin(const Origin &next) {
  origin = next;
  builder.setLoc(makeOriginLoc(context, origin));
}

StringRef GraphImporter::operatorName() const {
  StringRef name = origin.op;
  name.consume_back(".default");
  return name;
}

void GraphImporter::refuse(const Twine &message, StringRef note) {
  if (!isOverBudget())
    problems.add(Fault::Unsupported, archive.getPath(), origin, message, note);
}

void GraphImporter::refuseOperator() {
  refuse(
      operatorName() + " is not supported",
      "`ingot ops` lists the operators that are; docs/custom-ops.md shows how to supply your own");
}

void GraphImporter::reportDamage(const Twine &cause) {
  if (!isOverBudget())
    problems.add(Fault::BadInput, archive.getPath(), {}, "the archive is damaged: " + cause);
}

void GraphImporter::reportLimit(const Twine &cause) {
  problems.add(Fault::BadInput, archive.getPath(), {}, "the archive is past a limit: " + cause,
               kLimitsNote);
}

bool GraphImporter::isOverBudget() {
  if (sym::Budget::isExceeded())
    reportLimit(kExcessiveFormula + ", at '" + origin.node + "'");
  return sym::Budget::isExceeded();
}

/// The table's rules catch a graph whose nodes contradict their own schemas.
static Error verifyImported(mlir::ModuleOp module) {
  std::string cause;
  mlir::ScopedDiagnosticHandler handler(
      module.getContext(), [&](mlir::Diagnostic &diagnostic) { cause = diagnostic.str(); });
  if (mlir::succeeded(mlir::verify(module)))
    return Error::success();
  return makeError(Fault::BadInput, "the exported graph is inconsistent: " + cause);
}

static Expected<mlir::OwningOpRef<mlir::ModuleOp>>
importKeepingSeparate(mlir::MLIRContext &context, ArrayRef<Entry> entries, StringSet<> separate) {
  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  SmallVector<std::string> names;
  for (const Entry &entry : entries) {
    if (is_contained(names, entry.name))
      return makeError(Fault::BadInput, "two entry points are named '" + entry.name + "'");
    names.push_back(entry.name);
  }

  // Every global comes before the first function.
  Globals globals(*module, names, separate);
  std::vector<std::pair<std::unique_ptr<Program>, StringMap<prim::GlobalOp>>> programs;
  for (const Entry &entry : entries) {
    auto &[program, itsGlobals] = programs.emplace_back();
    if (Error error = Program::read(*entry.archive).moveInto(program))
      return error;
    if (Error error = globals.add(*entry.archive, *program).moveInto(itsGlobals))
      return error;
  }

  Problems problems;
  for (auto [entry, read] : zip(entries, programs))
    GraphImporter(*entry.archive, *read.first, std::move(read.second), problems, &context)
        .importFunction(entry.name, *module);
  if (Error error = problems.takeError())
    return error;
  if (Error error = verifyImported(*module))
    return error;

  // Whether a constant is state shows only now, after it has been shared or not.
  Expected<StringSet<>> unequal = globals.checkShared();
  if (!unequal)
    return unequal.takeError();
  if (unequal->empty())
    return module;
  separate.insert_range(unequal->keys());
  return importKeepingSeparate(context, entries, separate);
}

Expected<mlir::OwningOpRef<mlir::ModuleOp>> importArchives(mlir::MLIRContext &context,
                                                           ArrayRef<Entry> entries) {
  context.loadDialect<aten::AtenDialect, mlir::func::FuncDialect>();
  return importKeepingSeparate(context, entries, {});
}

} // namespace ingot::archive
