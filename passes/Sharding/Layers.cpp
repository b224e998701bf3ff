#include "Layers.h"

#include "ingot/Dialect/Prim/Access.h"

using namespace mlir;

namespace ingot::sharding {
namespace {

/// The global that `value` is a view of, and the map to it.
std::pair<GlobalOp, Shape> findWeight(Value value, SymbolTable &symbols) {
  Shape map = axisVariables(shapeOf(value));
  while (isa_and_nonnull<ViewOp, CastOp, PackOp>(value.getDefiningOp())) {
    if (auto view = value.getDefiningOp<ViewOp>())
      map = applyMap(view.getMap(), map);
    value = value.getDefiningOp()->getOperand(0);
  }
  auto read = value.getDefiningOp<ReadOp>();
  return {read ? symbols.lookup<GlobalOp>(read.getGlobal()) : nullptr, map};
}

/// The axis of a weight that follows `axis` of an operand.
std::optional<int64_t> axisOfWeight(Sizes map, Value operand, int64_t axis) {
  const Expr variable = axisVariables(shapeOf(operand))[axis];
  const Expr *found = llvm::find_if(map, [&](Expr index) { return index.mentions(variable); });
  return found == map.end() ? std::nullopt : std::optional(found - map.begin());
}

std::optional<Layer> asLayer(Operation *op, Value operand, int64_t input, int64_t output,
                             SymbolTable &symbols) {
  const auto [weight, map] = findWeight(operand, symbols);
  if (!weight || (GlobalOp(weight).getState() && !weight->hasAttr("ingot.trainable")))
    return std::nullopt;
  const auto inputAxis = axisOfWeight(map, operand, input);
  const auto outputAxis = axisOfWeight(map, operand, output);
  if (!inputAxis || !outputAxis)
    return std::nullopt;
  return Layer{op, weight, *inputAxis, *outputAxis};
}

/// The layers that take in what `layer` computes.
SetVector<Operation *> findConsumers(Operation *layer, const DenseSet<Operation *> &layers,
                                     bool &isReturned) {
  SetVector<Operation *> reached, consumers;
  reached.insert(layer);
  for (size_t i = 0; i < reached.size() && consumers.size() < 2; ++i) {
    for (Operation *user : reached[i]->getUsers()) {
      isReturned |= isa<func::ReturnOp>(user);
      // A norm of all the features would gather them again.
      const bool mixes = isa<NormOp>(user) &&
                         shapeOf(user->getResult(0)).back() == shapeOf(layer->getResult(0)).back();
      (layers.contains(user) || mixes ? consumers : reached).insert(user);
    }
  }
  return consumers;
}

/// A bias is a weight that is added to each row of a layer's result.
std::optional<std::pair<GlobalOp, int64_t>> findBias(Value result, SymbolTable &symbols) {
  while (result.hasOneUse() && isa<ViewOp, CastOp>(*result.user_begin()))
    result = result.user_begin()->getResult(0);
  auto add = result.hasOneUse() ? dyn_cast<MapOp>(*result.user_begin()) : nullptr;
  if (!add || add.getFn() != Fn::Add)
    return std::nullopt;
  auto [bias, map] = findWeight(add.getInputs()[add.getInputs()[0] == result], symbols);
  if (!bias || bias.getType().getRank() != 1 || bias.getType().getShape()[0] != shapeOf(add).back())
    return std::nullopt;
  return std::pair(bias, 0);
}

} // namespace

SmallVector<Layer, 0> findLayers(func::FuncOp function, SymbolTable &symbols) {
  SmallVector<Layer, 0> layers;
  for (Operation &op : function.front()) {
    std::optional<Layer> layer;
    if (isa<MatmulOp, GroupedMatmulOp>(op)) {
      for (const Value operand : {op.getOperand(1), op.getOperand(0)})
        if (const int64_t rank = typeOf(operand).getRank(); !layer)
          layer = asLayer(&op, operand, rank - 1, rank - 2, symbols);
    } else if (auto conv = dyn_cast<ConvOp>(op)) {
      layer = asLayer(&op, conv.getFilter(), typeOf(conv).getRank() - 1, 0, symbols);
    } else if (auto gather = dyn_cast<GatherOp>(op);
               gather && gather.getAxes().size() == 1 && gather.getMap().size() == 2) {
      layer =
          asLayer(&op, gather.getSource(), gather.getAxes()[0], 1 - gather.getAxes()[0], symbols);
    }
    if (layer)
      layers.push_back(*layer);
  }
  return layers;
}

SmallVector<std::pair<GlobalOp, int64_t>> planTensorParallel(ArrayRef<Layer> layers,
                                                             SymbolTable &symbols) {
  DenseSet<Operation *> products, summing;
  DenseMap<GlobalOp, int> uses;
  for (const Layer &layer : layers) {
    ++uses[layer.weight];
    if (isa<MatmulOp, GroupedMatmulOp>(layer.op))
      products.insert(layer.op);
  }

  SmallVector<std::pair<GlobalOp, int64_t>> cuts;
  for (Layer layer : layers) {
    if (!products.contains(layer.op))
      continue;
    if (summing.contains(layer.op)) {
      cuts.emplace_back(layer.weight, layer.inputAxis);
      continue;
    }
    bool isReturned = false;
    const SetVector<Operation *> consumers = findConsumers(layer.op, products, isReturned);
    const bool isPaired = consumers.size() == 1 && products.contains(consumers.front());
    // Gathering the logits costs less than computing them all on every rank.
    const Sizes shape = layer.weight.getType().getShape();
    const bool isVocabulary = consumers.empty() && isReturned && uses[layer.weight] == 1 &&
                              shape[layer.outputAxis].offset() >= 8192;
    if (!isPaired && !isVocabulary)
      continue;
    summing.insert_range(consumers);
    cuts.emplace_back(layer.weight, layer.outputAxis);
    if (const auto bias = findBias(layer.op->getResult(0), symbols))
      cuts.push_back(*bias);
  }
  return cuts;
}

} // namespace ingot::sharding
