// In eager, being detached is a property of a reference. Functionalization keeps only values, so
// this moves the property to the places where such a reference is read or written.

#include "Training.h"

#include "ingot/Analysis/ViewOrigins.h"

using namespace mlir;
using ingot::aten::CallOp;
using ingot::aten::referenceTypeOf;

namespace ingot {

#define GEN_PASS_DEF_MARKDETACHED
#include "ingot/Passes/Autodiff.h.inc"

namespace autodiff {
namespace {

class Marker {
public:
  explicit Marker(func::FuncOp function)
      : function(function), origins(function), builder(function.getLoc(), function) {}

  LogicalResult run() {
    for (BlockArgument argument : function.getArguments())
      if (function.isPrivate() ||
          function.getArgAttr(argument.getArgNumber(), kRequiresGradAttribute))
        active.insert(argument);
    SymbolTable symbols(function->getParentOp());
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(function.front()))) {
      builder.setInsertionPoint(op);
      builder.setLoc(op->getLoc());
      if (auto global = dyn_cast<aten::GlobalOp>(op)) {
        if (symbols.lookup(global.getGlobal())->hasAttr(kTrainableAttribute))
          active.insert(origins.getRoot(global));
      } else if (failed(visit(op))) {
        return failure();
      }
    }
    return success();
  }

private:
  /// Whether the storage may hold something that has a gradient.
  bool isActive(Value reference) const {
    return isFloat(referenceTypeOf(reference).getDType()) &&
           active.contains(origins.getRoot(reference));
  }

  LogicalResult visit(Operation *op) {
    auto call = dyn_cast<CallOp>(op);
    bool unrecorded = op->hasAttr(kNoGradAttribute) || (call && isDetach(call));
    auto isHidden = [&](Value reference) { return unrecorded || detached.contains(reference); };
    if (call && call.getOperator().role == aten::Role::View && call->getNumResults() > 0 &&
        origins.getParent(call->getResult(0))) {
      for (OpResult result : call->getResults())
        if (isHidden(getViewSource(call, result.getResultNumber())))
          detached.insert(result);
      return success();
    }

    SmallVector<Value> written = call ? call.getWrittenTensors() : SmallVector<Value>();
    bool records = false;
    for (OpOperand &operand : op->getOpOperands()) {
      bool isStatistic = statistics.contains(origins.getRoot(operand.get()));
      if (!isActive(operand.get()) && !isStatistic)
        continue;
      if (!isHidden(operand.get()) && !isStatistic)
        records = true;
      else if (!llvm::is_contained(written, operand.get()))
        operand.set(emit("detach_copy.default", operand.get()));
    }
    for (Value result : op->getResults()) {
      Value target = origins.getParent(result);
      if (!target && records)
        active.insert(result);
      if (target && detached.contains(target))
        detached.insert(result);
      if (target && records && detached.contains(target) && !result.use_empty())
        return emitError(op->getLoc())
               << call.getOperator().schema.qualifiedName() << " gives a gradient to a detached "
               << "view of another tensor, which is not supported. Clone the view first";
    }
    for (Value target : written) {
      if (call.getOperator().trait == aten::Trait::UpdatesRunningStats) {
        if (records)
          statistics.insert(origins.getRoot(target));
      } else if (isHidden(target) && (records || isActive(target)))
        keepGradientOf(target, op);
      else if (records)
        active.insert(origins.getRoot(target));
    }
    return success();
  }

  /// A tensor that is detached as soon as it is made has no other reference to keep a gradient.
  bool isDetach(CallOp call) {
    if (call.getCallee() != "detach.default")
      return false;
    Value source = call.getInputs()[0];
    if (source.getDefiningOp<CallOp>() && source.hasOneUse() && !origins.getParent(source) &&
        isActive(source)) {
      call.setCallee("detach_copy.default");
      origins = ViewOrigins(function);
    }
    return true;
  }

  /// Lets the gradient of `target` pass over `write` as if the elements had not changed.
  void keepGradientOf(Value target, Operation *write) {
    builder.setInsertionPoint(write);
    Value zero;
    if (isActive(target))
      zero = emit("nan_to_num.default",
                  emit("sub.Tensor", {emit("detach_copy.default", target), target}));
    builder.setInsertionPointAfter(write);
    Value value = emit("detach_copy.default", target);
    emit("copy_.default", {target, zero ? emit("sub.Tensor", {value, zero}) : value});
  }

  /// Calls an operator whose result is like its first argument, with defaults for the rest.
  Value emit(StringRef name, ArrayRef<Value> tensors) {
    const aten::Operator &op = *aten::lookupOperator(name);
    SmallVector<Attribute> arguments;
    for (auto [index, parameter] : llvm::enumerate(op.schema.arguments))
      arguments.push_back(index < tensors.size()
                              ? builder.getAttr<aten::OperandAttr>(index, false)
                              : aten::getDefaultArgument(builder.getContext(), parameter));
    aten::TensorType type = referenceTypeOf(tensors[0]);
    if (op.role == aten::Role::Functional && !type.getDenseOrder())
      type = builder.getType<aten::TensorType>(type.getShape(), type.getDType());
    return CallOp::create(builder, type, name, tensors, builder.getArrayAttr(arguments))
        ->getResult(0);
  }

  func::FuncOp function;
  ViewOrigins origins;
  ImplicitLocOpBuilder builder;
  DenseSet<Value> active; ///< Roots
  /// Roots that a batch norm has updated, which it does without recording.
  DenseSet<Value> statistics;
  DenseSet<Value> detached;
};

} // namespace
} // namespace autodiff

namespace {

struct MarkDetached : impl::MarkDetachedBase<MarkDetached> {
  void runOnOperation() override {
    for (func::FuncOp function : autodiff::findRecorded(getOperation()))
      if (failed(autodiff::Marker(function).run()))
        signalPassFailure();
  }
};

} // namespace
} // namespace ingot
