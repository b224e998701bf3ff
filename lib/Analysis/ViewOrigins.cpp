// Which storage each `!aten.tensor` lies in, and which storages are written.

#include "ingot/Analysis/ViewOrigins.h"

using namespace mlir;

namespace ingot {

using aten::referenceTypeOf;

Value getViewSource(aten::CallOp call, unsigned result) {
  aten::Argument first = call.arg(0);
  return first.isList() ? call.getInputs()[result] : first.tensor();
}

bool isAllocation(aten::CallOp call) {
  return call.getOperator().name().starts_with("resize_") &&
         sym::product(referenceTypeOf(call.getInputs()[0]).getShape()) == 0;
}

/// The stride of an axis of size 1 means nothing, and differs between PyTorch's kernels.
static bool haveSameStrides(aten::TensorType a, aten::TensorType b) {
  for (auto [size, first, second] : llvm::zip(a.getShape(), a.getStrides(), b.getStrides()))
    if (size != 1 && first != second)
      return a.isContiguous() && b.isContiguous();
  return true;
}

static bool sharesStorage(aten::CallOp call, aten::TensorType source, aten::TensorType result) {
  switch (call.getOperator().aliasing) {
  case aten::Aliasing::Always:
    return !isAllocation(call);
  case aten::Aliasing::Never:
    return false;
  case aten::Aliasing::IfViewable:
    // A copy is contiguous, and a view is contiguous only if its source is.
    return source.isContiguous() || !result.isContiguous();
  case aten::Aliasing::IfContiguous:
    return source.isContiguous();
  case aten::Aliasing::IfUnchanged: {
    std::optional<aten::Argument> copy = call.findArg("copy");
    return !(copy && copy->boolean()) && source.getDType() == result.getDType() &&
           haveSameStrides(source, result);
  }
  }
  llvm_unreachable("unknown Aliasing");
}

ViewOrigins::ViewOrigins(Operation *function) {
  DenseMap<Attribute, Value> globals;
  for (Operation &op : function->getRegion(0).getOps()) {
    if (auto call = dyn_cast<aten::CallOp>(op)) {
      visit(call);
    } else if (auto global = dyn_cast<aten::GlobalOp>(op)) {
      auto [first, isNew] = globals.try_emplace(global.getGlobalAttr(), global);
      if (!isNew)
        derive(global, first->second);
    }
  }
}

void ViewOrigins::visit(aten::CallOp call) {
  aten::Role role = call.getOperator().role;
  if (role == aten::Role::View) {
    for (OpResult result : call->getResults()) {
      Value source = getViewSource(call, result.getResultNumber());
      if (sharesStorage(call, referenceTypeOf(source), referenceTypeOf(result)))
        derive(result, source);
    }
    return;
  }
  for (auto [position, target] : llvm::enumerate(call.getWrittenTensors())) {
    if (role != aten::Role::Functional && position < call->getNumResults()) {
      // An `out=` tensor of the wrong shape is resized, which gives it a storage of its own.
      Value result = call->getResult(position);
      if (role == aten::Role::Out &&
          referenceTypeOf(result).getShape() != referenceTypeOf(target).getShape())
        continue;
      derive(result, target);
    }
    lastWriters[getRoot(target)] = call;
  }
}

void ViewOrigins::derive(Value reference, Value parent) {
  derived[reference] = {parent, getRoot(parent)};
}

Value ViewOrigins::getRoot(Value reference) const {
  Value root = derived.lookup(reference).root;
  return root ? root : reference;
}

bool ViewOrigins::isWrittenAfter(Value reference, Operation *point) const {
  Operation *writer = lastWriters.lookup(getRoot(reference));
  return writer && (!point || point->isBeforeInBlock(writer));
}

} // namespace ingot
