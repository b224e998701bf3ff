// Rewrites each operation as its strategy says.

#include "Propagation.h"
#include "Redistribute.h"

#include "ingot/Passes/Sharding.h"
#include "ingot/Support/Origin.h"

using namespace mlir;

namespace ingot {

#define GEN_PASS_DEF_SHARD
#include "ingot/Passes/Sharding.h.inc"

namespace sharding {
namespace {

TensorType localType(TensorType type, Placement placement) {
  return type.with(localShape(type.getShape(), placement));
}

/// The value of kShardAttribute once `placement` is added to `earlier`. Either may be null.
Attribute describeParts(Attribute earlier, TensorType type, Placement placement, MeshAxis mesh) {
  if (placement.kind == Placement::Replicate)
    return earlier;
  Sharded sharded = Sharded::from(earlier).value_or(Sharded{type});
  sharded.splits.emplace_back(mesh.index, placement.isShard() ? placement.split : Split{-1});
  return sharded.toAttribute();
}

std::string describeUser(Operation *op) {
  if (isa<func::ReturnOp>(op))
    return "a result";
  if (isa<WriteOp>(op))
    return "a write";
  if (op->hasAttr(kPlacementAttribute))
    return "the plan";
  const SmallVector<Origin> origins = getOrigins(op->getLoc());
  if (origins.empty())
    return op->getName().stripDialect().str();
  const Origin &origin = origins.back();
  return (origin.op + (origin.module.empty() ? "" : " in ") + origin.module).str();
}

class Partitioner {
public:
  Partitioner(func::FuncOp function, MeshAxis mesh, const Propagation &propagation)
      : function(function), mesh(mesh), propagation(propagation),
        builder(function.getLoc(), function.getBody()) {}

  void run() {
    Block &body = function.front();
    const auto original = llvm::to_vector(llvm::make_pointer_range(body));
    const unsigned count = body.getNumArguments();
    for (unsigned index = 0; index < count; ++index)
      convertArgument(body.getArgument(index));
    for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
      if (const Attribute parts =
              describeParts(function.getResultAttr(index, kShardAttribute), cast<TensorType>(type),
                            propagation.boundaryOf(function, index), mesh))
        function.setResultAttr(index, kShardAttribute, parts);

    for (Operation *op : original) {
      builder.setInsertionPoint(op);
      convert(op);
    }
    for (Operation *op : llvm::reverse(original))
      op->erase();
    body.eraseArguments(0, count);
    function.setType(
        builder.getFunctionType(body.getArgumentTypes(), body.getTerminator()->getOperandTypes()));
  }

private:
  void convertArgument(BlockArgument argument) {
    const Placement given = propagation.boundaryOf(argument);
    const unsigned index = argument.getArgNumber();
    if (const Attribute parts = describeParts(function.getArgAttr(index, kShardAttribute),
                                              typeOf(argument), given, mesh))
      function.setArgAttr(index, kShardAttribute, parts);
    held[argument].emplace_back(
        given, function.front().addArgument(localType(typeOf(argument), given), argument.getLoc()));
  }

  /// The rank's part of a value of the original program.
  Tensor partOf(Value value, Placement wanted, Operation *user) {
    auto &forms = held[value];
    const auto [from, source] = *llvm::min_element(forms, [&](const auto &a, const auto &b) {
      auto cost = [&](Placement placement) {
        return placement == wanted ? -1 : bytesToSend(typeOf(value), placement, wanted, mesh);
      };
      return cost(a.first) < cost(b.first);
    });
    if (from == wanted)
      return {builder, source};
    builder.setLoc(getOrigins(value.getLoc()).empty() ? user->getLoc() : value.getLoc());
    const Communicator communicator{mesh, from.str() + " to " + wanted.str() + ", for " +
                                              describeUser(user)};
    const Tensor part = redistribute({builder, source}, shapeOf(value), from, wanted, communicator);
    forms.emplace_back(wanted, part.value());
    return part;
  }

  void convert(Operation *op) {
    const Strategy &strategy = propagation.strategyOf(op);
    SmallVector<Tensor> operands;
    for (auto [operand, wanted] : llvm::zip(op->getOperands(), strategy.operands))
      operands.push_back(partOf(operand, wanted, op));
    builder.setLoc(op->getLoc());
    hidePadding(op, strategy, operands);

    Tensor isMine;
    if (isa<GatherOp>(op) && strategy.results[0].isPartial())
      isMine = lookUpLocally(cast<GatherOp>(op), strategy.operands[0].split, operands[1]);
    Operation *local = builder.clone(*op);
    local->setOperands(llvm::map_to_vector(operands, std::mem_fn(&Tensor::value)));
    for (auto [result, placement] : llvm::zip(local->getResults(), strategy.results))
      result.setType(localType(typeOf(result), placement));
    if (strategy.split && !isMine && isa<ViewOp, PadOp, GatherOp, ScatterOp>(op)) {
      const Access access = propagation.ruleOf(op).accessOf(op->getOpOperand(0), mesh);
      Shape map = *access.localize(*strategy.split, strategy.operands[0]);
      if (auto gather = dyn_cast<GatherOp>(op))
        map[gather.getAxes().front()] = 0;
      local->setAttr("map", builder.getAttr<ExprsAttr>(Sizes(map)));
    }

    for (auto [old, result, placement] :
         llvm::zip(op->getResults(), local->getResults(), strategy.results)) {
      Tensor part(builder, result);
      if (isMine)
        part = where(isMine, part, 0);
      // Ranks that hold copies have computed the same term, which must count once.
      if (strategy.split && placement.isPartial())
        part = keepWhere(sym::isEqual(sym::mod(mesh.rank(), strategy.split->copies), 0), part,
                         placement.combiner);
      held[old].emplace_back(placement, part.value());
    }
  }

  /// Padding must not join a sum, be taken for a position, or be seen by the caller.
  void hidePadding(Operation *op, const Strategy &strategy, MutableArrayRef<Tensor> operands) {
    const auto *partial = llvm::find_if(strategy.results, std::mem_fn(&Placement::isPartial));
    const bool combines = partial != strategy.results.end();
    for (auto [index, part, placement] : llvm::enumerate(operands, strategy.operands)) {
      const Value whole = op->getOperand(index);
      const bool isPosition = index >= (isa<ScatterOp>(op) ? 2 : 1) && isa<GatherOp, ScatterOp>(op);
      const bool isTable = index == 0 && isa<GatherOp>(op);
      const Combiner combiner = combines ? partial->combiner : Combiner::Sum;
      const bool isZero = combiner == Combiner::Sum && propagation.isPaddedWithZeros(whole) &&
                          propagation.placementOf(whole) == placement;
      if (placement.isShard() && !isZero && !isTable &&
          (combines || isPosition || isa<func::ReturnOp, WriteOp>(op)) &&
          !(isa<WriteOp>(op) && index == 1))
        part = fillPadding(part, shapeOf(whole), placement.split, mesh,
                           identityOf(combiner, part.dtype()));
    }
  }

  /// Turns positions in a table into positions in this rank's rows of it, and says which of them
  /// are its own. One that is outside the whole table still makes the run fail.
  Tensor lookUpLocally(GatherOp gather, Split split, Tensor &position) {
    auto number = [&](Expr value) { return scalar(builder, value); };
    const Tensor rows = number(shapeOf(gather.getSource())[split.axis]);
    const Tensor period = number(split.period), chunk = number(split.chunk);
    const Tensor run = position / period;
    const Tensor within =
        position - run * period - number(sym::floorDiv(mesh.rank(), split.copies)) * chunk;
    const Tensor isMine = (within >= 0) & (within < chunk);
    position =
        where((position >= 0) & (position < rows), where(isMine, run * chunk + within, 0), -1);
    return isMine;
  }

  func::FuncOp function;
  MeshAxis mesh;
  const Propagation &propagation;
  ImplicitLocOpBuilder builder;
  DenseMap<Value, SmallVector<std::pair<Placement, Value>, 1>> held;
};

LogicalResult shardAlong(ModuleOp module, MeshAxis mesh) {
  Propagation propagation(module, mesh);
  if (failed(propagation.run()))
    return failure();
  for (auto function : module.getOps<func::FuncOp>())
    Partitioner(function, mesh, propagation).run();
  for (GlobalOp global : module.getOps<GlobalOp>()) {
    const Placement placement = propagation.placementOf(global);
    if (const Attribute parts =
            describeParts(global->getAttr(kShardAttribute), global.getType(), placement, mesh))
      setParts(global, localShape(global.getType().getShape(), placement), *Sharded::from(parts));
  }
  return success();
}

/// Later stages keep no attributes of arguments and results, but `inspect` needs these.
void listLocalTensors(ModuleOp module) {
  Builder builder(module.getContext());
  SmallVector<Attribute> list;
  for (auto function : module.getOps<func::FuncOp>()) {
    auto add = [&](StringRef kind, unsigned index, DictionaryAttr attributes) {
      if (!attributes || !attributes.get(kShardAttribute))
        return;
      const Attribute name = attributes.get("ingot.name");
      list.push_back(builder.getDictionaryAttr(
          {{"entry", function.getSymNameAttr()},
           {"kind", builder.getStringAttr(attributes.get("ingot.gradient") ? "gradient" : kind)},
           {"name", name ? name : builder.getStringAttr(kind + "_" + Twine(index))},
           {"parts", attributes.get(kShardAttribute)}}));
    };
    for (unsigned index = 0; index < function.getNumArguments(); ++index)
      add("input", index, function.getArgAttrDict(index));
    for (unsigned index = 0; index < function.getNumResults(); ++index)
      add("output", index, function.getResultAttrDict(index));
  }
  module->setAttr(kLocalTensorsAttribute, builder.getArrayAttr(list));
}

} // namespace
} // namespace sharding

namespace {

struct Shard : impl::ShardBase<Shard> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    const SmallVector<prim::MeshAxis> mesh = prim::meshOf(module);
    if (mesh.empty())
      return;
    for (const prim::MeshAxis axis : llvm::reverse(mesh))
      if (failed(sharding::shardAlong(module, axis)))
        return signalPassFailure();

    sharding::listLocalTensors(module);
    module.walk([](prim::PackOp mark) {
      if (!mark->hasAttr(sharding::kPlacementAttribute))
        return;
      mark.replaceAllUsesWith(mark.getSource());
      mark.erase();
    });
  }
};

} // namespace
} // namespace ingot
