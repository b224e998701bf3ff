#include "ingot/Passes/Sweep.h"

#include "Fold.h"

#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Passes/Simplify.h"
#include "ingot/Support/Origin.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace ingot {

#define GEN_PASS_DEF_SIMPLIFY
#include "ingot/Passes/Simplify.h.inc"

namespace {

struct SameComputation : DenseMapInfo<Operation *> {
  static unsigned getHashValue(const Operation *op) {
    return OperationEquivalence::computeHash(
        const_cast<Operation *>(op), OperationEquivalence::directHashValue,
        OperationEquivalence::ignoreHashValue, OperationEquivalence::IgnoreLocations);
  }
  static bool isEqual(const Operation *a, const Operation *b) {
    auto isKey = [](const Operation *op) { return op == getEmptyKey() || op == getTombstoneKey(); };
    return a == b || (!isKey(a) && !isKey(b) &&
                      OperationEquivalence::isEquivalentTo(const_cast<Operation *>(a),
                                                           const_cast<Operation *>(b),
                                                           OperationEquivalence::IgnoreLocations));
  }
};

bool alwaysHolds(Operation *op) {
  auto check = dyn_cast<prim::AssertOp>(op);
  return check && prim::asNumber(check.getCondition()) == 1;
}

/// Every layer may repeat an operation, and every layer's kernels then recompute it, so its origins
/// must not grow with the model. `describe-kernels` finds those that are left out.
void addOrigins(Operation *twin, Operation *repeat) {
  constexpr size_t kMostOrigins = 256;
  auto fused = dyn_cast<FusedLoc>(twin->getLoc());
  // A constant is nobody's work.
  if (!isa<prim::ConstantOp>(twin) && (!fused || fused.getLocations().size() < kMostOrigins))
    twin->setLoc(mergeOrigins(twin->getLoc(), repeat->getLoc()));
}

void sweepBlock(Block &block, const SymbolTable &globals, prim::Rule rule) {
  // Where repeats are kept, only the parts of one operator are merged, and what costs nothing.
  bool keepRepeats =
      block.getParentOp()->getParentOfType<ModuleOp>()->hasAttr(prim::kKeepRepeatsAttribute);
  DenseMap<Attribute, DenseSet<Operation *, SameComputation>> scopes;
  for (Operation *op = &block.front(); op;) {
    Value replacement;
    Operation *previous = op->getPrevNode();
    if (op->getNumResults() == 1 && !prim::isControl(op)) {
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      prim::Tensor result(builder, op->getResult(0));
      replacement = prim::fold(result, globals).value();
      bool isFree = isa<prim::ConstantOp, prim::IotaOp, prim::ReadOp, prim::ViewOp>(op);
      auto &seen = scopes[keepRepeats && !isFree ? LocationAttr(op->getLoc()) : Attribute()];
      if (auto twin = seen.find(op);
          !replacement && twin != seen.end() && !isa<prim::EmptyOp, prim::StoreOp>(op)) {
        addOrigins(*twin, op);
        replacement = (*twin)->getResult(0);
      }
      if (!replacement && rule)
        replacement = rule(result).value();
      if (!replacement)
        seen.insert(op);
    }
    if (!replacement) {
      op = op->getNextNode();
      continue;
    }
    op->replaceAllUsesWith(ValueRange(replacement));
    op->erase();
    op = previous ? previous->getNextNode() : &block.front();
  }

  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    auto write = dyn_cast<prim::WriteOp>(op);
    if (isOpTriviallyDead(&op) || alwaysHolds(&op) ||
        (write && write.getValue() == write.getTarget()))
      op.erase();
  }
}

struct Simplify : impl::SimplifyBase<Simplify> {
  void runOnOperation() override {
    prim::sweep(getOperation());
    DenseSet<StringAttr> used;
    getOperation().walk([&](prim::ReadOp read) { used.insert(read.getGlobalAttr().getAttr()); });
    // A checkpoint may name an unused weight, so the library has to know it, though not hold it.
    for (auto global : llvm::make_early_inc_range(getOperation().getOps<prim::GlobalOp>()))
      if (!global.getState() && !global.getTensors() && !used.contains(global.getSymNameAttr()))
        global.erase();
  }
};

} // namespace

void prim::sweep(ModuleOp module, Rule rule) {
  const SymbolTable globals(module);
  for (auto function : module.getOps<func::FuncOp>())
    sweepBlock(function.front(), globals, rule);
}

prim::Tensor prim::withOperands(Tensor result, ValueRange operands, TensorType type) {
  Operation *copy = result.getBuilder().clone(*result.value().getDefiningOp());
  copy->setOperands(operands);
  if (type)
    copy->getResult(0).setType(type);
  return result.wrap(copy->getResult(0));
}

prim::Tensor prim::viewOf(ImplicitLocOpBuilder &builder, Sizes shape, Element element) {
  return Tensor(builder, element.tensor).view(shape, [&](Sizes) {
    return sym::delinearize(element.position, shapeOf(element.tensor));
  });
}

} // namespace ingot
