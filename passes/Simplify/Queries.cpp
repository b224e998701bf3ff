// What can be known about a tensor from the few operations behind it.

#include "ingot/Passes/Sweep.h"

using namespace mlir;

namespace ingot::prim {

bool isWeight(Value tensor, const SymbolTable &globals) {
  constexpr size_t kMostOperations = 32;
  SetVector<Operation *> ops;
  ops.insert(tensor.getDefiningOp());
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!ops[i] || !isFoldable(ops[i]) || i == kMostOperations)
      return false;
    if (auto read = dyn_cast<ReadOp>(ops[i]))
      if (globals.lookup<GlobalOp>(read.getGlobal()).getState())
        return false;
    for (Value operand : ops[i]->getOperands())
      ops.insert(operand.getDefiningOp());
  }
  return true;
}

bool variesWith(Element element, sym::Expr variable, int depth) {
  auto [tensor, position] = lookThroughViews(element);
  Operation *op = tensor.getDefiningOp();
  if (!position.mentions(variable) || asNumber(tensor))
    return false;
  if (std::optional<sym::Expr> value = asExpr(tensor))
    return mapPosition(*value, position, shapeOf(tensor))[0].mentions(variable);
  if (depth == 0 || !isa_and_nonnull<MapOp, CastOp>(op))
    return true;
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return variesWith({operand, position}, variable, depth - 1);
  });
}

std::optional<sym::Expr> asExpr(Value tensor) {
  if (auto iota = tensor.getDefiningOp<IotaOp>())
    return iota.getValue();
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant || dtypeOf(tensor) != DType::I64)
    return std::nullopt;
  return cast<IntegerAttr>(constant.getValue()).getInt();
}

std::optional<double> asNumber(Value tensor) {
  auto constant = tensor.getDefiningOp<ConstantOp>();
  if (!constant)
    return std::nullopt;
  if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
    return real.getValueAsDouble();
  return static_cast<double>(cast<IntegerAttr>(constant.getValue()).getInt());
}

} // namespace ingot::prim
