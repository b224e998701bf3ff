// A sweep goes through the program in order, and gives each operation the strategy whose operands
// are cheapest to come by. It also notes where a weight had better be cut elsewhere, and is
// repeated until no weight moves.

#include "Propagation.h"

#include "Redistribute.h"

using namespace mlir;

namespace ingot::sharding {

LogicalResult Propagation::run() {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (Operation &op : function.front()) {
      const FailureOr<std::optional<Rule>> rule = ruleFor(&op);
      if (failed(rule))
        return failure();
      if (*rule)
        rules[&op] = **rule;
    }
  }
  for (GlobalOp global : module.getOps<GlobalOp>()) {
    const Request request =
        Request::find(global->getAttr(kPlacementAttribute), mesh).value_or(Request());
    globals[global] = {request.on(global.getType().getShape(), mesh),
                       request.flexible ? global : nullptr, global};
  }

  // Any cut gives right results, so giving up early would cost only traffic.
  constexpr int kMostSweeps = 8;
  sweep();
  for (int count = 1; count < kMostSweeps && !recuts.empty(); ++count) {
    for (const auto &[global, placement] : recuts)
      globals[global].placement = placement;
    sweep();
  }
  if (inferState())
    sweep();
  return success();
}

/// State that the plan leaves open, such as a KV cache, lies as the values written to it do.
bool Propagation::inferState() {
  bool changed = false;
  module.walk([&](WriteOp write) {
    GlobalOp global = facts[write.getTarget()].viewed;
    const Placement written = placementOf(write.getValue());
    if (!global || !written.isShard() || !written.split.chunk.isConstant() ||
        placementOf(global).isShard() || !isOneTensor(global) ||
        Request::find(global->getAttr(kPlacementAttribute), mesh))
      return;
    globals[global].placement = written;
    changed = true;
  });
  return changed;
}

Placement Propagation::boundaryOf(BlockArgument argument) const {
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function.getArgAttr(argument.getArgNumber(), kLocalAttribute) ? placementOf(argument)
                                                                       : Placement();
}

Placement Propagation::boundaryOf(func::FuncOp function, unsigned result) const {
  if (auto of = function.getResultAttrOfType<FlatSymbolRefAttr>(result, "ingot.gradient")) {
    // A gradient has its parameter's axes, which may be stored in another order.
    auto global = symbols.lookup<GlobalOp>(of.getValue());
    Placement placement = placementOf(global);
    if (!placement.isShard())
      return {};
    const auto [whole, tensors] = wholeOf(global);
    const auto axes = *findStoredAxes(whole.getShape(), cast<DictionaryAttr>(tensors[0]));
    placement.split.axis = llvm::find(axes, placement.split.axis) - axes.begin();
    return placement;
  }
  const auto request = Request::find(function.getResultAttr(result, kPlacementAttribute), mesh);
  if (!request || !function.getResultAttr(result, kLocalAttribute))
    return {};
  return request->on(shapeOf(function.front().getTerminator()->getOperand(result)), mesh);
}

bool Propagation::isPaddedWithZeros(Value value) const {
  GlobalOp global = facts.find(value)->second.viewed;
  return global && !global.getState() && placementOf(global).isShard();
}

void Propagation::sweep() {
  facts.clear();
  recuts.clear();
  for (auto function : module.getOps<func::FuncOp>()) {
    for (const BlockArgument argument : function.getArguments()) {
      const unsigned index = argument.getArgNumber();
      const auto request = Request::find(function.getArgAttr(index, kPlacementAttribute), mesh);
      Facts &known = facts[argument];
      known.placement = request.value_or(Request()).on(shapeOf(argument), mesh);
      if (!function.getArgAttr(index, kLocalAttribute))
        known.alsoHeld.emplace_back();
    }
    for (Operation &op : function.front())
      visit(&op);
  }
}

void Propagation::visit(Operation *op) {
  Strategy strategy;
  strategy.operands.resize(op->getNumOperands());
  strategy.results.resize(op->getNumResults());
  if (auto read = dyn_cast<ReadOp>(op)) {
    facts[read] = globals[symbols.lookup<GlobalOp>(read.getGlobal())];
    strategy.results[0] = placementOf(read.getResult());
    strategies[op] = strategy;
    return;
  }

  if (auto write = dyn_cast<WriteOp>(op)) {
    const auto argument = dyn_cast<BlockArgument>(write.getTarget());
    strategy.operands.assign(2, argument ? boundaryOf(argument) : placementOf(write.getTarget()));
  } else if (isa<func::ReturnOp>(op)) {
    for (auto [index, placement] : llvm::enumerate(strategy.operands))
      placement = boundaryOf(op->getParentOfType<func::FuncOp>(), index);
  } else if (const auto request = Request::find(op->getAttr(kPlacementAttribute), mesh)) {
    const Placement given = placementOf(op->getOperand(0));
    const bool suits =
        given.isShard() && request->kind == given.kind && request->axis == given.split.axis;
    strategy.operands[0] = suits ? given : request->on(shapeOf(op->getResult(0)), mesh);
    strategy.results[0] = strategy.operands[0];
  } else if (const auto rule = rules.find(op); rule != rules.end()) {
    reconsiderSeeds(op, rule->second);
    strategy = choose(op, rule->second);
  }
  adopt(op, std::move(strategy));
}

void Propagation::adopt(Operation *op, Strategy strategy) {
  Facts inherited;
  for (auto [operand, wanted] : llvm::zip(op->getOperands(), strategy.operands)) {
    Facts &known = facts[operand];
    if (wanted != known.placement) {
      known.alsoHeld.push_back(wanted);
    } else if (wanted.isShard() && !inherited.seed) {
      inherited.seed = known.seed;
      inherited.viewed = isa<ViewOp, CastOp, PackOp>(op) ? known.viewed : nullptr;
    }
  }
  for (auto [result, placement] : llvm::zip(op->getResults(), strategy.results))
    facts[result] = {placement, placement.isShard() ? inherited.seed : nullptr, inherited.viewed};
  strategies[op] = std::move(strategy);
}

SmallVector<Split, 2> Propagation::liftOperand(const Rule &rule, OpOperand &operand) const {
  const Placement placement = placementOf(operand.get());
  return placement.isShard() ? rule.accessOf(operand, mesh).lift(placement.split)
                             : SmallVector<Split, 2>();
}

Strategy Propagation::choose(Operation *op, const Rule &rule) {
  SmallVector<Split> splits;
  for (OpOperand &operand : op->getOpOperands())
    llvm::append_range(splits, liftOperand(rule, operand));
  // A placement that the plan asks of the result is better reached at once.
  const Value result = op->getResult(0);
  for (Operation *user : result.getUsers())
    if (const auto request = Request::find(user->getAttr(kPlacementAttribute), mesh))
      if (const Placement wanted = request->on(shapeOf(result), mesh); wanted.isShard())
        llvm::append_range(
            splits, Access{rule.space, rule.results[0], shapeOf(result), mesh}.lift(wanted.split));

  // Among equal costs the first wins, which is the one that leaves each rank the least to compute.
  llvm::stable_sort(splits, [](Split a, Split b) { return a.copies < b.copies; });
  SmallVector<Strategy, 3> candidates;
  for (const Split split : splits)
    if (std::optional<Strategy> strategy = divide(op, rule, split))
      candidates.push_back(std::move(*strategy));
  auto everywhere = [&](Placement placement) {
    Strategy &strategy = candidates.emplace_back();
    strategy.operands.assign(op->getNumOperands(), placement);
    strategy.results.assign(op->getNumResults(), placement);
  };
  // With a second user, the sum would be taken twice.
  if (rule.linear && llvm::all_of(op->getOperands(), [&](Value operand) {
        return placementOf(operand) == Placement(Combiner::Sum) && operand.hasOneUse();
      }))
    everywhere(Combiner::Sum);
  everywhere({});
  return *llvm::min_element(candidates, [&](const Strategy &a, const Strategy &b) {
    return costOf(op, a) < costOf(op, b);
  });
}

std::optional<Strategy> Propagation::divide(Operation *op, const Rule &rule, Split split) const {
  if (llvm::is_contained(rule.whole, split.axis) || (rule.needsEvenParts && !isEven(split, mesh)))
    return std::nullopt;
  Strategy strategy{split};
  for (OpOperand &operand : op->getOpOperands()) {
    const std::optional<Placement> placement = rule.accessOf(operand, mesh).project(split);
    if (!placement)
      return std::nullopt;
    strategy.operands.push_back(*placement);
  }
  for (auto [result, map] : llvm::zip(op->getResults(), rule.results)) {
    const std::optional<Placement> placement =
        Access{rule.space, map, shapeOf(result), mesh}.project(split);
    if (!placement ||
        (placement->isShard() ? placement->split.copies != split.copies
                              : !rule.combiner || (rule.accumulates && split.copies > 1)))
      return std::nullopt;
    strategy.results.push_back(placement->isShard() ? *placement : *rule.combiner);
  }
  if (rule.accumulates)
    strategy.operands[0] = strategy.results[0];
  return strategy;
}

int64_t Propagation::costOf(Operation *op, const Strategy &strategy) const {
  // A style says that its weight stays where it is, however small it may be.
  constexpr int64_t kMovedWeight = int64_t{1} << 52;
  int64_t total = 0;
  for (auto [operand, wanted] : llvm::zip(op->getOperands(), strategy.operands)) {
    const Facts &known = facts.find(operand)->second;
    int64_t least = bytesToSend(typeOf(operand), known.placement, wanted, mesh);
    if (least > 0 && known.seed && known.viewed)
      total += kMovedWeight;
    for (const Placement &held : known.alsoHeld)
      least = std::min(least, bytesToSend(typeOf(operand), held, wanted, mesh));
    total += least;
  }
  return total;
}

//===- Where to cut the weights that a style placed -------------------------------------------===//

void Propagation::reconsiderSeeds(Operation *op, const Rule &rule) {
  for (OpOperand &operand : op->getOpOperands()) {
    const Facts &known = facts[operand.get()];
    if (!known.seed || !known.placement.isShard())
      continue;
    const SmallVector<Split, 2> mine = liftOperand(rule, operand);
    if (mine.empty()) {
      // A lone head of keys is not worth cutting only to be gathered again.
      if (isa<AttentionOp>(op))
        recut(operand.get(), {});
      else if (isa<ViewOp>(op))
        if (const auto cut = findCut(rule.accessOf(operand, mesh), known.placement.split))
          recut(operand.get(), *cut);
      continue;
    }

    // Operands that meet along an axis all take the coarsest cut.
    for (OpOperand &other : op->getOpOperands()) {
      for (const Split theirs : liftOperand(rule, other)) {
        const bool coarser = theirs.period != mine[0].period
                                 ? sym::provablyLess(theirs.period, mine[0].period)
                                 : sym::provablyLess(mine[0].chunk, theirs.chunk) &&
                                       (theirs.copies == mine[0].copies || known.viewed);
        if (theirs.axis == mine[0].axis && coarser)
          if (const auto wanted = rule.accessOf(operand, mesh).project(theirs))
            recut(operand.get(), *wanted);
      }
    }
  }
}

/// A split that a view can keep: between the largest blocks that it makes an axis of, such as
/// heads, and within each of the slices that it takes, such as the halves of a packed gate.
std::optional<Split> Propagation::findCut(const Access &access, Split given) const {
  std::optional<Split> best;
  int64_t largest = 0;
  for (auto [size, variable] : llvm::zip(access.space, axisVariables(access.space))) {
    for (const auto [rise, run] : slopesOf(access.map[given.axis], variable)) {
      const int64_t granule = rise.constant().value_or(0);
      const int64_t period = sym::min(sym::floorDiv(size * rise, run), given.period).offset();
      if (granule <= largest || !(size * run * given.period).isConstant() || period <= granule ||
          period % granule != 0 || given.period.offset() % period != 0)
        continue;
      const Split cut = splitInGranules(given.axis, period, granule, mesh.size);
      if (!access.lift(cut).empty()) {
        best = cut;
        largest = granule;
      }
    }
  }
  return best;
}

/// Cuts the weight behind `value` so that `value` comes out as `wanted`.
void Propagation::recut(Value value, Placement wanted) {
  const Facts &known = facts[value];
  GlobalOp seed = known.seed;
  if (!wanted.isShard()) {
    recuts.insert({seed, Placement()});
    return;
  }
  const Split here = known.placement.split;
  Split split = placementOf(seed).split;
  const std::optional<Expr> period = exactDiv(split.period * wanted.split.period, here.period);
  const std::optional<Expr> chunk = exactDiv(split.chunk * wanted.split.chunk, here.chunk);
  if (!period || !chunk || !(*period * *chunk).isConstant() || !exactDiv(split.period, *period))
    return;
  split = {split.axis, *period, *chunk, wanted.split.copies};
  if (Placement(split) != placementOf(seed) &&
      sym::provablyLessEqual(*period, *chunk * (mesh.size / split.copies)))
    recuts.insert({seed, split});
}

} // namespace ingot::sharding
