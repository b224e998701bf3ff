#include "OperatorGradients.h"
#include "Training.h"

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Dialect/Aten/OperatorNames.h"
#include "ingot/Dialect/Prim/Detach.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_ATTACHGRADIENTS
#include "ingot/Passes/Autodiff.h.inc"

namespace autodiff {

Tensor held(Tensor x) {
  if (!isFloat(x.dtype()))
    return x;
  return x.wrap(DetachOp::create(x.getBuilder(), x.type(), x.value(), nullptr, false));
}

Tensor differentiatedLike(Tensor x, Tensor like) {
  return x.wrap(DetachOp::create(x.getBuilder(), x.type(), x.value(), like.value(), false));
}

Tensor callOperator(StringRef name, Tensor x, ArrayRef<int64_t> before) {
  ImplicitLocOpBuilder &builder = x.getBuilder();
  auto arguments = llvm::map_to_vector(
      before, [&](int64_t number) -> Attribute { return builder.getI64IntegerAttr(number); });
  arguments.push_back(builder.getAttr<aten::OperandAttr>(0, false));
  return x.wrap(
      aten::CallOp::create(builder, x.type(), name, x.value(), builder.getArrayAttr(arguments))
          ->getResult(0));
}

namespace {

const OperatorGradient *findRule(StringRef name) {
  static const aten::ByOperatorName<OperatorGradient> rules({operatorGradients()});
  return rules.lookup(name);
}

/// Something of the shape of `result` that depends on every operand of `op`.
Tensor dependOnOperands(Operation *op, Tensor result) {
  Tensor total = full(result.getBuilder(), {}, result.dtype(), 0);
  for (Value operand : op->getOperands()) {
    Tensor x = result.wrap(operand);
    total = total + reduce(Combiner::Sum, x.reshape(x.numel()).to(result.dtype()), {0});
  }
  return total;
}

/// Makes a call give the indices of its maxima too, which say where the gradient goes.
aten::CallOp withIndices(aten::CallOp op) {
  StringRef name = op.getOperator().schema.baseName();
  if (!llvm::is_contained({"max_pool1d", "max_pool2d", "max_pool3d"}, name))
    return op;
  OpBuilder builder(op);
  prim::TensorType type = typeOf(op->getResult(0));
  auto wider =
      aten::CallOp::create(builder, op.getLoc(), {type, type.with(DType::I64)},
                           (name + "_with_indices.default").str(), op.getInputs(), op.getArgs());
  op->replaceAllUsesWith(wider->getResults().take_front());
  op.erase();
  return wider;
}

/// The statistics that a norm or an attention returns are for eager's backward pass, which takes no
/// gradient of them.
void holdStatistics(aten::CallOp op) {
  StringRef family = op.getOperator().family;
  if (family != "Normalization" && !op.getCallee().starts_with("_scaled_dot_product") &&
      !op.getCallee().starts_with("_native_batch_norm"))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op->getNextNode());
  for (Value result : op->getResults().drop_front())
    if (!result.use_empty())
      if (Value marked = held({builder, result}).value(); marked != result)
        result.replaceAllUsesExcept(marked, marked.getDefiningOp());
}

/// A Cholesky factorization reads one triangle of a matrix that it takes to be symmetric, so both
/// share the gradient.
void symmetrizeGradient(aten::CallOp op) {
  if (!llvm::is_contained({"cholesky", "linalg_cholesky", "linalg_cholesky_ex"},
                          op.getOperator().schema.baseName()))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Tensor x(builder, op->getOperand(0));
  op->setOperand(0, differentiatedLike(x, (x + x.transpose(-1, -2)) / 2).value());
}

LogicalResult attach(aten::CallOp op, const OperatorGradient &rule) {
  ImplicitLocOpBuilder builder(op.getLoc(), op->getNextNode());
  Tensor result(builder, op->getResult(0));
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.value().getUses()));
  if (!isFloat(result.dtype()) || result.numel() == 0 || uses.empty())
    return success();

  auto results = llvm::map_to_vector(op->getResults(), [&](Value value) {
    return held(result.wrap(value)).to(computeType(dtypeOf(value)));
  });
  decompose::Call call(op, builder);
  Tensor like = rule.like ? rule.like(call, results) : dependOnOperands(op, result);
  if (call.refused())
    return failure();
  if (!like)
    return success();
  like =
      like.numel() == result.numel() ? like.reshape(result.shape()) : like.expand(result.shape());
  Value marked = DetachOp::create(builder, result.type(), result.value(),
                                  like.to(result.dtype()).value(), !rule.like);
  for (OpOperand *use : uses)
    use->set(marked);
  return success();
}

} // namespace
} // namespace autodiff

namespace {

struct AttachGradients : impl::AttachGradientsBase<AttachGradients> {
  void runOnOperation() override {
    SmallVector<aten::CallOp> calls;
    for (func::FuncOp function : autodiff::findRecorded(getOperation()))
      llvm::append_range(calls, function.getOps<aten::CallOp>());
    for (aten::CallOp op : calls) {
      autodiff::holdStatistics(op);
      autodiff::symmetrizeGradient(op);
      if (op.getCallee() == "detach_copy.default") {
        ImplicitLocOpBuilder builder(op.getLoc(), op);
        op->replaceAllUsesWith(ValueRange(autodiff::held({builder, op.getInputs()[0]}).value()));
        op.erase();
      } else if (const autodiff::OperatorGradient *rule = autodiff::findRule(op.getCallee())) {
        if (failed(autodiff::attach(autodiff::withIndices(op), *rule)))
          signalPassFailure();
      }
    }
  }
};

} // namespace
} // namespace ingot
