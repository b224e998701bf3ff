#include "Sweep.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Simplify.h"
#include "ingot/Support/Origin.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_REFINEATTENTION
#include "ingot/Passes/Simplify.h.inc"

namespace {

/// A bool mask as a conjunction, in the axis variables [batch, head, query, key].
class MaskFactors {
public:
  explicit MaskFactors(Value mask) : loc(mask.getLoc()), at(axisVariables(shapeOf(mask))) {}

  void add(Element element) {
    auto [tensor, position] = lookThroughViews(element);
    auto map = tensor.getDefiningOp<MapOp>();
    if (map && map.getFn() == Fn::And) {
      loc = mergeOrigins(loc, map.getLoc());
      for (Value input : map.getInputs())
        add({input, position});
    } else if (map && isCausal(map, position)) {
      for (Value part : {tensor, map.getInputs()[0], map.getInputs()[1]})
        loc = mergeOrigins(loc, part.getLoc());
      causal = true;
    } else if (asNumber(tensor) != 1) {
      others.push_back({tensor, position});
    }
  }

  bool causal = false;
  SmallVector<Element> others;
  Location loc; ///< The origins of what was looked through

private:
  bool isCausal(MapOp map, sym::Expr position) const {
    std::optional<sym::Expr> a = asExpr(map.getInputs().front()),
                             b = asExpr(map.getInputs().back());
    if (!a || !b || (map.getFn() != Fn::Le && map.getFn() != Fn::Lt))
      return false;
    sym::Expr slack = *b - *a - (map.getFn() == Fn::Lt ? 1 : 0);
    return mapPosition(slack, position, shapeOf(map))[0] == at[2] - at[3];
  }

  sym::Shape at;
};

/// The condition of a float mask that is `where(condition, 0, hidden)`.
std::optional<std::pair<Element, double>> asSelection(Value mask) {
  auto [tensor, position] = lookThroughViews(genericElement(mask));
  auto select = tensor.getDefiningOp<MapOp>();
  if (!select || select.getFn() != Fn::Select || asNumber(select.getInputs()[1]) != 0)
    return std::nullopt;
  if (std::optional<double> hidden = asNumber(select.getInputs()[2]))
    return std::pair(Element{select.getInputs()[0], position}, *hidden);
  return std::nullopt;
}

/// Replaces `mask` with what is left of it, which may be nothing, if it has a causal factor.
bool extractCausal(Tensor &mask) {
  MaskFactors factors(mask.value());
  if (mask.dtype() == DType::Bool) {
    factors.add(genericElement(mask.value()));
  } else if (auto selection = asSelection(mask.value())) {
    factors.add(selection->first);
    // The lowest finite value hides a key only in a row that sees some other key.
    double hidden = selection->second;
    if (hidden != -INFINITY && !(hidden < -1e30 && factors.others.empty()))
      return false;
  }
  if (!factors.causal)
    return false;
  ImplicitLocOpBuilder &builder = mask.getBuilder();
  builder.setLoc(mergeOrigins(builder.getLoc(), factors.loc));
  Tensor rest;
  for (const Element &factor : factors.others) {
    Tensor part = mask.wrap(factor.tensor).view(mask.shape(), [&](Sizes) {
      return sym::delinearize(factor.position, shapeOf(factor.tensor));
    });
    rest = rest ? rest & part : part;
  }
  mask = rest;
  return true;
}

/// Whether each run of `count` heads of a [batch, head, ...] tensor is one head repeated.
bool repeatsHeads(Tensor tensor, int64_t count) {
  sym::Expr head = axisVariables(tensor.shape())[1], copy = sym::Expr::variable("copy", count);
  sym::Expr group = sym::Expr::variable("group", sym::floorDiv(tensor.size(1), count));
  sym::Expr position = lookThroughViews(genericElement(tensor.value())).position;
  return !position.substitute(head, group * count + copy).mentions(copy);
}

Tensor refine(Tensor result) {
  auto op = result.value().getDefiningOp<AttentionOp>();
  if (!op)
    return {};
  Tensor key = result.wrap(op.getKey()), value = result.wrap(op.getValue());
  Tensor mask = result.wrap(op.getMask());
  bool dropped = mask && mask.dtype() == DType::Bool && asNumber(mask.value()) == 1;
  if (dropped)
    mask = {};
  bool causal = mask && extractCausal(mask);

  int64_t heads = key.size(1).constant().value_or(1), copies = heads;
  while (copies > 1 &&
         !(heads % copies == 0 && repeatsHeads(key, copies) && repeatsHeads(value, copies)))
    --copies;
  if (copies > 1) {
    key = key.slice(1, 0, heads / copies, copies);
    value = value.slice(1, 0, heads / copies, copies);
  } else if (!causal && !dropped) {
    return {};
  }
  return result.wrap(AttentionOp::create(result.getBuilder(), result.type(), op.getQuery(),
                                         key.value(), value.value(), mask.value(), op.getScale(),
                                         causal || op.getCausal()));
}

struct RefineAttention : impl::RefineAttentionBase<RefineAttention> {
  void runOnOperation() override { sweep(getOperation(), refine); }
};

} // namespace
} // namespace ingot
