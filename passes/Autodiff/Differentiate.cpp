// Reverse-mode differentiation: walks a function backwards, and applies each operation's rule.

#include "Step.h"
#include "Training.h"

#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Dialect/Prim/Detach.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_PRUNEDETACHED
#define GEN_PASS_DEF_DIFFERENTIATE
#include "ingot/Passes/Autodiff.h.inc"

namespace autodiff {

/// The boxes side by side, if they tile the whole along one axis, as the parts of a split do.
static Tensor tile(ArrayRef<Adjoint::Box> boxes, Sizes shape, size_t axis) {
  SmallVector<Tensor> parts;
  Expr next = 0;
  while (parts.size() < boxes.size()) {
    const auto *box = llvm::find_if(boxes, [&](const Adjoint::Box &candidate) {
      return llvm::all_of(llvm::seq(shape.size()), [&](size_t i) {
        return i == axis ? candidate.start[i] == next
                         : candidate.start[i] == 0 && candidate.part.shape()[i] == shape[i];
      });
    });
    if (box == boxes.end())
      return {};
    parts.push_back(box->part);
    next = next + box->part.shape()[axis];
  }
  return next == shape[axis] ? concat(parts, static_cast<int64_t>(axis)) : Tensor();
}

void Adjoint::add(Tensor more, Tensor itsRowSums) {
  rowSums = whole ? Tensor() : itsRowSums;
  whole = whole ? whole + more : more;
}

Tensor Adjoint::total(TensorType type) {
  for (size_t axis = 0; axis < type.getShape().size() && !boxes.empty(); ++axis) {
    if (Tensor tiled = tile(boxes, type.getShape(), axis)) {
      add(tiled);
      boxes.clear();
    }
  }
  for (const Box &box : std::exchange(boxes, {})) {
    auto within = [&](Sizes at) {
      sym::Shape indices(at);
      for (auto [index, start] : llvm::zip(indices, box.start))
        index = index - start;
      return indices;
    };
    add(pad(box.part, type.getShape(), within, 0));
  }
  return whole;
}

void Step::give(unsigned index, Tensor gradient, Tensor itsRowSums) {
  if (!needs(index))
    return;
  gradient = gradient.to(operand(index).dtype()).expand(operand(index).shape());
  adjoints.of[op->getOperand(index)].add(gradient, itsRowSums);
}

void Step::giveBox(unsigned index, Tensor part, Sizes start) {
  if (part.shape() == operand(index).shape() && llvm::all_of(start, [](Expr i) { return i == 0; }))
    give(index, part);
  else if (needs(index))
    adjoints.of[op->getOperand(index)].boxes.push_back(
        {part.to(operand(index).dtype()), sym::Shape(start)});
}

void Step::replaceResult(Tensor equal) {
  result.value().replaceAllUsesWith(equal.value());
  result = result.wrap(equal.value());
}

namespace {

bool isFloatTensor(Value value) {
  auto type = dyn_cast<TensorType>(value.getType());
  return type && isFloat(type.getDType());
}

/// The floats that depend on something that is trained. With `throughDetached`, it does not matter
/// whether a gradient could flow back.
DenseSet<Value> findActive(func::FuncOp function, bool throughDetached) {
  DenseSet<Value> active;
  SymbolTable symbols(function->getParentOp());
  for (BlockArgument argument : function.getArguments())
    if (function.getArgAttr(argument.getArgNumber(), kRequiresGradAttribute) &&
        isFloatTensor(argument))
      active.insert(argument);
  for (Operation &op : function.front()) {
    auto read = dyn_cast<ReadOp>(op);
    ValueRange sources = op.getOperands().drop_front(isa<DetachOp>(op) && !throughDetached);
    if (read ? symbols.lookup(read.getGlobal())->hasAttr(kTrainableAttribute)
             : llvm::any_of(sources, [&](Value source) { return active.contains(source); }))
      active.insert_range(llvm::make_filter_range(op.getResults(), isFloatTensor));
  }
  return active;
}

void removeDetach(DetachOp op) {
  op.replaceAllUsesWith(op.getSource());
  op.erase();
}

LogicalResult refuse(Operation *op) {
  SmallVector<Origin> origins = getOrigins(op->getLoc());
  StringRef name = origins.empty() ? op->getName().getStringRef() : origins.back().op;
  name.consume_back(".default");
  return emitError(op->getLoc()) << name << " has no gradient, so --train needs its inputs to be "
                                 << "detached or frozen";
}

LogicalResult applyRule(Step &s) {
  LogicalResult outcome = success();
  llvm::TypeSwitch<Operation *>(s.op)
      .Case<MapOp, PadOp, ConcatOp, GatherOp, ScatterOp, ReduceOp, SoftmaxOp, NormOp, MatmulOp,
            GroupedMatmulOp, ConvOp, AttentionOp>([&](auto op) { differentiate(op, s); })
      .Case<CastOp, PackOp>([&](auto) { s.give(0, s.grad); })
      .Case([&](ViewOp op) { differentiateView(s, op.getMap(), /*padded=*/false); })
      .Case([&](StoreOp op) { differentiateWrite(s, op.getMap()); })
      .Case([&](ScanOp op) { outcome = differentiate(op, s); })
      .Case([&](DetachOp op) {
        outcome = failure(op.getRefused());
        s.give(1, s.grad);
      })
      .Default([&](Operation *) { outcome = failure(); });
  return outcome;
}

/// Gives a branch or a loop functions of its own, and returns them.
SmallVector<func::FuncOp> copyCallees(Operation *op) {
  SymbolTable symbols(op->getParentOfType<ModuleOp>());
  SmallVector<func::FuncOp> copies;
  for (NamedAttribute attribute : llvm::to_vector(op->getAttrs())) {
    auto name = dyn_cast<FlatSymbolRefAttr>(attribute.getValue());
    if (!name)
      continue;
    func::FuncOp copy = copies.emplace_back(symbols.lookup<func::FuncOp>(name.getValue()).clone());
    // Kernels are named after their function. The table numbers the copies.
    copy.setSymName("branch_backward");
    op->setAttr(attribute.getName(), FlatSymbolRefAttr::get(symbols.insert(copy)));
  }
  for (func::FuncOp copy : copies)
    for (Operation &inner : copy.front())
      if (isControl(&inner))
        copyCallees(&inner);
  return copies;
}

class Differentiator {
public:
  explicit Differentiator(func::FuncOp function)
      : function(function), terminator(function.front().getTerminator()),
        builder(function.getLoc(), terminator),
        adjoints{findActive(function, false), DenseMap<Value, Adjoint>()} {}

  /// Only `losses` take a gradient, if there are any. A branch may have some that are constant.
  LogicalResult run(ArrayRef<unsigned> losses) {
    auto forward = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    unsigned inputs = function.getNumArguments();
    if (failed(seed(losses)))
      return failure();
    bool refused = false;
    for (Operation *op : llvm::reverse(forward))
      refused |= failed(visit(op));
    for (unsigned i = 0; i < inputs; ++i)
      returnGradientOf(function.getArgument(i));
    for (auto global : function->getParentOfType<ModuleOp>().getOps<GlobalOp>())
      returnGradientsOf(global);
    return failure(refused || failed(checkNames()));
  }

  /// An archive's own gradients are those for a loss whose gradient is 1.
  void scaleGradients(unsigned loss) {
    Tensor tangent = addTangent(loss);
    for (OpOperand &result : terminator->getOpOperands()) {
      if (!function.getResultAttr(result.getOperandNumber(), kGradientAttribute))
        continue;
      Tensor gradient(builder, result.get());
      builder.setLoc(result.get().getLoc());
      if (Operation *last = result.get().getDefiningOp())
        builder.setInsertionPointAfter(last);
      Tensor scale = tangent.reshape({}).to(computeType(gradient.dtype()));
      result.set((widened(gradient) * scale).to(gradient.dtype()).value());
      builder.setInsertionPoint(terminator);
    }
  }

private:
  Tensor addTangent(size_t output) {
    unsigned position = function.getNumArguments();
    DictionaryAttr attributes = builder.getDictionaryAttr(
        {{kNameAttribute, builder.getStringAttr("grad_output_" + Twine(output))},
         {kTangentAttribute, builder.getI64IntegerAttr(static_cast<int64_t>(output))}});
    (void)function.insertArgument(position, function.getResultTypes()[output], attributes,
                                  function.getLoc());
    return {builder, function.getArgument(position)};
  }

  LogicalResult seed(ArrayRef<unsigned> losses) {
    for (auto [index, output] : llvm::enumerate(terminator->getOperands())) {
      if (!losses.empty() && !llvm::is_contained(losses, index))
        continue;
      if (!adjoints.active.contains(output) && function.isPublic()) {
        if (losses.empty())
          continue;
        return emitError(function.getLoc()) << "--loss " << index << " names an output that "
                                            << "depends on nothing that is trained";
      }
      Tensor tangent = addTangent(index);
      if (adjoints.active.contains(output))
        adjoints.of[output].add(tangent);
    }
    if (adjoints.of.empty() && function.isPublic())
      return emitError(function.getLoc())
             << "there is nothing to train: no output depends on a parameter or an input that "
             << "requires a gradient (--input-grad asks for an input's)";
    return success();
  }

  LogicalResult visit(Operation *op) {
    builder.setLoc(op->getLoc());
    if (auto branch = dyn_cast<IfOp>(op))
      return visitBranch(branch);
    for (Value result : op->getResults()) {
      auto found = adjoints.of.find(result);
      if (found == adjoints.of.end() || typeOf(result).getNumElements() == 0)
        continue;
      Tensor grad = found->second.total(typeOf(result));
      if (auto read = dyn_cast<ReadOp>(op)) {
        Tensor &sum = ofGlobals[read.getGlobal()];
        sum = sum ? sum + grad : grad;
        continue;
      }
      Step step(adjoints, {builder, result}, grad, found->second.rowSums);
      if (failed(applyRule(step)))
        return refuse(op);
    }
    return success();
  }

  /// Takes the same branch again, with code that recomputes it and then differentiates it.
  LogicalResult visitBranch(IfOp op) {
    SmallVector<unsigned> losses;
    SmallVector<Value> tangents;
    for (OpResult result : op->getResults()) {
      if (auto found = adjoints.of.find(result); found != adjoints.of.end()) {
        losses.push_back(result.getResultNumber());
        tangents.push_back(found->second.total(typeOf(result)).value());
      }
    }
    if (losses.empty())
      return success();

    ValueRange inputs = op.getInputs().drop_back(!op.getHolds());
    auto again = cast<IfOp>(builder.clone(*op));
    for (func::FuncOp callee : copyCallees(again)) {
      for (auto [index, input] : llvm::enumerate(inputs))
        if (adjoints.active.contains(input))
          callee.setArgAttr(index, kRequiresGradAttribute, builder.getUnitAttr());
      if (failed(Differentiator(callee).run(losses)))
        return failure();
      callee.front().getTerminator()->eraseOperands(0, op.getNumResults());
      callee.setType(builder.getFunctionType(callee.getArgumentTypes(),
                                             callee.front().getTerminator()->getOperandTypes()));
      callee.removeArgAttrsAttr();
      callee.removeResAttrsAttr();
    }
    again->insertOperands(inputs.size(), tangents);
    auto active =
        llvm::filter_to_vector(inputs, [&](Value v) { return adjoints.active.contains(v); });
    Operation *gradients =
        builder.create(OperationState(op.getLoc(), op->getName(), again->getOperands(),
                                      ValueRange(active).getTypes(), again->getAttrs()));
    again.erase();
    for (auto [input, gradient] : llvm::zip(active, gradients->getResults()))
      adjoints.of[input].add({builder, gradient});
    return success();
  }

  /// Users find gradients by name.
  LogicalResult checkNames() {
    DenseSet<Attribute> names;
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      if (auto name = function.getResultAttrOfType<StringAttr>(i, kNameAttribute);
          name && !names.insert(name).second)
        return emitError(function.getLoc()) << "an input and a parameter that both get a gradient "
                                            << "are named '" << name.getValue() << "'; rename one";
    return success();
  }

  void returnGradientOf(BlockArgument input) {
    if (!adjoints.active.contains(input))
      return;
    builder.setLoc(input.getLoc());
    unsigned index = input.getArgNumber();
    Tensor gradient = adjoints.of[input].total(typeOf(input));
    if (!gradient)
      gradient = zerosLike({builder, input});
    // An argument has the shape of its memory, and a result the logical one.
    if (auto order = function.getArgAttrOfType<DenseI64ArrayAttr>(index, "ingot.order")) {
      SmallVector<int64_t> inverse(order.size());
      for (auto [position, axis] : llvm::enumerate(order.asArrayRef()))
        inverse[axis] = static_cast<int64_t>(position);
      gradient = gradient.permute(inverse);
    }
    auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttribute);
    addResult(gradient, name ? name.str() : "input_" + std::to_string(index),
              builder.getI64IntegerAttr(index));
  }

  void returnGradientsOf(GlobalOp global) {
    Tensor gradient = ofGlobals.lookup(global.getSymName());
    if (!gradient)
      return;
    builder.setLoc(gradient.value().getLoc());
    for (const Parameter &parameter : parametersOf(global))
      addResult(parameter.read(gradient), parameter.names[0], FlatSymbolRefAttr::get(global));
  }

  void addResult(Tensor gradient, StringRef name, Attribute of) {
    terminator->insertOperands(terminator->getNumOperands(), gradient.value());
    (void)function.insertResult(
        function.getNumResults(), gradient.type(),
        builder.getDictionaryAttr(
            {{kNameAttribute, builder.getStringAttr(name)}, {kGradientAttribute, of}}));
  }

  func::FuncOp function;
  Operation *terminator;
  ImplicitLocOpBuilder builder;
  Adjoints adjoints;
  DenseMap<StringRef, Tensor> ofGlobals;
};

} // namespace
} // namespace autodiff

namespace {

struct PruneDetached : impl::PruneDetachedBase<PruneDetached> {
  void runOnOperation() override {
    func::FuncOp function = autodiff::findTrained(getOperation());
    if (!function)
      return;
    DenseSet<Value> active = autodiff::findActive(function, true);
    for (auto op : llvm::make_early_inc_range(function.getOps<prim::DetachOp>()))
      if (!active.contains(op))
        autodiff::removeDetach(op);
  }
};

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = autodiff::findTrained(getOperation());
    if (!function)
      return;
    autodiff::Differentiator differentiator(function);
    if (auto joint =
            dyn_cast_or_null<DictionaryAttr>(function->removeAttr(autodiff::kJointAttribute)))
      differentiator.scaleGradients(joint.getAs<IntegerAttr>("loss").getInt());
    else if (failed(differentiator.run(llvm::to_vector(losses))))
      return signalPassFailure();
    getOperation().walk(autodiff::removeDetach);
  }
};

} // namespace
} // namespace ingot
