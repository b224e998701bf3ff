#include "Layout.h"

#include "ingot/Passes/Sweep.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace ingot::prim;

namespace ingot::quantize {
namespace {

/// Joins the low bits of the integers along the last axis into one word, the first lowest.
Tensor toWords(Tensor parts) {
  const int64_t count = parts.size(-1).offset(), bits = 32 / count;
  Tensor word;
  for (int64_t i : llvm::seq(count)) {
    Tensor part = parts.select(-1, i).to(DType::I32) & ((1 << bits) - 1);
    word = i == 0 ? part : word | apply(Fn::Shl, {part, i * bits});
  }
  return word;
}

} // namespace

Layout::Layout(TensorType type, Quantization quantization, Target target)
    : type(type), quantization(quantization), gpu(target.isGpu()), bandRows(gpu ? 16 : 1),
      bandsInMatrix(sym::ceilDiv(type.getShape().end()[-2], bandRows)),
      bands(sym::product(type.getShape().drop_back(2)) * bandsInMatrix),
      groups(sym::ceilDiv(type.getShape().back(), kGroup)), digits{8, 8}, order{0, 1, 2, 3} {
  if (!gpu) {
    // One shift of a tile's eight words then gives a vector of consecutive codes.
    if (grouped())
      std::swap(order[2], order[3]);
    return;
  }
  // In mma.sync's A, lane 4 * Quad + Member has rows Quad and Quad + 8, and of each slice of 16
  // columns a pair on each side. It loads four words at once, and decodes codes 16 bits apart.
  enum Axis { Band, Group, Lower, Quad, Half, Slice, Side, Member, Pair };
  digits = {2, 8, 2, 2, 2, 4, 2};
  if (grouped())
    order = {Band, Group, Quad, Member, Half, Slice, Pair, Side, Lower};
  else
    order = {Band, Group, Half, Quad, Member, Slice, Side, Pair, Lower};
}

Tensor Layout::toTiles(Tensor codes) const {
  return codes.transpose(1, 2)
      .reshape(join({bands, groups}, digits))
      .permute(order)
      .reshape({bands, groups, codeWords(), codesInWord()});
}

Tensor Layout::fromTiles(Tensor tiles) const {
  return tiles.reshape(mlir::applyPermutation(Sizes(join({bands, groups}, digits)), order))
      .permute(mlir::invertPermutationVector(order))
      .reshape({bands, groups, bandRows, kGroup})
      .transpose(1, 2);
}

Tensor Layout::pairRows(Tensor x, bool back) const {
  if (!gpu)
    return x;
  return x.reshape(join(x.shape().drop_back(), {back ? 8 : 2, back ? 2 : 8}))
      .transpose(-1, -2)
      .reshape(x.shape());
}

Tensor Layout::pack(Tensor matrices) const {
  // The last band is filled with the last row.
  Tensor rows = matrices.view({bands, bandRows, matrices.size(-1)}, [&](Sizes at) {
    sym::Expr row = sym::mod(at[0], bandsInMatrix) * bandRows + at[1];
    return join(
        sym::delinearize(sym::floorDiv(at[0], bandsInMatrix), matrices.shape().drop_back(2)),
        {sym::min(row, matrices.size(-2) - 1), at[2]});
  });
  const Codes codes = encode(rows, quantization);
  Tensor tiles = toWords(toTiles(codes.codes.pack()));
  if (grouped()) {
    Tensor pairs = concat({codes.scales, codes.offsets}, -1).transpose(1, 2);
    if (gpu) {
      DType half = type.getDType() == DType::F16 ? DType::F16 : DType::BF16;
      pairs = pairRows(toWords(pairs.to(half).bitcast(DType::I16)));
    } else {
      pairs = pairs.select(2, 0).bitcast(DType::I32);
    }
    tiles = concat({tiles, pairs}, -1);
  }
  tiles = tiles.reshape({bands, groups * tiles.size(-1)});
  // Without `pack`, a lookup would see through the concatenations, and store their parts again.
  if (grouped())
    return tiles.pack();
  Tensor scales = pairRows(codes.scales.reshape({bands, bandRows})).bitcast(DType::I32);
  // On a GPU, a second copy makes each band start a cache line.
  return (gpu ? concat({tiles, scales, scales}, 1) : concat({tiles, scales}, 1)).pack();
}

Tensor Layout::lookUp(Tensor words, llvm::function_ref<Tensor(Tensor)> choose) const {
  Sizes shape = type.getShape();
  // `x` broadcasts to [bands, rows, groups, kGroup].
  auto fetch = [&](Tensor x) {
    Tensor rows = joinGroups(x.expand({bands, bandRows, groups, kGroup}), shape.back());
    return choose(rows.reshape(join(shape.drop_back(2), {bandsInMatrix * bandRows, shape.back()}))
                      .slice(-2, 0, shape.end()[-2]));
  };
  const int64_t tileWords = codeWords() + (!grouped() ? 0 : gpu ? bandRows : 2);
  Tensor tiles = words.slice(1, 0, groups * tileWords).reshape({bands, groups, tileWords});
  const sym::Shape slots{bands, groups, codeWords(), codesInWord()};
  Tensor word = fetch(fromTiles(tiles.slice(2, 0, codeWords()).unsqueeze(3).expand(slots)));
  Tensor shift = fetch(fromTiles(
      iota(words.getBuilder(), slots, [&](Sizes at) { return at[3] * (32 / codesInWord()); })));
  Codes codes{quantization.encoding, apply(Fn::Shr, {word, shift.to(DType::I32)})};

  if (!grouped()) {
    Tensor scales = pairRows(words.slice(1, groups * tileWords, bandRows), true);
    codes.scales = fetch(scales.unsqueeze(2).unsqueeze(3)).bitcast(DType::F32);
  } else if (gpu) {
    Tensor pairs = pairRows(tiles.slice(2, codeWords(), bandRows), true);
    Tensor pair = fetch(pairs.transpose(1, 2).unsqueeze(3));
    DType half = type.getDType() == DType::F16 ? DType::F16 : DType::BF16;
    codes.scales = pair.to(DType::I16).bitcast(half).to(DType::F32);
    codes.offsets = apply(Fn::Shr, {pair, 16}).to(DType::I16).bitcast(half).to(DType::F32);
  } else {
    codes.scales = fetch(tiles.slice(2, codeWords(), 1).unsqueeze(1)).bitcast(DType::F32);
    codes.offsets = fetch(tiles.slice(2, codeWords() + 1, 1).unsqueeze(1)).bitcast(DType::F32);
  }
  return decode(codes);
}

} // namespace ingot::quantize
