#include "Rules.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/External.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ingot::sharding {
namespace {

/// The name of each axis of a tensor, from a term of the notation in Sharding.td.
std::optional<std::string> nameAxes(StringRef term, int64_t rank) {
  std::string text = llvm::join(llvm::split(term.trim(), "..."), ".");
  if (!llvm::all_of(text, [](char c) { return llvm::isAlpha(c) || StringRef("_*.").contains(c); }))
    return std::nullopt;
  const size_t wildcard = text.find_first_of("*.");
  const int64_t count = rank - std::ssize(text) + 1;
  if (wildcard != std::string::npos && count >= 0) {
    // Unnamed axes take names that no letter has.
    std::string names(count, '_');
    for (int64_t i = 0; i < count && text[wildcard] == '.'; ++i)
      names[i] = static_cast<char>(128 + i);
    text.replace(wildcard, 1, names);
  }
  const bool fits = std::ssize(text) == rank && text.find_first_of("*.") == std::string::npos;
  return fits ? std::optional(text) : std::nullopt;
}

/// The last term on either side also stands for any further tensors.
std::optional<Rule> fromNotation(Operation *op, StringRef notation) {
  const auto [reads, writes] = notation.split("->");
  SmallVector<std::pair<std::string, Sizes>> tensors;
  for (const auto &[terms, values] :
       {std::pair(reads, ValueRange(op->getOperands())), {writes, op->getResults()}}) {
    const auto list = llvm::to_vector(llvm::split(terms, ','));
    for (auto [index, value] : llvm::enumerate(values)) {
      const auto names = nameAxes(list[std::min(index, list.size() - 1)], typeOf(value).getRank());
      if (!names)
        return std::nullopt;
      tensors.emplace_back(*names, shapeOf(value));
    }
  }

  Rule rule{.combiner = Combiner::Sum};
  std::string axes;
  for (const auto &[names, shape] : tensors) {
    for (auto [name, size] : llvm::zip(names, shape)) {
      if (name != '_' && axes.find(name) == std::string::npos) {
        axes += name;
        rule.space.push_back(size);
      } else if (name != '_' && sym::provablyLess(rule.space[axes.find(name)], size)) {
        rule.space[axes.find(name)] = size;
      }
    }
  }
  const Shape variables = axisVariables(rule.space);
  for (const auto &[names, shape] : tensors) {
    Shape map;
    for (auto [name, size] : llvm::zip(names, shape)) {
      const size_t axis = axes.find(name);
      if (name == '_' || size == rule.space[axis]) {
        map.push_back(name == '_' ? 0 : variables[axis]);
        continue;
      }
      const std::optional<Expr> group = size == 0 ? std::nullopt : exactDiv(rule.space[axis], size);
      map.push_back(group ? sym::floorDiv(variables[axis], *group) : 0);
      if (!group)
        rule.whole.push_back(static_cast<int64_t>(axis));
    }
    (rule.operands.size() < op->getNumOperands() ? rule.operands : rule.results).push_back(map);
  }
  return rule;
}

/// The first operand is reached by `map`, and the others and the result point for point.
Rule fromMap(Operation *op, Sizes space, Sizes map) {
  Rule rule{Shape(space)};
  rule.operands.assign(op->getNumOperands(), axisVariables(space));
  rule.results = {axisVariables(space)};
  rule.operands[0] = Shape(map);
  return rule;
}

Rule padRule(PadOp pad) {
  Rule rule = fromMap(pad, shapeOf(pad), pad.getMap());
  rule.mayLeave = true;
  return rule;
}

/// A lookup is also a sum over the rows of the table, of which all but one give zero.
Rule gatherRule(GatherOp gather) {
  Rule rule = fromMap(gather, shapeOf(gather), gather.getMap());
  if (gather.getAxes().size() == 1 && dtypeOf(gather) != DType::Bool) {
    const int64_t axis = gather.getAxes()[0];
    rule.space.push_back(shapeOf(gather.getSource())[axis]);
    rule.operands[0][axis] = axisVariables(rule.space).back();
    rule.combiner = Combiner::Sum;
  }
  return rule;
}

Rule scatterRule(ScatterOp scatter) {
  Rule rule = fromMap(scatter, shapeOf(scatter.getUpdates()), scatter.getMap());
  rule.results = {rule.operands[0]};
  rule.accumulates = true;
  if (scatter.getCombiner() == Combiner::Sum && dtypeOf(scatter) != DType::Bool)
    rule.combiner = Combiner::Sum;
  return rule;
}

/// Inputs of one length, such as the gradients of a packed QKV, may each be divided along it.
Rule concatRule(ConcatOp concat) {
  const uint64_t axis = concat.getAxis();
  const Sizes first = shapeOf(concat.getInputs()[0]);
  Rule rule{Shape(first)};
  Shape map = axisVariables(first);
  if (!llvm::all_equal(concat.getInputs().getTypes()))
    map[axis] = 0;
  rule.operands.assign(concat->getNumOperands(), map);
  rule.space.push_back(static_cast<int64_t>(concat->getNumOperands()));
  rule.whole.push_back(std::ssize(first));
  map[axis] = axisVariables(rule.space).back() * first[axis] + map[axis];
  rule.results = {map};
  return rule;
}

StringRef attentionNotation(AttentionOp attention) {
  if (attention.getCells())
    return "bh__, bh__, bh__, bh__, b* -> b_h_";
  return attention.getCausal() ? "bh__ -> b_h_" : "bhq_, bh__, bh__, bhq_ -> bqh_";
}

/// The features of its result are heads side by side: of the queries, or of keys and then values.
std::optional<Rule> attentionGradientRule(AttentionGradientOp op) {
  const Sizes key = shapeOf(op.getKey());
  if ((op.getOfQuery() && op.getOfKeys()) || key[3] != shapeOf(op.getValue())[3])
    return fromNotation(op, "b* -> b*");
  std::optional<Rule> rule = fromNotation(op, "bh__, bh__, bh__, bh__, bh__, b_h, bh__, b* -> b__");
  rule->space.append({op.getOfKeys() ? 2 : 1, key[3]});
  rule->whole.append({2, 3});
  const Shape at = axisVariables(rule->space);
  const Expr head = op.getOfKeys() ? at[2] * key[1] + rule->operands[1][1] : at[1];
  rule->results[0][2] = head * key[3] + at[3];
  rule->combiner.reset();
  return rule;
}

bool isLinear(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case([](MapOp map) { return llvm::is_contained({Fn::Add, Fn::Sub, Fn::Neg}, map.getFn()); })
      .Case([](ReduceOp reduce) { return reduce.getCombiner() == Combiner::Sum; })
      // Only where that leaves less to send.
      .Case([](CastOp cast) {
        return isHalf(dtypeOf(cast)) && dtypeOf(cast.getSource()) == DType::F32;
      })
      .Case([](ViewOp view) {
        return sym::provablyLessEqual(typeOf(view).getNumElements(),
                                      typeOf(view.getSource()).getNumElements());
      })
      .Default([](Operation *other) { return isa<PackOp, ConcatOp>(other); });
}

} // namespace

FailureOr<std::optional<Rule>> ruleFor(Operation *op) {
  auto axes = [&](StringRef notation) { return fromNotation(op, notation); };
  std::optional<Rule> rule =
      TypeSwitch<Operation *, std::optional<Rule>>(op)
          .Case<MapOp, CastOp, BitcastOp, PackOp>([&](auto) { return axes("... -> ..."); })
          .Case([](ViewOp view) { return fromMap(view, shapeOf(view), view.getMap()); })
          .Case([](PadOp pad) { return padRule(pad); })
          .Case([](GatherOp gather) { return gatherRule(gather); })
          .Case([](ScatterOp scatter) { return scatterRule(scatter); })
          .Case([](ConcatOp concat) { return concatRule(concat); })
          .Case([&](ReduceOp) { return axes("...k -> ..."); })
          .Case<ScanOp, ArgsortOp, SoftmaxOp, NormOp>([&](auto) { return axes("..._ -> ..._"); })
          .Case([&](MatmulOp) { return axes("...mk, ...nk -> ...mn"); })
          .Case([&](GroupedMatmulOp) { return axes("_k, _nk, _ -> _n"); })
          .Case([&](ConvOp conv) {
            return axes(conv.getGroups() == 1 ? "b*c, f*c -> b*f" : "b*, * -> b*");
          })
          .Case([&](AttentionOp attention) { return axes(attentionNotation(attention)); })
          .Case([&](AttentionStatisticsOp) { return axes("bh__, bh__, bh__, bh__, b* -> bh__"); })
          .Case([](AttentionGradientOp gradient) { return attentionGradientRule(gradient); })
          .Case([&](ExternOp call) {
            return call.getSharding() ? axes(*call.getSharding()) : std::nullopt;
          })
          .Default([](Operation *) { return std::nullopt; });

  auto call = dyn_cast<ExternOp>(op);
  if (call && call.getSharding() && (!rule || !call.getSharding()->contains("->"))) {
    op->getParentOfType<ModuleOp>()->setAttr(kBadMeshAttribute, UnitAttr::get(op->getContext()));
    return emitError(op->getLoc()) << "the sharding rule \"" << *call.getSharding() << "\" of "
                                   << call.getLabel() << " does not fit the axes of its tensors";
  }
  if (!rule)
    return rule;
  rule->linear = isLinear(op);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    rule->combiner = reduce.getCombiner();
  if (call && !call.getCallee().starts_with(kCollectivePrefix)) {
    rule->needsEvenParts = true;
    // Every rank would add what a written tensor held before.
    if (llvm::any_of(call.getUpdates(), [](int64_t input) { return input >= 0; }))
      rule->combiner.reset();
  }
  return rule;
}

} // namespace ingot::sharding
