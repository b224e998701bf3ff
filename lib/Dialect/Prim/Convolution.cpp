#include "ingot/Dialect/Prim/Convolution.h"

#include <numeric>

using namespace mlir;
using ingot::sym::Expr;
using ingot::sym::Shape;

namespace ingot::prim {
namespace {

template <class... Parts>
Shape joined(const Parts &...parts) {
  Shape shape;
  (llvm::append_range(shape, Sizes(parts)), ...);
  return shape;
}

/// A transposed convolution adds input i, times tap k, to position i * stride + k * dilation, where
/// positions count the padding. Those that leave one remainder by the stride form a phase, which is
/// a plain convolution with some of the taps. These are neighbouring phases that can share one.
struct Phases {
  int64_t count;
  int64_t firstTap; ///< Of the first phase; each next phase has the next taps
  Expr taps;
  int64_t shift; ///< The first tap brings input q - shift to the phase's position q
};

class Transposed {
public:
  Transposed(Tensor input, Tensor filter, Sizes space, const Stepping &stepping,
             function_ref<Tensor(Tensor)> finish)
      : input(input), filter(filter), space(space), stepping(stepping), finish(finish),
        features(filter.size(-1)) {
    for (auto [size, stride, padding] : llvm::zip(space, stepping.stride, stepping.padding))
      lengths.push_back(sym::ceilDiv(size + padding % stride, stride));
  }

  Tensor build() {
    const Tensor phases = computeFrom({});
    return phases.view(joined(input.size(0), space, phases.size(-1)), [&](Sizes at) {
      Shape places, remainders;
      for (auto [i, stride, padding] :
           llvm::zip(at.drop_front(), stepping.stride, stepping.padding)) {
        places.push_back(sym::floorDiv(i + padding % stride, stride));
        remainders.push_back(sym::mod(i + padding % stride, stride));
      }
      return joined(at.front(), places, remainders, at.back());
    });
  }

private:
  int64_t common(size_t axis) const {
    return std::gcd(stepping.stride[axis], stepping.dilation[axis]);
  }
  int64_t tapStep(size_t axis) const { return stepping.stride[axis] / common(axis); }

  SmallVector<Phases> phasesAlong(size_t axis) const {
    const int64_t stride = stepping.stride[axis], dilation = stepping.dilation[axis];
    SmallVector<Phases> each(stride, {1, 0, 0, 0});
    for (int64_t tap = 0; tap < tapStep(axis); ++tap)
      each[tap * dilation % stride] = {
          1, tap, sym::max(sym::ceilDiv(filter.size(axis + 1) - tap, tapStep(axis)), 0),
          tap * dilation / stride - stepping.padding[axis] / stride};

    SmallVector<Phases> merged = {each.front()};
    for (const Phases &next : llvm::drop_begin(each)) {
      Phases &last = merged.back();
      if (next.taps == last.taps &&
          (next.taps == 0 ||
           (next.shift == last.shift && next.firstTap == last.firstTap + last.count)))
        ++last.count;
      else
        merged.push_back(next);
    }
    return merged;
  }

  /// [batch, lengths..., phases..., features], with all phases of the axes after those `chosen`.
  Tensor computeFrom(ArrayRef<Phases> chosen) {
    const size_t axis = chosen.size();
    if (axis == space.size())
      return finish(compute(chosen));
    SmallVector<Tensor> parts;
    for (const Phases &phases : phasesAlong(axis)) {
      SmallVector<Phases> more(chosen);
      more.push_back(phases);
      parts.push_back(computeFrom(more));
    }
    return concat(parts, static_cast<int64_t>(1 + space.size() + axis));
  }

  Tensor compute(ArrayRef<Phases> chosen) {
    Shape counts, padding;
    Stepping plain{.groups = stepping.groups};
    for (auto [axis, phases] : llvm::enumerate(chosen)) {
      counts.push_back(phases.count);
      plain.dilation.push_back(stepping.dilation[axis] / common(axis));
      padding.push_back(phases.shift + (phases.taps - 1) * plain.dilation.back());
    }
    plain.stride.assign(chosen.size(), 1);

    const Tensor taps = selectTaps(chosen, counts);
    Tensor source = input;
    if (llvm::all_of(padding, [](Expr zeros) { return zeros.constant().value_or(-1) >= 0; })) {
      plain.padding = llvm::map_to_vector(padding, [](Expr zeros) { return zeros.offset(); });
    } else {
      plain.padding.assign(chosen.size(), 0);
      source = padded(padding, taps.shape().drop_front(), plain.dilation);
    }
    const Shape places = joined(input.size(0), lengths);
    return convolve(source, taps, lengths, plain)
        .reshape(joined(places, Expr(stepping.groups), counts, features))
        .moveAxis(static_cast<int64_t>(places.size()), -2)
        .reshape(joined(places, counts, features * stepping.groups));
  }

  /// The phases' filter, whose features are [groups, phases..., features].
  Tensor selectTaps(ArrayRef<Phases> chosen, Sizes counts) {
    const Shape outer = joined(Expr(stepping.groups), counts, features);
    const Shape window = llvm::map_to_vector<4>(chosen, [](const Phases &p) { return p.taps; });
    const Expr channels = sym::floorDiv(filter.size(0), stepping.groups);
    auto source = [&](Sizes at) {
      Shape indices{at.front() * channels + at.back()};
      for (auto [axis, phases] : llvm::enumerate(chosen))
        indices.push_back(phases.firstTap + at[1 + axis] +
                          (phases.taps - 1 - at[outer.size() + axis]) * tapStep(axis));
      return joined(indices, at[outer.size() - 1]);
    };
    return filter.view(joined(outer, window, channels), source)
        .reshape(joined(sym::product(outer), window, channels));
  }

  /// For padding that `prim.conv` cannot state, being negative or dynamic.
  Tensor padded(Sizes before, Sizes window, ArrayRef<int64_t> dilation) {
    Shape shape(input.shape());
    for (auto [axis, length] : llvm::enumerate(lengths))
      shape[1 + axis] = length + sym::max(window[axis] - 1, 0) * dilation[axis];
    auto source = [&](Sizes at) {
      Shape indices(at);
      for (auto [axis, zeros] : llvm::enumerate(before))
        indices[1 + axis] = at[1 + axis] - zeros;
      return indices;
    };
    return pad(input, shape, source, 0);
  }

  Tensor input, filter;
  Sizes space;
  const Stepping &stepping;
  function_ref<Tensor(Tensor)> finish;
  Expr features; ///< In a group
  Shape lengths; ///< Of a phase
};

} // namespace

Tensor convolve(Tensor input, Tensor filter, Sizes space, const Stepping &stepping) {
  const Shape shape = joined(input.size(0), space, filter.size(0));
  const DType sums = accumulationType(input.dtype());
  if (input.numel() == 0 || filter.numel() == 0)
    return full(input.getBuilder(), shape, sums, 0);
  return input.wrap(ConvOp::create(input.getBuilder(), input.type().with(shape).with(sums),
                                   input.value(), filter.value(), stepping.stride, stepping.padding,
                                   stepping.dilation, stepping.groups));
}

Tensor convolveTransposed(Tensor input, Tensor filter, Sizes space, const Stepping &stepping,
                          function_ref<Tensor(Tensor)> finish) {
  return Transposed(input, filter, space, stepping, finish).build();
}

} // namespace ingot::prim
