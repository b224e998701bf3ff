#include "ingot/Dialect/Prim/Quantized.h"

#include "ingot/Dialect/Prim/Access.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Quantized.cpp.inc"

namespace ingot::prim {
namespace {

/// Whether each row of a view is a whole row of its source.
bool choosesRows(ViewOp view) {
  Sizes shape = shapeOf(view), source = shapeOf(view.getSource());
  if (shape.empty() || source.empty() || shape.back() != source.back())
    return false;
  sym::Expr column = axisVariables(shape).back();
  return view.getMap().back() == column &&
         llvm::none_of(view.getMap().drop_back(), [&](sym::Expr e) { return e.mentions(column); });
}

// float8_e4m3fn has 3 bits of mantissa to f32's 23, and a bias of 7 to its 127.
constexpr int64_t kDroppedBits = 20, kBiasStep = (127 - 7) << 3, kNan = 0x7F, kSign = 0x80;
constexpr double kSubnormalStep = 0x1p-9;

} // namespace

LogicalResult QuantizeOp::verify() {
  if (computeType(dtypeOf(*this)) != DType::F32 || shapeOf(*this).empty())
    return emitOpError("needs rows of floats of 16 or 32 bits");
  return success();
}

LogicalResult UnpackOp::verify() {
  if (dtypeOf(getWords()) != DType::I32 || computeType(dtypeOf(*this)) != DType::F32)
    return emitOpError("gives floats of 16 or 32 bits from i32 words");
  for (OpOperand &use : getResult().getUses())
    if (!isa<MatmulOp, GroupedMatmulOp>(use.getOwner()) || use.getOperandNumber() != 1)
      return emitOpError("can only be the right operand of a matmul");
  return success();
}

std::optional<Quantization> quantizationOf(Value rows) {
  Operation *op = rows.getDefiningOp();
  if (!op || !isFoldable(op) || computeType(dtypeOf(rows)) != DType::F32)
    return std::nullopt;
  if (auto quantize = dyn_cast<QuantizeOp>(op))
    return Quantization{quantize.getEncoding(), quantize.getExact()};
  if (auto pack = dyn_cast<PackOp>(op))
    return quantizationOf(pack.getSource());
  if (auto cast = dyn_cast<CastOp>(op)) {
    DType from = dtypeOf(cast.getSource());
    if (from == DType::I8)
      return Quantization{Encoding::Int8, true};
    // A main loop could not repeat the rounding that comes before a widening.
    std::optional<Quantization> source = quantizationOf(cast.getSource());
    return source && (source->exact || from == DType::F32) ? source : std::nullopt;
  }
  if (auto view = dyn_cast<ViewOp>(op)) {
    std::optional<Quantization> source = quantizationOf(view.getSource());
    // Packing would write a broadcast out.
    bool grows = !sym::provablyLessEqual(typeOf(view).getNumElements(),
                                         typeOf(view.getSource()).getNumElements());
    return source && !grows && (source->exact || choosesRows(view)) ? source : std::nullopt;
  }
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat || concat.getAxis() + 1 == shapeOf(rows).size())
    return std::nullopt;
  auto parts = llvm::map_to_vector(concat.getInputs(), quantizationOf);
  return llvm::all_equal(parts) ? parts.front() : std::nullopt;
}

Tensor encodeFloat8(Tensor values) {
  Tensor magnitude = abs(values), bits = magnitude.bitcast(DType::I32);
  Tensor odd = apply(Fn::Shr, {bits, kDroppedBits}) & 1;
  Tensor normal =
      apply(Fn::Shr, {bits + ((1 << (kDroppedBits - 1)) - 1) + odd, kDroppedBits}) - kBiasStep;
  Tensor subnormal = apply(Fn::Round, {magnitude * (1 / kSubnormalStep)}).to(DType::I32);
  Tensor code = where(magnitude < 8 * kSubnormalStep, subnormal, normal);
  Tensor sign = apply(Fn::Shr, {values.bitcast(DType::I32), 24}) & kSign;
  return (where(magnitude < 480, code, kNan) | sign).to(DType::U8);
}

Tensor decodeFloat8(Tensor bits) {
  bits = bits.to(DType::I32);
  Tensor code = bits & kNan;
  Tensor normal = apply(Fn::Shl, {code + kBiasStep, kDroppedBits}).bitcast(DType::F32);
  Tensor magnitude = where(code < 8, code.to(DType::F32) * kSubnormalStep, normal);
  return where(eq(code, kNan), NAN, where(eq(bits & kSign, 0), magnitude, -magnitude));
}

} // namespace ingot::prim
