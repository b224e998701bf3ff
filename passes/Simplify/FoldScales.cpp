#include "Sweep.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Passes/Simplify.h"
#include "ingot/Support/Origin.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_FOLDSCALES
#include "ingot/Passes/Simplify.h.inc"

namespace {

/// A tensor that repeats one row of weights, as that row.
Tensor asColumnWeights(Tensor x) {
  auto [base, position] = lookThroughViews(genericElement(x.value()));
  sym::Expr column = x.rank() > 0 ? axisVariables(x.shape()).back() : 0;
  if (column == 0 || position != column || !isWeight(base))
    return {};
  return x.wrap(base).view(x.size(-1),
                           [&](Sizes at) { return sym::delinearize(at[0], shapeOf(base)); });
}

/// `x * scale` in f32, with the scale moved into the weights of the product that `x` comes from.
/// `narrowest` is the narrowest type on the way from there.
Tensor scaleProduct(Tensor x, Tensor scale, DType narrowest = DType::F32) {
  Operation *op = x.value().getDefiningOp();
  if (!op || !op->hasOneUse() || computeType(x.dtype()) != DType::F32 ||
      x.size(-1) != scale.size(0))
    return {};
  // A scaled weight can leave f16's narrow range.
  if (x.dtype() == DType::F16)
    return {};
  if (x.dtype() == DType::BF16)
    narrowest = x.dtype();
  ImplicitLocOpBuilder &builder = x.getBuilder();
  builder.setLoc(mergeOrigins(builder.getLoc(), op->getLoc()));
  if (Value source = lookThroughReshapes(x.value()); source != x.value() || isa<CastOp>(op)) {
    Tensor inner = scaleProduct(x.wrap(op->getOperand(0)), scale, narrowest);
    return inner ? inner.reshape(x.shape()) : Tensor();
  }
  if (auto add = dyn_cast<MapOp>(op); add && add.getFn() == Fn::Add && x.dtype() == DType::F32) {
    Tensor bias = asColumnWeights(x.wrap(add.getInputs()[1]));
    Tensor inner = bias ? scaleProduct(x.wrap(add.getInputs()[0]), scale, narrowest) : Tensor();
    return inner ? inner + bias * scale : Tensor();
  }

  // Only a product's own rounding may go, and not one that the model asks for.
  if (!(isa<ConvOp>(op) || (isa<MatmulOp>(op) && x.rank() == 2)) || !isWeight(op->getOperand(1)) ||
      dtypeOf(op->getOperand(1)) != narrowest || quantizationOf(op->getOperand(1)))
    return {};
  Tensor weights = x.wrap(op->getOperand(1));
  Tensor byRow = scale.view(weights.shape(), [](Sizes at) { return sym::Shape{at[0]}; });
  Value scaled = (weights.to(DType::F32) * byRow).to(weights.dtype()).value();
  Operation *copy = builder.clone(*op);
  copy->setOperand(1, scaled);
  return x.wrap(copy->getResult(0));
}

Tensor foldScale(Tensor result) {
  auto map = result.value().getDefiningOp<MapOp>();
  if (!map || map.getFn() != Fn::Mul || result.dtype() != DType::F32)
    return {};
  Tensor scale = asColumnWeights(result.wrap(map.getInputs()[1]));
  return scale ? scaleProduct(result.wrap(map.getInputs()[0]), scale) : Tensor();
}

struct FoldScales : impl::FoldScalesBase<FoldScales> {
  void runOnOperation() override { sweep(getOperation(), foldScale); }
};

} // namespace
} // namespace ingot
