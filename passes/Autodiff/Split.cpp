// Makes two functions of a differentiated one, once it is known what to save.

#include "Placement.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Support/Origin.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace ingot::prim;
namespace json = llvm::json;

namespace ingot {

#define GEN_PASS_DEF_SPLITTRAINING
#include "ingot/Passes/Autodiff.h.inc"

namespace autodiff {
namespace {

json::Value describeSize(sym::Expr size) {
  return size.isConstant() ? json::Value(size.offset()) : size.str();
}

json::Value describeValue(Value value) {
  json::Array origins;
  for (const Origin &origin : getOrigins(value.getLoc()))
    origins.push_back(json::Object{{"node", text(origin.node)},
                                   {"op", text(origin.op)},
                                   {"module", text(origin.module)},
                                   {"source", text(origin.source())}});
  return json::Object{{"dtype", dtypeName(dtypeOf(value))},
                      {"shape", json::Array(llvm::map_range(shapeOf(value), describeSize))},
                      {"bytes", describeSize(bytesOf(typeOf(value)))},
                      {"origins", std::move(origins)}};
}

class Splitter {
public:
  Splitter(const Joint &joint, ArrayRef<Value> saved)
      : joint(joint), forward(joint.function), module(forward->getParentOfType<ModuleOp>()),
        saved(saved), builder(forward.getLoc(), forward.getContext()) {}

  LogicalResult run(bool minCut) {
    buildBackward();
    if (failed(checkSizes()))
      return failure();
    describe(minCut);
    trimForward();
    module->setAttr(kSavedAttribute, builder.getI64IntegerAttr(std::ssize(saved)));
    return success();
  }

private:
  void buildBackward() {
    SmallVector<Value> arguments(forward.getArguments());
    arguments.append(saved.begin(), saved.end());
    builder.setInsertionPointAfter(forward);
    backward = func::FuncOp::create(
        builder, kBackward,
        builder.getFunctionType(ValueRange(arguments).getTypes(), joint.gradients().getTypes()));
    if (Attribute guards = forward->getAttr("ingot.guards"))
      backward->setAttr("ingot.guards", guards);
    for (unsigned i = 0; i < forward.getNumArguments(); ++i)
      backward.setArgAttrs(i, forward.getArgAttrDict(i));
    for (unsigned i = 0; i < backward.getNumResults(); ++i)
      backward.setResultAttrs(i, forward.getResultAttrDict(joint.numOutputs + i));

    builder.setInsertionPointToEnd(backward.addEntryBlock());
    // An input that is also saved is taken as it was saved, since that comes later.
    copies.map(arguments, backward.getArguments());
    for (Operation &op : forward.front().without_terminator())
      if (joint.backward.contains(&op))
        copyWithOperands(&op);
    for (Value gradient : joint.gradients())
      if (!copies.contains(gradient))
        copyWithOperands(gradient.getDefiningOp());
    func::ReturnOp::create(builder, llvm::map_to_vector(joint.gradients(), [&](Value gradient) {
                             return copies.lookup(gradient);
                           }));
  }

  /// What is recomputed comes just before its first use, so that it lives no longer than it must.
  void copyWithOperands(Operation *last) {
    SetVector<Operation *> missing;
    missing.insert(last);
    for (size_t i = 0; i < missing.size(); ++i)
      for (Value operand : missing[i]->getOperands())
        if (!copies.contains(operand))
          missing.insert(operand.getDefiningOp());
    auto ordered = missing.takeVector();
    llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : ordered) {
      builder.clone(*op, copies);
      if (joint.forward.contains(op))
        repeated.insert(op);
    }
  }

  /// The backward pass knows only the sizes that follow from the inputs' shapes.
  LogicalResult checkSizes() {
    DenseSet<const sym::Atom *> known;
    for (Value input : forward.getArguments().take_front(joint.numInputs))
      for (sym::Expr size : shapeOf(input))
        known.insert_range(size.leaves());
    SmallVector<Value> values(saved);
    for (Operation &op : backward.front())
      llvm::append_range(values, op.getResults());
    for (Value value : values)
      for (sym::Expr size : shapeOf(value))
        if (!llvm::all_of(size.leaves(), [&](auto *leaf) { return known.contains(leaf); }))
          return emitError(value.getLoc())
                 << "--train is not supported where a gradient's size depends on data";
    return success();
  }

  json::Array describeGradients() {
    json::Array gradients;
    for (unsigned i = 0; i < backward.getNumResults(); ++i) {
      StringRef name = backward.getResultAttrOfType<StringAttr>(i, kNameAttribute);
      json::Object gradient{{"name", text(name)}};
      Attribute of = backward.getResultAttr(i, kGradientAttribute);
      if (auto input = dyn_cast<IntegerAttr>(of))
        gradient["input"] = input.getInt();
      gradients.push_back(std::move(gradient));
    }
    return gradients;
  }

  void describe(bool minCut) {
    json::Array outputs, parameters, recomputed;
    for (unsigned i = joint.numInputs; i < forward.getNumArguments(); ++i)
      outputs.push_back(forward.getArgAttrOfType<IntegerAttr>(i, kTangentAttribute).getInt());
    for (auto global : module.getOps<GlobalOp>())
      for (const Parameter &parameter : parametersOf(global))
        parameters.push_back(json::Array(llvm::map_range(parameter.names, text)));
    // One line for each of the archive's nodes: the last of the values that it was written as.
    llvm::MapVector<StringRef, Value> byNode;
    for (Operation &op : forward.front())
      if (repeated.contains(&op) && !isa<ViewOp, ConstantOp, IotaOp, ReadOp, EmptyOp, CastOp>(op))
        if (SmallVector<Origin> origins = getOrigins(op.getLoc()); !origins.empty())
          byNode[origins.back().node] = op.getResult(0);
    sym::Expr room = 0;
    for (Value value : saved)
      room = room + roomFor(typeOf(value));

    reportSavedBytes(module, room);
    report(
        module, "training",
        json::Object{{"partition", minCut ? "min-cut" : "default"},
                     {"outputs", std::move(outputs)},
                     {"parameters", std::move(parameters)},
                     {"gradients", describeGradients()},
                     {"saved", json::Array(llvm::map_range(saved, describeValue))},
                     {"recomputed", json::Array(llvm::map_range(byNode.values(), describeValue))}});
  }

  void trimForward() {
    unsigned numGradients = joint.gradients().size();
    joint.terminator->setOperands(joint.numOutputs, numGradients, saved);
    SmallVector<DictionaryAttr> attributes;
    forward.getAllResultAttrs(attributes);
    attributes.resize(joint.numOutputs);
    attributes.append(saved.size(), builder.getDictionaryAttr({}));
    forward.setType(
        builder.getFunctionType(forward.getArgumentTypes(), joint.terminator->getOperandTypes()));
    forward.setAllResultAttrs(attributes);

    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(forward.front())))
      if (&op != joint.terminator && !joint.forward.contains(&op) && op.use_empty())
        op.erase();
    BitVector tangents(forward.getNumArguments());
    tangents.set(joint.numInputs, forward.getNumArguments());
    (void)forward.eraseArguments(tangents);
    forward->removeAttr(kTrainAttribute);
  }

  const Joint &joint;
  func::FuncOp forward, backward;
  ModuleOp module;
  ArrayRef<Value> saved;
  ImplicitLocOpBuilder builder;
  IRMapping copies;
  DenseSet<Operation *> repeated;
};

} // namespace
} // namespace autodiff

namespace {

struct SplitTraining : impl::SplitTrainingBase<SplitTraining> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = autodiff::findTrained(getOperation());
    if (!function)
      return;
    autodiff::Joint joint(function);
    auto saved = autodiff::chooseSaved(joint, {minCut, budget, llvm::to_vector(checkpoint)});
    if (failed(saved) || failed(autodiff::Splitter(joint, *saved).run(minCut)))
      signalPassFailure();
  }
};

} // namespace
} // namespace ingot
