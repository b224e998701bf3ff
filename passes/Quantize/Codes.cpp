#include "Codes.h"

#include "ingot/Passes/Sweep.h"

using namespace ingot::prim;

namespace ingot::quantize {
namespace {

Tensor splitGroups(Tensor rows) {
  sym::Expr length = rows.size(-1);
  return rows.view(
      join(rows.shape().drop_back(), {sym::ceilDiv(length, kGroup), kGroup}), [&](Sizes at) {
        return join(at.drop_back(2), sym::min(at.end()[-2] * kGroup + at.back(), length - 1));
      });
}

/// `x / scale` within [low, high]. Where that is NaN, the scale alone decides the value.
Tensor inSteps(Tensor x, Tensor scale, double low, double high) {
  Tensor steps = x / scale;
  return where(eq(steps, steps), minimum(maximum(steps, low), high), 0);
}

Tensor nearestByte(Tensor x) { return apply(Fn::Round, {x}).to(DType::I8); }

} // namespace

Codes encode(Tensor rows, Quantization quantization) {
  const Encoding encoding = quantization.encoding;
  Tensor x = splitGroups(rows).to(DType::F32);
  if (encoding == Encoding::Int4) {
    DType half = rows.dtype() == DType::F16 ? DType::F16 : DType::BF16;
    Tensor low = reduce(Combiner::Min, x, {-1}, true), high = reduce(Combiner::Max, x, {-1}, true);
    Tensor scales = ((high - low) / 15).to(half).to(DType::F32);
    Tensor offsets = low.to(half).to(DType::F32);
    return {encoding, nearestByte(inSteps(x - offsets, scales, 0, 15)), scales, offsets};
  }

  Tensor scales =
      full(rows.getBuilder(), join(rows.shape().drop_back(), {1, 1}), DType::F32, /*value=*/1);
  if (!quantization.exact) {
    const double most = encoding == Encoding::Int8 ? 127 : 448;
    scales = reduce(Combiner::Max, abs(rows.to(DType::F32)), {-1}, true).unsqueeze(-1) / most;
    x = inSteps(x, scales, -most, most);
  } else if (encoding == Encoding::Fp8) {
    // Main loops do not decode NaN. Either way it spoils the row's products.
    scales = where(reduce(Combiner::Max, ne(x, x), {-2, -1}, true), NAN, scales);
  }
  return {encoding, encoding == Encoding::Int8 ? nearestByte(x) : encodeFloat8(x), scales};
}

Tensor decode(const Codes &codes) {
  switch (codes.encoding) {
  case Encoding::Int8:
    return codes.codes.to(DType::I8).to(DType::F32) * codes.scales;
  case Encoding::Int4:
    return (codes.codes & 15).to(DType::F32) * codes.scales + codes.offsets;
  case Encoding::Fp8:
    return decodeFloat8(codes.codes) * codes.scales;
  }
  llvm_unreachable("covered");
}

Tensor joinGroups(Tensor groups, sym::Expr length) {
  return groups.reshape(join(groups.shape().drop_back(2), groups.size(-2) * kGroup))
      .slice(-1, 0, length);
}

} // namespace ingot::quantize
