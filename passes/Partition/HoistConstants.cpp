#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Passes/Partition.h"
#include "ingot/Support/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_HOISTCONSTANTS
#include "ingot/Passes/Partition.h.inc"

namespace {

/// The total, if it is constant.
std::optional<int64_t> bytesOf(ValueRange values) {
  sym::Expr total = 0;
  for (Value value : values)
    total = total + typeOf(value).getNumElements() * byteSize(dtypeOf(value));
  return total.constant();
}

/// Whether a CPU may give other bits than a GPU.
bool dependsOnTarget(Operation &op) {
  auto map = dyn_cast<MapOp>(op);
  return isProduct(&op) ||
         (map && (map.getFn() <= Fn::Erfc || map.getFn() == Fn::Pow || map.getFn() == Fn::Atan2));
}

/// The kernels that packed weights come from. However large their results, the last is small.
DenseSet<Operation *> findPackingSteps(func::FuncOp function) {
  SetVector<Value> values;
  for (auto fusion : function.getOps<kernel::FusionOp>())
    for (auto unpack : fusion.getBody().getOps<UnpackOp>())
      if (auto words = dyn_cast<BlockArgument>(lookThroughReshapes(unpack.getWords())))
        values.insert(fusion.getInputs()[words.getArgNumber()]);
  DenseSet<Operation *> steps;
  for (size_t i = 0; i < values.size(); ++i)
    if (Operation *step = values[i].getDefiningOp(); step && steps.insert(step).second)
      values.insert_range(step->getOperands());
  return steps;
}

/// Whether a kernel can run at compile time on the CPU, given its operands.
bool isHoistable(kernel::FusionOp fusion, bool mayGrow) {
  constexpr int64_t kMostGrowth = 16 << 20;
  std::optional<int64_t> before = bytesOf(fusion.getInputs()), after = bytesOf(fusion.getResults());
  if (!before || !after || (!mayGrow && *after > *before + kMostGrowth) || fusion.getPaired())
    return false;
  if (followsEager(fusion) && Target::of(fusion).isGpu() &&
      llvm::any_of(fusion.getBody().front(), dependsOnTarget))
    return false;
  return llvm::all_of(fusion.getBody().front().without_terminator(),
                      [](Operation &op) { return isFoldable(&op); });
}

class Hoister {
public:
  explicit Hoister(ModuleOp module)
      : module(module), symbols(module), builder(module.getContext()),
        firstFunction(llvm::find_if(*module.getBody(), llvm::IsaPred<func::FuncOp>)) {
    builder.setInsertionPointToEnd(body.get());
  }

  void hoistFrom(func::FuncOp function) {
    SetVector<Operation *> moved;
    IRMapping prepared;
    const DenseSet<Operation *> packing = findPackingSteps(function);
    for (auto fusion : function.getOps<kernel::FusionOp>()) {
      auto isKnown = [&](Value input) {
        return weightOf(input) || moved.contains(input.getDefiningOp());
      };
      if (!llvm::all_of(fusion.getInputs(), isKnown) ||
          !isHoistable(fusion, packing.contains(fusion)))
        continue;
      for (Value input : fusion.getInputs())
        if (GlobalOp weight = weightOf(input))
          prepared.map(input, argumentFor(weight));
      moved.insert(fusion);
      // Entry points often fold the same weights in the same way.
      Operation *copy = builder.clone(*fusion, prepared);
      if (Operation *twin = findTwin(copy)) {
        prepared.map(fusion.getResults(), twin->getResults());
        copy->erase();
      }
    }

    for (Operation *fusion : moved) {
      for (Value result : fusion->getResults()) {
        if (llvm::all_of(result.getUsers(), [&](Operation *user) { return moved.contains(user); }))
          continue;
        OpBuilder here(fusion);
        result.replaceAllUsesWith(ReadOp::create(here, fusion->getLoc(), result.getType(),
                                                 globalFor(prepared.lookup(result)).getSymName()));
      }
    }
    for (Operation *fusion : llvm::reverse(moved))
      fusion->erase();
    for (auto read : llvm::make_early_inc_range(function.getOps<ReadOp>()))
      if (read.use_empty())
        read.erase();
  }

  void finish() {
    if (results.empty())
      return;
    Location loc = builder.getUnknownLoc();
    auto values = llvm::to_vector(results.keys());
    func::ReturnOp::create(builder, loc, values);
    builder.setInsertionPointToEnd(module.getBody());
    auto constants = ModuleOp::create(builder, loc, "constants");
    if (followsEager(module))
      constants->setAttr(kEagerAttribute, builder.getUnitAttr());
    builder.setInsertionPointToEnd(constants.getBody());
    auto prepare = func::FuncOp::create(
        builder, loc, "prepare",
        builder.getFunctionType(body->getArgumentTypes(), ValueRange(values).getTypes()));
    prepare.getBody().push_back(body.release());
    for (auto [index, weight] : llvm::enumerate(arguments.keys()))
      prepare.setArgAttr(index, "ingot.global", cast<GlobalOp>(weight).getSymNameAttr());
    for (auto [index, global] : llvm::enumerate(results.values()))
      prepare.setResultAttr(index, "ingot.global", global.getSymNameAttr());
  }

private:
  GlobalOp weightOf(Value value) {
    auto read = value.getDefiningOp<ReadOp>();
    GlobalOp global = read ? symbols.lookup<GlobalOp>(read.getGlobal()) : nullptr;
    return global && !global.getState() ? global : nullptr;
  }

  Value argumentFor(GlobalOp weight) {
    Value &argument = arguments[weight];
    if (!argument)
      argument = body->addArgument(weight.getType(), weight.getLoc());
    return argument;
  }

  GlobalOp globalFor(Value value) {
    GlobalOp &global = results[value];
    if (!global) {
      OpBuilder detached(module.getContext());
      global =
          GlobalOp::create(detached, value.getLoc(), "folded" + std::to_string(results.size() - 1),
                           typeOf(value), 0, nullptr, false, nullptr);
      symbols.insert(global, firstFunction);
    }
    return global;
  }

  static Operation *findTwin(Operation *op) {
    if (op->getNumOperands() == 0)
      return nullptr;
    for (Operation *other : op->getOperand(0).getUsers())
      if (other != op &&
          OperationEquivalence::isEquivalentTo(op, other, OperationEquivalence::IgnoreLocations))
        return other;
    return nullptr;
  }

  ModuleOp module;
  SymbolTable symbols;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  OpBuilder builder;
  Block::iterator firstFunction; ///< New globals go before it
  llvm::MapVector<Operation *, Value> arguments;
  llvm::MapVector<Value, GlobalOp> results;
};

struct HoistConstants : impl::HoistConstantsBase<HoistConstants> {
  void runOnOperation() override {
    Hoister hoister(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      hoister.hoistFrom(function);
    hoister.finish();
  }
};

} // namespace
} // namespace ingot
