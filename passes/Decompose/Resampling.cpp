// Interpolation and grid sampling. Coordinates are computed in f32 (f64 for f64) as in eager, since
// their rounding decides which element is the nearest.

#include "Formulas.h"
#include "Lowering.h"

#include <cmath>

namespace ingot::decompose {
namespace {

/// A whole coordinate, held as a float, and what its element counts for.
struct Tap {
  Tensor at, weight;
};
using Taps = llvm::SmallVector<Tap, 4>;

Taps linearTaps(Tensor at) {
  Tensor below = floor(at);
  return {{below, 1 - (at - below)}, {below + 1, at - below}};
}

/// Keys' cubic convolution kernel.
Tensor cubicKernel(Tensor distance, double a) {
  Tensor d = abs(distance);
  return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
               where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0));
}

Taps cubicTaps(Tensor at) {
  Tensor below = floor(at);
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset)
    taps.push_back({below + offset, cubicKernel(at - below - offset, -0.75)});
  return taps;
}

//===- Interpolation --------------------------------------------------------------------------===//

/// The resizing of one spatial axis.
struct Resize {
  Resize(Call &c, int64_t axis) : axis(axis), from(c.tensor(0).size(axis)), to(c.size(axis)) {
    static constexpr const char *kNames[] = {"scales_w", "scales_h", "scales_d"};
    llvm::SmallVector<double> factors = c.reals("scale_factors");
    bool listed = c.has("scale_factors") &&
                  expect(std::ssize(factors) == c.rank() - 2, "a scale factor for each axis");
    factor =
        listed ? factors[axis - 2] : c.real(c.rank() == 3 ? "scales" : kNames[c.rank() - 1 - axis]);
    alignCorners = c.flag("align_corners");
    index = c.range(to, c.dtype() == DType::F64 ? DType::F64 : DType::F32);
    if (alignCorners)
      step = sizeLike(index, (from - 1) * isLess(1, to)) / sizeLike(index, max(to - 1, 1));
    else
      step = factor > 0 ? c.full({}, index.dtype(), 1 / factor)
                        : sizeLike(index, from) / sizeLike(index, to);
  }

  /// Where each element of the result lies in the input.
  Tensor centers() const { return alignCorners ? step * index : step * (index + 0.5) - 0.5; }
  Tensor read(Tensor x, Tensor at) const {
    Tensor whole = at.to(DType::I64);
    return selectAlong(x, axis, clamp(whole, 0, sizeLike(whole, from - 1)));
  }
  /// `resized`, unless the axis keeps its size. Eager then copies it, whatever the scale factor.
  Tensor unlessSameSize(Tensor x, Tensor resized) const {
    Expr same = isEqual(from, to);
    // A factor of 2 or more leaves no size as it is.
    if (same == 0 || factor < 1 || factor >= 2)
      return resized;
    return where(ne(scalar(x.getBuilder(), same), 0), read(x, index), resized);
  }
  Tensor blend(Tensor x, const Taps &taps) const {
    Tensor total;
    for (const Tap &tap : taps) {
      Tensor term = read(x, tap.at) * alongAxis(tap.weight, axis, x.rank());
      total = total ? total + term : term;
    }
    return total;
  }

  int64_t axis;
  Expr from, to;
  double factor;
  bool alignCorners;
  Tensor index, step;
};

template <bool centered>
Tensor nearest(Tensor x, const Resize &resize) {
  // A power of two has an exact reciprocal, so no rounding stands between this and a view.
  auto ratio = exactDiv(resize.to, resize.from).value_or(0).constant().value_or(0);
  if (llvm::isPowerOf2_64(ratio) && (resize.factor <= 0 || resize.factor == ratio))
    return viewAlong(x, resize.axis, resize.to, [&](Expr i) { return floorDiv(i, ratio); });
  return resize.read(x, resize.step * (centered ? resize.index + 0.5 : resize.index));
}

Tensor linearly(Tensor x, const Resize &resize) {
  if (resize.from == resize.to)
    return x;
  return resize.unlessSameSize(x, resize.blend(x, linearTaps(relu(resize.centers()))));
}

Tensor cubically(Tensor x, const Resize &resize) {
  return resize.blend(x, cubicTaps(resize.centers()));
}

/// The kernel widens by the factor by which the axis shrinks.
template <int radius>
Tensor antialiased(Tensor x, const Resize &resize) {
  if (resize.from == resize.to)
    return x;
  Tensor stretch = maximum(resize.step, 1), support = stretch * radius;
  Tensor center = (resize.step * (resize.index + 0.5)).unsqueeze(1);
  Expr length = min(2 * radius * ceilDiv(resize.from, max(resize.to - 1, 1)) + 1, resize.from);
  Tensor offsets = iota(x.getBuilder(), {length}, [](Sizes at) { return at[0]; }).to(x.dtype());
  Tensor at = relu(floor(center - support + 0.5)) + offsets;
  Tensor inside = at < minimum(floor(center + support + 0.5), sizeLike(at, resize.from));
  Tensor distance = (at - center + 0.5) / stretch;
  Tensor weights =
      where(inside, radius == 1 ? relu(1 - abs(distance)) : cubicKernel(distance, -0.5), 0);
  Tensor total = sum(weights, {1}, true);
  weights = weights / where(eq(total, 0), 1, total);

  Shape lined = joined(at.shape(), Shape(x.rank() - 1 - resize.axis, Expr(1)));
  Tensor terms = where(inside.reshape(lined), resize.read(x, at) * weights.reshape(lined), 0);
  return resize.unlessSameSize(x, sum(terms, {resize.axis + 1}));
}

using Method = Tensor (*)(Tensor, const Resize &);

Tensor resizeAxes(Call &c, Tensor x, Method method) {
  for (int64_t axis = c.rank() - 1; axis >= 2; --axis)
    x = method(x, Resize(c, axis));
  return x;
}

template <Method method>
Tensor interpolate(Call &c) {
  return resizeAxes(c, c.floating(0), method);
}

//===- Grid sampling --------------------------------------------------------------------------===//

enum class GridMode { Linear, Nearest, Cubic };
enum class GridPadding { Zeros, Border, Reflection };

/// Where to read along an axis of `size` elements, for grid values that run from -1 to 1.
Taps gridTaps(Call &c, Tensor values, Tensor size) {
  bool alignCorners = c.flag("align_corners");
  auto padding = GridPadding(c.integer("padding_mode"));
  auto bounded = [&](Tensor at) {
    if (padding == GridPadding::Reflection) {
      double edge = alignCorners ? 0 : -0.5;
      Tensor span = alignCorners ? size - 1 : size, folded = fmod(abs(at - edge), 2 * span);
      at = where(span > 0, minimum(folded, 2 * span - folded) + edge, 0);
    }
    // As in eager, NaN goes to the first element, and a coordinate on an edge has no gradient.
    return padding == GridPadding::Zeros ? at
                                         : where(at > 0, where(at < size - 1, at, size - 1), 0);
  };
  Tensor at = alignCorners ? (values + 1) * ((size - 1) / 2) : (values + 1) * (size / 2) - 0.5;
  auto mode = GridMode(c.integer("interpolation_mode"));
  if (mode == GridMode::Linear)
    return linearTaps(bounded(at));
  if (mode == GridMode::Nearest)
    return {{round(bounded(at)), fullLike(at, 1)}};
  Taps taps = cubicTaps(at);
  for (Tap &tap : taps)
    tap.at = bounded(tap.at);
  return taps;
}

/// Sums over every choice of one tap for each axis after those in `chosen`.
Tensor sampleTaps(Call &c, llvm::ArrayRef<Taps> taps, Tensors &chosen) {
  Tensor x = c.floating(0);
  if (chosen.size() == taps.size())
    return gather(x, c.shape(), [](Sizes at) { return Shape(at); }, axesFrom(2, x.rank()), chosen);
  Tensor total;
  Expr size = x.size(2 + chosen.size());
  for (const Tap &tap : taps[chosen.size()]) {
    Tensor inside = (tap.at >= 0) & (tap.at < sizeLike(x, size));
    chosen.push_back(where(inside, tap.at, 0));
    Tensor term = where(inside, sampleTaps(c, taps, chosen), 0) * tap.weight;
    chosen.pop_back();
    total = total ? total + term : term;
  }
  return total;
}

Tensor gridSample(Call &c) {
  Tensor x = c.floating(0), grid = c.floating("grid").unsqueeze(1);
  llvm::SmallVector<Taps, 3> taps;
  // The grid lists its coordinates from the last axis to the first.
  for (int64_t axis = 2; axis < x.rank(); ++axis)
    taps.push_back(gridTaps(c, grid.select(-1, x.rank() - 1 - axis), sizeLike(x, x.size(axis))));
  Tensors chosen;
  return sampleTaps(c, taps, chosen);
}

Tensor affineGrid(Call &c) {
  Tensor theta = c.floating(0);
  int64_t count = c.rank() - 2;
  auto column = [&](int64_t index) {
    return theta.view(c.shape(), [&](Sizes at) { return Shape{at[0], at.back(), index}; });
  };
  Tensor grid = column(count);
  for (int64_t index = 0; index < count; ++index) {
    Expr size = c.size(count - index);
    Tensor twice = (2 * positions(grid, count - index)).to(grid.dtype()) - sizeLike(grid, size - 1);
    grid = grid + column(index) *
                      (twice / sizeLike(grid, c.flag("align_corners") ? max(size - 1, 1) : size));
  }
  return grid;
}

const Lowering kLowerings[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d",
     [](Call &c) { return resizeAxes(c, c.tensor(0), nearest<false>); }},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
     [](Call &c) { return resizeAxes(c, c.tensor(0), nearest<true>); }},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", interpolate<linearly>},
    {"upsample_bicubic2d", interpolate<cubically>},
    {"_upsample_bilinear2d_aa", interpolate<antialiased<1>>},
    {"_upsample_bicubic2d_aa", interpolate<antialiased<2>>},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", gridSample},
    {"affine_grid_generator", affineGrid},
};

} // namespace

Lowerings resamplingLowerings() { return kLowerings; }

} // namespace ingot::decompose
