// Attention and its gradient: written out, or as the operations of the fused kernels.

#include "ingot/Passes/Attention.h"

#include "EagerForms.h"
#include "Expansions.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Mesh.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Target/CUDA/Emit.h"

#include <numbers>

using namespace mlir;

namespace ingot::prim {
namespace {

using sym::Expr;

/// The softmax of an attention, on tensors that are [batch, key head, head of its group, ...].
class WrittenOut {
public:
  template <class Op>
  WrittenOut(Op op, Tensor like)
      : query(like.wrap(op.getQuery())), key(like.wrap(op.getKey())),
        value(like.wrap(op.getValue())), scale(op.getScale().convertToDouble()),
        nanIfHidden(op.getNanIfHidden()), eager(followsEager(op)) {
    Tensor scores = product(grouped(query), key.unsqueeze(2)) * scale;
    auto fill = [&](Tensor unless, Operand number) {
      scores = where(unless, scores, number);
      unfilled = unfilled ? unfilled & unless : unless;
    };
    if (Tensor mask = like.wrap(op.getMask()); mask && mask.dtype() == DType::Bool) {
      fill(grouped(mask), -INFINITY);
    } else if (mask) {
      Tensor bias = grouped(mask).to(scores.dtype());
      scores = scores + bias;
      if (op->hasAttr(kFillsAttribute))
        fill(~(bias <= kAbsorbingScore), bias);
    }
    if (op.getCausal())
      fill(isCausal(scores), -INFINITY);
    top = rowMax(scores);
    Tensor shifted = scores - where(eq(top, -INFINITY), 0, top);
    powers = exp(shifted);
    total = rowSum(powers);
    if (eager)
      std::tie(powers, total) = weighAsEager(shifted, value.dtype());
  }

  Tensor result() const {
    Tensor weights = eager ? powers : powers * share();
    Tensor out = product(weights.to(value.dtype()), value.transpose(2, 3).unsqueeze(2));
    return ungrouped((eager ? out * share() : out).to(value.dtype())).transpose(1, 2);
  }

  Tensor statistics() const {
    Tensor most = top * std::numbers::log2e, rest = apply(Fn::Log2, {total});
    most = maximum(most, std::numeric_limits<float>::lowest());
    Tensor sum = where(eq(total, 0), nanIfHidden ? NAN : INFINITY, most + rest);
    return ungrouped(concat({sum, where(eq(total, 0), 0, most - sum + rest)}, -1));
  }

  AttentionGradients gradients(Tensor gradient, Value mask) const {
    DType dtype = query.dtype();
    Tensor upstream = grouped(gradient.transpose(1, 2)), weights = powers * share();
    Tensor ofWeights = matmul(upstream, value.unsqueeze(2));
    Tensor ofScores = weights * (ofWeights - rowSum(weights * ofWeights));
    if (unfilled)
      ofScores = where(unfilled, ofScores, 0);
    // One product sums over the queries of all the heads that share a key head.
    auto byKey = [&](Tensor x) {
      return x.reshape({x.size(0), x.size(1), x.size(2) * x.size(3), x.size(4)}).transpose(2, 3);
    };
    Tensor ofQuery = matmul(ofScores.to(dtype), key.transpose(2, 3).unsqueeze(2)) * scale;
    Tensor ofKey = matmul(byKey(ofScores.to(dtype)), byKey(grouped(query))) * scale;
    Tensor ofValue = matmul(byKey(weights.to(dtype)), byKey(upstream));
    return {ungrouped(ofQuery.to(dtype)), ofKey.to(dtype), ofValue.to(dtype),
            mask ? ungrouped(ofScores.to(dtypeOf(mask))) : Tensor()};
  }

private:
  Tensor grouped(Tensor x) const {
    sym::Shape groups{key.size(0), key.size(1), sym::floorDiv(query.size(1), key.size(1))};
    return x.reshape(join(groups, x.shape().take_back(2)));
  }

  Tensor ungrouped(Tensor x) const {
    return x.reshape(join(query.shape().take_front(2), x.shape().take_back(2)));
  }

  /// Eager's attention multiplies 16-bit floats in the order that it has for f32.
  static Tensor product(Tensor a, Tensor b) {
    DType type = eagerOn(a) == Eager::Cpu ? computeType(a.dtype()) : a.dtype();
    return matmul(a.to(type), b.to(type));
  }

  Tensor share() const { return nanIfHidden ? 1 / total : where(eq(total, 0), 0, 1 / total); }

  Tensor query, key, value;
  double scale;
  bool nanIfHidden, eager;
  Tensor unfilled; ///< Where a score depends on its query and key, unless that is everywhere
  Tensor top, powers, total;
};

Value addStatistics(AttentionOp op) {
  OpBuilder builder(op.getContext());
  builder.setInsertionPointAfter(op);
  Sizes q = shapeOf(op.getQuery());
  Type type = TensorType::get(op.getContext(), {q[0], q[1], q[2], 2}, DType::F32);
  return AttentionStatisticsOp::create(builder, op.getLoc(), type, op->getOperands(),
                                       op->getAttrDictionary().getValue());
}

AttentionGradients fusedGradients(AttentionOp op, Tensor gradient) {
  Sizes q = shapeOf(op.getQuery()), k = shapeOf(op.getKey()), v = shapeOf(op.getValue());
  Value statistics = addStatistics(op), cells = op.getCells();
  Tensor products = gradient.to(DType::F32) * gradient.wrap(op).to(DType::F32);
  Value deltas = reduce(Combiner::Sum, products, {3}).value();
  if (op.getMask() && !cells)
    cells = summarizeMask(gradient.wrap(op.getMask()), op.getCausal()).value();

  Expr queryFeatures = q[1] * q[3], keyFeatures = k[1] * k[3];
  auto compute = [&](bool ofQuery, bool ofKeys) {
    Expr features = (ofQuery ? queryFeatures : 0) + (ofKeys ? keyFeatures + v[1] * v[3] : 0);
    auto fused = AttentionGradientOp::create(
        gradient.getBuilder(), gradient.type().with({q[0], ofQuery ? q[2] : k[2], features}),
        op.getQuery(), op.getKey(), op.getValue(), gradient.transpose(1, 2).value(), statistics,
        deltas, op.getMask(), cells, op.getScale(), op.getCausal(), ofQuery, ofKeys);
    fused->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return gradient.wrap(fused);
  };
  auto part = [](Tensor all, Expr first, Sizes shape) {
    return all.view(shape, [&](Sizes at) {
      return sym::Shape{at[0], at[2], first + at[1] * shape[3] + at[3]};
    });
  };
  // Ranks can divide the heads of a result only if it has one number of them.
  bool together = q[2] == k[2] && !op->getParentOfType<ModuleOp>()->hasAttr(kMeshAttribute);
  Tensor ofQuery = compute(true, together), ofKeys = together ? ofQuery : compute(false, true);
  Expr first = together ? queryFeatures : 0;
  return {part(ofQuery, 0, q), part(ofKeys, first, k), part(ofKeys, first + keyFeatures, v)};
}

} // namespace

Tensor expandAttention(Tensor result, Target target) {
  if (auto op = result.value().getDefiningOp<AttentionOp>())
    return cuda::hasFusedKernel(op, target) ? Tensor() : WrittenOut(op, result).result();
  auto op = result.value().getDefiningOp<AttentionStatisticsOp>();
  return op && !attentionOf(op) ? WrittenOut(op, result).statistics() : Tensor();
}

AttentionGradients attentionGradients(AttentionOp op, Tensor gradient, bool ofMask) {
  // Without queries, the keys' gradients are zeros that no kernel would write.
  Expr queries = shapeOf(op.getQuery())[2], keys = shapeOf(op.getKey())[2];
  if (!ofMask && (queries.range().min > 0 || queries == keys) &&
      cuda::hasFusedKernel(op, Target::of(op->getParentOfType<ModuleOp>())))
    return fusedGradients(op, gradient);
  return WrittenOut(op, gradient).gradients(gradient, ofMask ? op.getMask() : Value());
}

} // namespace ingot::prim
