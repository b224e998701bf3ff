// Finds softmax(scale * q . k + mask) . v, by following one weight back to its score.

#include "Attention.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Origin.h"

#include <cmath>

using namespace mlir;

namespace ingot::prim {
namespace {

using sym::Expr;

/// Filling a score with this or less hides its key, for any scores that a model means to have.
constexpr double kHidingScore = -1e4;

/// One thing that is done to the scores between the product and the softmax.
struct Adjustment {
  enum Kind { Scale, Add, FillUnless, FillIf } kind;
  double number;   ///< The factor, or what is filled in
  Element operand; ///< What is added, or the condition
};

/// Works in the axis variables of [batch, heads, queries, keys].
class Recognizer {
public:
  Recognizer(MatmulOp second, Tensor result)
      : second(second), result(result), dtype(dtypeOf(second.getLhs())), loc(second.getLoc()) {
    Sizes weights = shapeOf(second.getLhs()), batch = weights.drop_back(2);
    Expr heads = batch.empty() ? 1 : batch.back();
    shape = {batch.empty() ? 1 : sym::product(batch.drop_back()), heads, weights.end()[-2],
             weights.back()};
    at = axisVariables(shape);
  }

  Tensor run(bool differentiable) {
    // The fused result has been rounded already.
    auto rounds = [&](Operation *user) {
      return isa<CastOp>(user) && dtypeOf(user->getResult(0)) == dtype;
    };
    if (dtype != DType::F32 && !(isHalf(dtype) && llvm::all_of(second->getUsers(), rounds)))
      return {};
    Element weight = skipCopies({second.getLhs(), sym::linearize(at, shape)});
    auto softmax = absorb<SoftmaxOp>(weight.tensor);
    if (!softmax || softmax.getLog() || !runsAlongKeys(weight) ||
        !traceScore({softmax.getSource(), weight.position}))
      return {};
    // No fused kernel takes more, so it would only be written out again.
    if (std::max(shapeOf(query.tensor).back().range().max, result.size(-1).range().max) > 256)
      return {};
    return build(differentiable);
  }

private:
  /// The operation behind `tensor`, if it is an `Op` whose result nothing else needs.
  template <class Op>
  Op absorb(Value tensor) {
    Op op = tensor ? tensor.getDefiningOp<Op>() : nullptr;
    if (!op || !tensor.hasOneUse())
      return nullptr;
    loc = mergeOrigins(op.getLoc(), loc);
    return op;
  }

  /// Looks through views, and casts that round to nothing coarser than the operands' type. Gives no
  /// tensor if it meets another type.
  Element skipCopies(Element element) {
    for (;;) {
      DType type = dtypeOf(element.tensor);
      if (type != dtype && type != DType::F32)
        return {};
      if (auto cast = absorb<CastOp>(element.tensor)) {
        element.tensor = cast.getSource();
      } else if (auto view = absorb<ViewOp>(element.tensor)) {
        sym::Shape indices = mapPosition(view.getMap(), element.position, shapeOf(view));
        element = {view.getSource(), sym::linearize(indices, shapeOf(view.getSource()))};
      } else {
        return element;
      }
    }
  }

  /// Whether a query's keys are exactly one row of the element's tensor, in order.
  bool runsAlongKeys(Element element) const {
    Expr keys = shapeOf(element.tensor).back();
    Expr start = element.position - at[3];
    return keys == shape[3] && !start.mentions(at[3]) && sym::provablyMultiple(start, keys);
  }

  /// Finds the first product, and the adjustments since, in order.
  bool traceScore(Element score, int depth = 16) {
    score = skipCopies(score);
    if (auto product = absorb<MatmulOp>(score.tensor))
      return findOperands(product, score.position);
    auto map = absorb<MapOp>(score.tensor);
    if (!map || depth == 0)
      return false;

    auto input = [&](int i) { return Element{map.getInputs()[i], score.position}; };
    auto through = [&](int i, Adjustment adjustment) {
      Location before = loc;
      if (traceScore(input(i), depth - 1)) {
        adjustments.push_back(adjustment);
        return true;
      }
      loc = before;
      return false;
    };
    auto number = [&](int i) { return asNumber(map.getInputs()[i]).value_or(NAN); };
    auto scaled = [&](int i, double factor) {
      return factor > 0 && std::isfinite(factor) && through(i, {Adjustment::Scale, factor});
    };
    auto filled = [&](int i, Adjustment::Kind kind) {
      return number(3 - i) <= kHidingScore && through(i, {kind, number(3 - i), input(0)});
    };
    switch (map.getFn()) {
    case Fn::Mul:
      return scaled(0, number(1)) || scaled(1, number(0));
    case Fn::Div:
      return scaled(0, 1 / number(1));
    case Fn::Add:
      return through(0, {Adjustment::Add, 0, input(1)}) ||
             through(1, {Adjustment::Add, 0, input(0)});
    case Fn::Select:
      return filled(1, Adjustment::FillUnless) || filled(2, Adjustment::FillIf);
    default:
      return false;
    }
  }

  /// One operand's row must not depend on the key, nor the other's on the query.
  bool findOperands(MatmulOp product, Expr position) {
    sym::Shape indices = sym::delinearize(position, shapeOf(product));
    auto rowOf = [&](Value operand, Expr row) {
      sym::Shape start(Sizes(indices).drop_back(2));
      start.append({row, 0});
      return Element{operand, sym::linearize(start, shapeOf(operand))};
    };
    query = rowOf(product.getLhs(), indices.end()[-2]);
    key = rowOf(product.getRhs(), indices.back());
    if (query.position.mentions(at[3]))
      std::swap(query, key);
    return dtypeOf(query.tensor) == dtype && !query.position.mentions(at[3]) &&
           !key.position.mentions(at[2]);
  }

  /// The rows that start at `start`, for each index of `axis`, as [batch, heads, rows, features].
  Tensor rowsAlong(int axis, Element start) const {
    Tensor source = result.wrap(start.tensor);
    return source.view({shape[0], shape[1], shape[axis], source.size(-1)}, [&](Sizes row) {
      return sym::delinearize(start.position.substitute(at[axis], row[2]) + row[3], source.shape());
    });
  }

  Tensor build(bool differentiable) {
    // A modest fill becomes the lowest float, which is right only if nothing is done after it.
    for (const Adjustment &adjustment : ArrayRef(adjustments).drop_back(!adjustments.empty()))
      if (adjustment.kind >= Adjustment::FillUnless && adjustment.number > kAbsorbingScore)
        return {};

    // Where a query's keys are all hidden by finite numbers, a gradient gets past one that is added
    // but not past one that is filled in, and a single mask cannot tell them apart.
    bool adds = false, fills = false, fillsFinite = false;
    for (const Adjustment &adjustment : adjustments) {
      adds |= adjustment.kind == Adjustment::Add;
      fills |= adjustment.kind >= Adjustment::FillUnless;
      fillsFinite |= adjustment.kind >= Adjustment::FillUnless && std::isfinite(adjustment.number);
    }
    if (differentiable && adds && fillsFinite)
      return {};

    ImplicitLocOpBuilder &builder = result.getBuilder();
    builder.setLoc(loc);
    double scale = 1;
    Tensor mask;
    for (const Adjustment &adjustment : adjustments) {
      if (adjustment.kind == Adjustment::Scale) {
        scale *= adjustment.number;
        if (mask)
          mask = mask.to(DType::F32) * adjustment.number;
        continue;
      }
      Tensor operand = viewOf(builder, shape, adjustment.operand);
      if (adjustment.kind == Adjustment::Add) {
        mask = mask ? mask.to(DType::F32) + operand.to(DType::F32) : operand;
        continue;
      }
      double fill = adjustment.number > kAbsorbingScore ? std::numeric_limits<float>::lowest()
                                                        : adjustment.number;
      mask = where(adjustment.kind == Adjustment::FillIf ? ~operand : operand,
                   mask ? mask.to(DType::F32) : full(builder, shape, DType::F32, 0), fill);
    }

    Expr width = result.size(-1);
    Tensor values =
        result.wrap(second.getRhs()).reshape({shape[0], shape[1], width, shape[3]}).transpose(2, 3);
    auto attention = AttentionOp::create(
        builder, values.type().with({shape[0], shape[2], shape[1], width}),
        rowsAlong(2, query).value(), rowsAlong(3, key).value(), values.value(), mask.value(),
        llvm::APFloat(scale), /*causal=*/false, /*nanIfHidden=*/bool(mask), /*cells=*/nullptr);
    if (fills && !(differentiable && adds))
      attention->setAttr(kFillsAttribute, builder.getUnitAttr());
    return result.wrap(attention).transpose(1, 2).reshape(result.shape()).to(result.dtype());
  }

  MatmulOp second;
  Tensor result;
  DType dtype;
  Location loc; ///< The origins of all that is replaced
  sym::Shape shape, at;
  Element query, key; ///< The first features of the rows that make a score
  SmallVector<Adjustment> adjustments;
};

} // namespace

Tensor recognizeAttention(Tensor result, bool differentiable) {
  auto product = result.value().getDefiningOp<MatmulOp>();
  return product ? Recognizer(product, result).run(differentiable) : Tensor();
}

} // namespace ingot::prim
