#include "GemmTma.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using ingot::sym::Expr;
using llvm::formatv;

namespace ingot::cuda::gemm {
namespace {

constexpr int kY = 0, kX = 1;

/// TMA's cost is by the row, so rows of a few channels are slow. Where no padding comes between
/// them, the pixels of one row of the window are contiguous, and can pass for the channels of one.
Patches mergeWindowRow(Patches patches) {
  const int64_t window = patches.window[kX];
  const Expr reach = (patches.output[kX] - 1) * patches.strides[kX] + window;
  if (patches.dilation[kX] == 1 && patches.padding[kX] == 0 &&
      sym::provablyLessEqual(reach, patches.input[kX])) {
    patches.channels = patches.channels * window;
    patches.input[kX] = patches.input[kX] - (window - 1);
    patches.window[kX] = 1;
  }
  return patches;
}

/// An im2col map implies the output's size, from a bound on the last corner that it holds relative
/// to the input's last pixel. That must be one constant for all sizes.
std::optional<int64_t> upperCorner(const Patches &patches, int axis) {
  const int64_t stride = patches.strides[axis], padding = patches.padding[axis];
  const Expr last = patches.input[axis] - 1;
  if (auto exact = ((patches.output[axis] - 1) * stride - padding - last).constant())
    return exact;
  for (int64_t upper = -128; upper < 128; ++upper)
    if (sym::floorDiv(last + upper + padding, stride) + 1 == patches.output[axis])
      return upper;
  return std::nullopt;
}

} // namespace

TmaOperand::TmaOperand(const char *name, const Strided &operand) {
  map.name = name;
  map.pointer = operand.pointer;
  map.dtype = operand.dtype;
  map.byteOffset = operand.offset * byteSize(operand.dtype);
  map.tf32 = operand.dtype == DType::F32;
}

std::optional<TmaOperand> TmaOperand::ofMatrix(const char *name, const GemmProblem &problem,
                                               const Matrix &matrix) {
  TmaOperand result(name, matrix.operand);
  TensorMapSpec &map = result.map;
  const int64_t bytes = byteSize(map.dtype), unit = 16 / bytes;
  Expr stride;
  if (matrix.alignedAlong(true, unit) && (matrix.rowStride != 0 || matrix.rows == 1)) {
    map.sizes = {matrix.depth, matrix.rows};
    stride = matrix.rowStride;
  } else if (isHalf(map.dtype) && matrix.alignedAlong(false, unit) &&
             (matrix.depthStride != 0 || matrix.depth == 1)) {
    result.kind = Transposed;
    map.sizes = {matrix.rows, matrix.depth};
    stride = matrix.depthStride;
  } else {
    return std::nullopt;
  }
  // An axis of size 1 comes with a stride of 0, which a tensor map cannot have.
  map.byteStrides = {stride == 0 ? 16 * sym::ceilDiv(map.sizes[0], unit) : stride * bytes};

  llvm::SmallVector<std::string> coordinates;
  for (const BatchAxis &axis : batchAxes(problem, matrix.operand)) {
    map.sizes.push_back(axis.size);
    map.byteStrides.push_back(axis.stride * bytes);
    coordinates.push_back(axis.coordinate);
  }
  if (map.sizes.size() > 5)
    return std::nullopt;
  result.argument = formatv("tmaOperand</*Transposed=*/{0}, /*Constant=*/{1}>({2}, "
                            "[=](u32{3}, auto use) {{ use({4}); })",
                            result.kind == Transposed, matrix.operand.constant, name,
                            coordinates.empty() ? "" : " batch", llvm::join(coordinates, ", "));
  return result;
}

std::optional<TmaOperand> TmaOperand::ofPatches(const char *name, const Strided &images,
                                                Patches patches, Expr n) {
  TmaOperand result(name, images);
  result.kind = Im2col;
  TensorMapSpec &map = result.map;
  const int64_t bytes = byteSize(map.dtype);
  const Expr pixel = patches.groups * patches.channels * bytes, line = pixel * patches.input[kX];
  map.byteStrides = {pixel, line, line * patches.input[kY]};
  if (patches.groups == 1 && !sym::provablyMultiple(pixel, kLayerRowBytes))
    patches = mergeWindowRow(patches);
  map.sizes = {patches.groups * patches.channels, patches.input[kX], patches.input[kY],
               patches.images};

  // A box that overruns the channels is filled with zeros, which is right only after the last tap.
  const bool oneTap = patches.groups == 1 && patches.window[kY] * patches.window[kX] == 1 &&
                      sym::provablyLessEqual(kLayerRowBytes, patches.channels * bytes);
  while (!oneTap && result.boxBytes >= 32 &&
         !sym::provablyMultiple(patches.channels * bytes, result.boxBytes))
    result.boxBytes /= 2;
  if (result.boxBytes < 32 || !sym::provablyMultiple(pixel, 16) ||
      !sym::provablyMultiple(map.byteOffset, 16))
    return std::nullopt;

  map.im2col.resize(6);
  for (auto [place, axis] : {std::pair(0, kX), std::pair(1, kY)}) {
    const std::optional<int64_t> upper = upperCorner(patches, axis);
    if (!upper || std::max(std::abs(*upper), std::abs(patches.padding[axis])) > 127 ||
        patches.strides[axis] > 8 || (patches.window[axis] - 1) * patches.dilation[axis] > 255 ||
        patches.input[axis].range().min < 1)
      return std::nullopt;
    map.im2col[place] = -patches.padding[axis];
    map.im2col[2 + place] = *upper;
    map.im2col[4 + place] = patches.strides[axis];
  }
  result.declarations = spellPatches(patches, n);
  result.argument =
      formatv("TmaPatches<{0}, {1}>{{{2}, patches}", spell(map.dtype), result.boxBytes, name);
  return result;
}

std::optional<TmaOperand> TmaOperand::ofA(const GemmProblem &problem) {
  if (problem.patches)
    return ofPatches("mapA", problem.a, *problem.patches, problem.n);
  std::optional<TmaOperand> a = ofMatrix("mapA", problem, {problem.a, problem.m, problem.k});
  // A box must start at a multiple of 16 bytes, and a group may start at any row.
  if (a && a->kind == Transposed && problem.groups)
    return std::nullopt;
  return a;
}

std::optional<TmaOperand> TmaOperand::ofB(const GemmProblem &problem) {
  return ofMatrix("mapB", problem, {problem.b, problem.n, problem.k});
}

TensorMapSpec TmaOperand::tensorMap(int extent, int sharers) const {
  TensorMapSpec result = map;
  const int64_t bytes = byteSize(map.dtype);
  if (kind == Transposed)
    result.box = {std::min(extent & -extent, 64), kLayerRowBytes / bytes / sharers};
  else
    result.box = {boxBytes / bytes, extent / sharers};
  if (kind != Im2col)
    result.box.resize(map.sizes.size(), 1);
  result.swizzleBytes = result.box[0] * bytes;
  return result;
}

} // namespace ingot::cuda::gemm
