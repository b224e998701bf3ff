#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Quantize.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_LOWERPRECISION
#include "ingot/Passes/Quantize.h.inc"

namespace {

/// Casts behind a view, so that the view stays strides and a broadcast is not written out.
Tensor narrow(Tensor x, DType half) {
  auto view = x.value().getDefiningOp<ViewOp>();
  if (!view)
    return x.to(half);
  return x.wrap(view.getSource()).to(half).view(x.shape(), [&](Sizes) {
    return sym::Shape(view.getMap());
  });
}

struct LowerPrecision : impl::LowerPrecisionBase<LowerPrecision> {
  using Base::Base;

  void runOnOperation() override {
    DType half = bfloat ? DType::BF16 : DType::F16;
    sweep(getOperation(), [&](Tensor result) {
      Operation *op = result.value().getDefiningOp();
      bool attends = isa<AttentionOp>(op);
      if (!(attends || isProduct(op)) || dtypeOf(op->getOperand(0)) != DType::F32)
        return Tensor();
      SmallVector<Value> operands(op->getOperands());
      for (Value &operand : MutableArrayRef(operands).take_front(attends ? 3 : 2))
        operand = narrow(result.wrap(operand), half).value();
      return withOperands(result, operands, attends ? result.type().with(half) : nullptr)
          .to(DType::F32);
    });
  }
};

} // namespace
} // namespace ingot
