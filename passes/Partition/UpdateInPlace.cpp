// Lets a pointwise kernel store the new value of an input or of state over the old one.

#include "ingot/Dialect/Kernel/Updates.h"
#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Partition.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_UPDATEINPLACE
#include "ingot/Passes/Partition.h.inc"

namespace {

/// Whether every thread loads its element of `argument` before it stores that of `result`, and
/// loads no other. A thread loads an element once, so it has it for the results that come later.
bool isReadFirst(BlockArgument argument, Value result) {
  SetVector<Value> derived;
  derived.insert(argument);
  for (size_t i = 0; i < derived.size(); ++i) {
    for (Operation *user : derived[i].getUsers()) {
      if (isa<kernel::YieldOp>(user))
        continue;
      bool reshapes = isa<ViewOp>(user) && lookThroughReshapes(user->getResult(0)) == derived[i];
      if (!reshapes && !isa<MapOp, CastOp, PackOp>(user))
        return false;
      derived.insert(user->getResult(0));
    }
  }
  return derived.contains(result);
}

void updateInPlace(WriteOp write) {
  auto result = dyn_cast<OpResult>(lookThroughReshapes(write.getValue()));
  auto fusion = result ? dyn_cast<kernel::FusionOp>(result.getOwner()) : nullptr;
  Value target = write.getTarget();
  if (!fusion || fusion.getKind() != kernel::Kind::Pointwise ||
      typeOf(target).getNumElements() != fusion.getDomain()[0] ||
      llvm::count(fusion.getInputs(), target) != 1)
    return;
  bool isLastReader = llvm::all_of(target.getUsers(), [&](Operation *user) {
    return user == write || user == fusion ||
           (isa<kernel::FusionOp>(user) && user->isBeforeInBlock(fusion));
  });
  Block &body = fusion.getBody().front();
  unsigned input = llvm::find(fusion.getInputs(), target) - fusion.getInputs().begin();
  if (!isLastReader || !isReadFirst(body.getArgument(input),
                                    body.getTerminator()->getOperand(result.getResultNumber())))
    return;
  SmallVector<int64_t> updates = kernel::getUpdates(fusion);
  updates[result.getResultNumber()] = input;
  fusion->setAttr(kernel::kUpdatesAttribute, DenseI64ArrayAttr::get(write.getContext(), updates));
}

struct UpdateInPlace : impl::UpdateInPlaceBase<UpdateInPlace> {
  void runOnOperation() override { getOperation().walk(updateInPlace); }
};

} // namespace
} // namespace ingot
