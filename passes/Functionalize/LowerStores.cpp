// Turns ordered writes into scatters that can be done in place.

#include "ingot/Passes/Functionalize.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/Tensor.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_LOWERSTORESPASS
#include "ingot/Passes/Functionalize.h.inc"

namespace {

/// Has everything that reads the elements which `write` overwrites computed before it.
void settleReaders(ScatterOp write) {
  SetVector<Value> readers;
  readers.insert(lookThroughReshapes(write.getDest()));
  for (size_t i = 0; i < readers.size(); ++i) {
    Value reader = readers[i];
    SmallVector<OpOperand *> later;
    for (OpOperand &use : reader.getUses()) {
      Operation *user = write->getBlock()->findAncestorOpInBlock(*use.getOwner());
      if (!user || (isa<WriteOp>(user) && use.getOperandNumber() == 1))
        continue;
      if (write->isBeforeInBlock(user))
        later.push_back(&use);
      else if (isa<MapOp, CastOp, BitcastOp, ViewOp, PadOp, ConcatOp, GatherOp>(user))
        readers.insert(user->getResult(0));
    }
    if (later.empty())
      continue;
    ImplicitLocOpBuilder builder(reader.getLoc(), write);
    Value settled = Tensor(builder, reader).pack().value();
    for (OpOperand *use : later)
      use->set(settled);
  }
}

bool overwritesAll(StoreOp store) {
  return typeOf(store.getUpdates()).getNumElements() == typeOf(store).getNumElements() &&
         sym::linearize(store.getMap(), shapeOf(store)) ==
             genericElement(store.getUpdates()).position;
}

Tensor lower(StoreOp store, ImplicitLocOpBuilder &builder) {
  Tensor storage(builder, store.getStorage()), updates(builder, store.getUpdates());
  ScatterOp write;
  if (overwritesAll(store)) {
    // A tensor's first value is no mutation, and may be stored by the kernel that computes it.
    if (storage.value().getDefiningOp<EmptyOp>())
      return updates.reshape(storage.shape()).pack();
    // `index_copy_` and its like touch only the elements that they index.
    write = lookThroughReshapes(updates.value()).getDefiningOp<ScatterOp>();
    if (write &&
        (write->hasAttr(kOrderedAttribute) || !write->hasOneUse() || !updates.value().hasOneUse() ||
         lookThroughReshapes(write.getDest()) != lookThroughReshapes(storage.value())))
      write = nullptr;
  }
  if (write)
    write = cast<ScatterOp>(builder.clone(*write));
  else
    write = scatter(storage, updates, [&](Sizes) { return sym::Shape(store.getMap()); })
                .value()
                .getDefiningOp<ScatterOp>();
  write->setAttr(kOrderedAttribute, builder.getUnitAttr());
  return storage.wrap(write).reshape(storage.shape());
}

struct LowerStores : impl::LowerStoresPassBase<LowerStores> {
  void runOnOperation() override {
    getOperation().walk([](StoreOp store) {
      ImplicitLocOpBuilder builder(store.getLoc(), store);
      Value result = lower(store, builder).value();
      if (store->use_empty())
        KeepOp::create(builder, result);
      store.replaceAllUsesWith(result);
      store.erase();
    });
    getOperation().walk([](Block *block) {
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
        if (isOpTriviallyDead(&op))
          op.erase();
      for (ScatterOp write : block->getOps<ScatterOp>())
        if (write->hasAttr(kOrderedAttribute))
          settleReaders(write);
    });
  }
};

} // namespace
} // namespace ingot
