#include "Layout.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Quantize.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::quantize::Layout;

namespace ingot {

#define GEN_PASS_DEF_PACKWEIGHTS
#include "ingot/Passes/Quantize.h.inc"

namespace {

/// The same rows before they were quantized, given that `quantizationOf` knows them.
Tensor originalOf(Tensor rows) {
  Operation *op = rows.value().getDefiningOp();
  Tensor source = rows.wrap(op->getOperand(0));
  if (isa<QuantizeOp>(op))
    return source;
  if (isa<CastOp, PackOp>(op))
    return source.dtype() == DType::I8 ? source : originalOf(source);
  if (auto view = dyn_cast<ViewOp>(op))
    return originalOf(source).view(rows.shape(), [&](Sizes) { return sym::Shape(view.getMap()); });
  auto parts =
      llvm::map_to_vector(op->getOperands(), [&](Value v) { return originalOf(rows.wrap(v)); });
  // Some may have been narrowed from f32, and others not.
  if (!llvm::all_equal(llvm::map_range(parts, [](Tensor part) { return part.dtype(); })))
    for (Tensor &part : parts)
      part = part.to(DType::F32);
  return concat(parts, static_cast<int64_t>(cast<ConcatOp>(op).getAxis()));
}

/// Whether no input or state is behind `tensor`. Packing anything else would be done on each run.
bool isConstant(Value tensor, const SymbolTable &globals) {
  SetVector<Value> found;
  found.insert(tensor);
  for (size_t i = 0; i < found.size(); ++i) {
    Operation *op = found[i].getDefiningOp();
    if (!op || !isFoldable(op) || (isa<ReadOp>(op) && !isWeight(found[i], globals)))
      return false;
    found.insert_range(op->getOperands());
  }
  return true;
}

/// A product of bytes as products of floats, which are much faster. bf16 holds every byte, and f32
/// every sum of up to 1024 of their products.
Tensor multiplyAsFloats(MatmulOp product, Tensor result, const SymbolTable &globals) {
  constexpr int64_t kMostTerms = 1024;
  Tensor lhs = result.wrap(product.getLhs()), rhs = result.wrap(product.getRhs());
  if (rhs.rank() != 2 || !isConstant(rhs.value(), globals))
    return {};
  const int64_t length = rhs.size(1).offset();
  int64_t parts = llvm::divideCeilSigned(length, kMostTerms);
  while (length % parts != 0)
    ++parts;
  if (length / parts < quantize::kGroup)
    return {};
  auto split = [&](Tensor x) {
    return x.to(DType::BF16).reshape({x.size(0), parts, length / parts}).transpose(0, 1);
  };
  return reduce(Combiner::Sum, matmul(split(lhs), split(rhs)).to(DType::I32).to(DType::I64), {0});
}

Tensor packProduct(Operation *product, Tensor result, Target target, const SymbolTable &globals) {
  Tensor rows = result.wrap(product->getOperand(1));
  std::optional<Quantization> quantization = quantizationOf(rows.value());
  if (!quantization || !isConstant(rows.value(), globals))
    return {};
  ImplicitLocOpBuilder &builder = result.getBuilder();
  Tensor words = Layout(rows.type(), *quantization, target).pack(originalOf(rows));
  Value unpacked = UnpackOp::create(builder, rows.type(), words.value(), quantization->encoding);
  Operation *copy = builder.clone(*product);
  copy->setOperand(1, unpacked);
  return result.wrap(copy->getResult(0));
}

/// An embedding that is tied to a product then shares its words.
Tensor packLookUp(GatherOp lookUp, Tensor result, Target target) {
  Value source = lookUp.getSource();
  auto view = source.getDefiningOp<ViewOp>();
  auto quantize = (view ? view.getSource() : source).getDefiningOp<QuantizeOp>();
  if (!quantize || quantize.getExact())
    return {};
  const Layout layout(typeOf(quantize), {quantize.getEncoding()}, target);
  auto indices = llvm::map_to_vector(lookUp.getIndices(), [&](Value v) { return result.wrap(v); });
  auto choose = [&](Tensor x) {
    if (view)
      x = x.view(shapeOf(view), [&](Sizes) { return sym::Shape(view.getMap()); });
    return gather(
        x, result.shape(), [&](Sizes) { return sym::Shape(lookUp.getMap()); }, lookUp.getAxes(),
        indices);
  };
  return layout.lookUp(layout.pack(result.wrap(quantize.getSource())), choose).to(result.dtype());
}

Tensor dequantize(Tensor result) {
  auto op = result.value().getDefiningOp<QuantizeOp>();
  if (!op)
    return {};
  Tensor rows = result.wrap(op.getSource());
  if (op.getExact())
    return rows;
  Tensor values = quantize::decode(quantize::encode(rows, {op.getEncoding()}));
  return quantize::joinGroups(values, rows.size(-1)).to(rows.dtype());
}

struct PackWeights : impl::PackWeightsBase<PackWeights> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    const SymbolTable globals(getOperation());
    sweep(getOperation(), [&](Tensor result) {
      Operation *op = result.value().getDefiningOp();
      if (auto lookUp = dyn_cast<GatherOp>(op))
        return packLookUp(lookUp, result, target);
      if (auto product = dyn_cast<MatmulOp>(op); product && dtypeOf(product.getRhs()) == DType::I8)
        return multiplyAsFloats(product, result, globals);
      return isa<MatmulOp, GroupedMatmulOp>(op) ? packProduct(op, result, target, globals)
                                                : Tensor();
    });
    sweep(getOperation(), dequantize);
  }
};

} // namespace
} // namespace ingot
