// What can be known about an attention's mask ahead of its kernel.

#include "Attention.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;

namespace ingot::prim {
namespace {

using sym::Expr;

/// A mask's value below which a key has no weight, if its query also sees an ordinary one.
constexpr double kHuge = kAbsorbingScore, kOrdinary = -1e20;

/// A tensor that is one of two numbers, as `condition` holds or not.
struct Choice {
  Element condition;
  double ifTrue, ifFalse;
};

/// Sees through a selection between numbers, and through the arithmetic that stands in for one,
/// as in `(1 - keep.float()) * lowest`.
std::optional<Choice> asChoice(Element element, int depth = 16) {
  auto [tensor, position] = lookThroughViews(element);
  DType dtype = dtypeOf(tensor);
  if (dtype == DType::Bool)
    return Choice{{tensor, position}, 1, 0};
  if (depth == 0)
    return std::nullopt;
  std::optional<Choice> choice;
  if (auto cast = tensor.getDefiningOp<CastOp>()) {
    choice = asChoice({cast.getSource(), position}, depth - 1);
  } else if (auto map = tensor.getDefiningOp<MapOp>(); map && map.getInputs().size() >= 2) {
    std::optional<double> a = asNumber(map.getInputs().drop_back().back());
    std::optional<double> b = asNumber(map.getInputs().back());
    Fn fn = map.getFn();
    if (fn == Fn::Select && a && b) {
      choice = Choice{{map.getInputs()[0], position}, *a, *b};
    } else if ((fn == Fn::Mul || fn == Fn::Add || fn == Fn::Sub) && (a || b)) {
      choice = asChoice({map.getInputs()[a ? 1 : 0], position}, depth - 1);
      auto evaluate = [&](double x) {
        double left = a.value_or(x), right = a ? x : *b;
        return fn == Fn::Mul ? left * right : fn == Fn::Add ? left + right : left - right;
      };
      if (choice)
        choice = Choice{choice->condition, evaluate(choice->ifTrue), evaluate(choice->ifFalse)};
    }
  }
  // Only numbers that keep their meaning when they are rounded to the type, or overflow it.
  auto survives = [&](double x) {
    return x == 0 || x == 1 || (isFloat(dtype) && x == -INFINITY) ||
           ((dtype == DType::F32 || dtype == DType::BF16) && x < kHuge &&
            x >= (dtype == DType::F32 ? std::numeric_limits<float>::lowest() : -0x1.FEp127));
  };
  return choice && survives(choice->ifTrue) && survives(choice->ifFalse) ? choice : std::nullopt;
}

Tensor over(Tensor mask, Element element) {
  return viewOf(mask.getBuilder(), mask.shape(), element);
}

/// A bool element, or its negation.
struct Literal {
  Element element;
  bool holds;

  Tensor over(Tensor mask) const {
    Tensor values = prim::over(mask, element);
    return holds ? values : ~values;
  }
};

/// A mask that only hides keys, and adds nothing to the scores of the others.
struct Visibility {
  Literal seen;
  /// Keys are hidden by a huge finite value, so a query that sees none weighs all alike.
  bool finite;
};

std::optional<Visibility> asVisibility(Tensor mask) {
  if (mask.dtype() == DType::Bool)
    return Visibility{{genericElement(mask.value()), true}, false};
  std::optional<Choice> choice = asChoice(genericElement(mask.value()));
  if (!choice)
    return std::nullopt;
  auto [hidden, seen] = std::minmax(choice->ifTrue, choice->ifFalse);
  if (seen != 0 || hidden >= kHuge)
    return std::nullopt;
  return Visibility{{choice->condition, choice->ifTrue == 0}, hidden != -INFINITY};
}

/// A bool mask as a conjunction, in the axis variables [batch, head, query, key].
class MaskFactors {
public:
  explicit MaskFactors(Value mask) : at(axisVariables(shapeOf(mask))) {}

  void add(Literal literal) {
    Element element = lookThroughViews(literal.element);
    auto map = element.tensor.getDefiningOp<MapOp>();
    if (map && splitsLeft-- > 0 && split(map, element.position, literal.holds))
      return;
    if (asNumber(element.tensor) != double(literal.holds))
      others.push_back({element, literal.holds});
  }

  bool causal = false;
  SmallVector<Literal> others;

private:
  /// Adds the factors of `map` or its negation, if it has simpler ones.
  bool split(MapOp map, Expr position, bool holds) {
    ValueRange inputs = map.getInputs();
    auto addInput = [&](int i, bool inputHolds) { add({{inputs[i], position}, inputHolds}); };
    switch (Fn fn = map.getFn()) {
    case Fn::Not:
      addInput(0, !holds);
      return true;
    case Fn::And:
    case Fn::Or:
      if (holds != (fn == Fn::And))
        return false;
      addInput(0, holds);
      addInput(1, holds);
      return true;
    case Fn::Select:
      // `tril` and `triu` select between their operand and false.
      if (asNumber(inputs[2]) != 0 || (!holds && asNumber(inputs[1]) != 1))
        return false;
      addInput(0, holds);
      if (holds)
        addInput(1, true);
      return true;
    case Fn::Eq:
    case Fn::Ne: {
      std::optional<Choice> choice = asChoice({inputs[0], position});
      if (!choice || asNumber(inputs[1]) != 0 || (choice->ifTrue == 0) == (choice->ifFalse == 0))
        return false;
      add({choice->condition, (choice->ifTrue == 0) == (holds == (fn == Fn::Eq))});
      return true;
    }
    case Fn::Le:
    case Fn::Lt:
      if (!isCausal(map, position, holds))
        return false;
      causal = true;
      return true;
    default:
      return false;
    }
  }

  bool isCausal(MapOp comparison, Expr position, bool holds) const {
    std::optional<Expr> a = asExpr(comparison.getInputs()[0]);
    std::optional<Expr> b = asExpr(comparison.getInputs()[1]);
    if (!a || !b)
      return false;
    // The literal is true where the slack is not negative.
    Expr slack = *b - *a - (comparison.getFn() == Fn::Lt ? 1 : 0);
    return mapPosition(holds ? slack : -1 - slack, position, shapeOf(comparison))[0] ==
           at[2] - at[3];
  }

  sym::Shape at;
  /// A mask that each layer builds on would otherwise be taken apart again for each.
  int splitsLeft = 64;
};

bool variesAlong(Tensor mask, int axis) {
  return variesWith(genericElement(mask.value()), axisVariables(mask.shape())[axis]);
}

/// If `seen` has a causal factor, gives the product of its other factors, which may be nothing.
std::optional<Tensor> withoutCausal(Tensor mask, Visibility visibility) {
  MaskFactors factors(mask.value());
  factors.add(visibility.seen);
  // A finite value hides a key only in a row that sees some other key.
  if (!factors.causal || (visibility.finite && !factors.others.empty()))
    return std::nullopt;
  Tensor rest;
  for (const Literal &factor : factors.others)
    rest = rest ? rest & factor.over(mask) : factor.over(mask);
  return rest;
}

/// Looks for a causal factor that hides keys with minus infinity, under what else is added to a
/// float mask or filled in. Gives the mask without it.
Tensor withoutCausalTerm(Tensor mask, Element element, int depth = 6) {
  auto [tensor, position] = lookThroughViews(element);
  if (depth == 0 || !isFloat(dtypeOf(tensor)))
    return {};
  if (auto cast = tensor.getDefiningOp<CastOp>()) {
    Tensor source = withoutCausalTerm(mask, {cast.getSource(), position}, depth - 1);
    return source ? source.to(dtypeOf(tensor)) : source;
  }
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map || (map.getFn() != Fn::Add && map.getFn() != Fn::Select))
    return {};
  auto input = [&](int i) { return Element{map.getInputs()[i], position}; };
  for (int side : {0, 1}) {
    if (map.getFn() == Fn::Add) {
      if (Tensor term = withoutCausalTerm(mask, input(side), depth - 1))
        return asNumber(term.value()) == 0 ? over(mask, input(1 - side))
                                           : term + over(mask, input(1 - side));
      continue;
    }
    if (asNumber(map.getInputs()[2 - side]) != -INFINITY)
      continue;
    Literal seen{input(0), side == 0};
    Element kept = input(1 + side);
    auto keptOver = [&] {
      return asNumber(kept.tensor) == 0 ? full(mask.getBuilder(), mask.shape(), dtypeOf(tensor), 0)
                                        : over(mask, kept);
    };
    if (std::optional<Tensor> rest = withoutCausal(mask, {seen, /*finite=*/false}))
      return *rest ? where(*rest, keptOver(), -INFINITY) : keptOver();
    if (Tensor inner = withoutCausalTerm(mask, kept, depth - 1))
      return where(seen.over(mask), inner, -INFINITY);
  }
  return {};
}

} // namespace

Tensor isCausal(Tensor scores) {
  auto index = [&](int axis) {
    return iota(scores.getBuilder(), scores.shape(), [&](Sizes at) { return at.end()[axis]; });
  };
  return index(-1) <= index(-2);
}

bool extractCausal(Tensor &mask) {
  if (std::optional<Visibility> visibility = asVisibility(mask)) {
    std::optional<Tensor> rest = withoutCausal(mask, *visibility);
    mask = rest.value_or(mask);
    return rest.has_value();
  }
  Tensor rest = withoutCausalTerm(mask, genericElement(mask.value()));
  if (rest)
    mask = rest;
  return bool(rest);
}

bool isWorthSummarizing(Tensor mask) {
  constexpr int64_t kFewestQueries = 512;
  return std::min(mask.size(2).range().max, mask.size(3).range().max) >= kFewestQueries &&
         variesAlong(mask, 2);
}

Tensor summarizeMask(Tensor mask, bool causal) {
  constexpr int64_t kCell = 64;
  if (variesAlong(mask, 1))
    return {};
  Tensor bias = mask.select(1, 0);
  if (!variesAlong(mask, 0))
    bias = bias.slice(0, 0, sym::min(bias.size(0), 1));
  std::optional<Visibility> visibility = asVisibility(mask);
  bool onlyHides = visibility && !visibility->finite;
  if (!variesAlong(mask, 2) && (onlyHides || !causal))
    bias = bias.slice(1, 0, sym::min(bias.size(1), 1));

  Tensor seen = bias.dtype() == DType::Bool ? bias : eq(bias, 0), weighed = seen;
  if (!onlyHides) {
    bias = bias.to(computeType(bias.dtype()));
    Tensor most = reduce(Combiner::Max, causal ? where(isCausal(bias), bias, -INFINITY) : bias, {2},
                         /*keepAxes=*/true);
    weighed = ~(eq(bias, -INFINITY) | ((bias <= kHuge) & (most > kOrdinary)));
  }

  Expr queries = seen.size(1), keys = seen.size(2);
  sym::Shape cells{seen.size(0), sym::ceilDiv(queries, kCell), sym::ceilDiv(keys, kCell)};
  auto overCells = [&](Combiner combiner, Tensor scores) {
    // A cell that reaches past the end repeats the last query or key.
    auto source = [&](Sizes i) {
      return sym::Shape{i[0], sym::min(kCell * i[1] + i[3], queries - 1),
                        sym::min(kCell * i[2] + i[4], keys - 1)};
    };
    Tensor split = scores.view({cells[0], cells[1], cells[2], kCell, kCell}, source);
    return reduce(combiner, split.to(DType::I32), {3, 4});
  };
  Tensor coverage = overCells(Combiner::Max, weighed) + overCells(Combiner::Min, seen);
  return coverage.to(DType::U8).expand({mask.size(0), sym::ceilDiv(mask.size(2), kCell), cells[2]});
}

} // namespace ingot::prim
