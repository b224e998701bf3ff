#include "Windows.h"

namespace ingot::decompose {

Convolution::Convolution(Call &call, Tensor weight) {
  groups = call.integer("groups", 1);
  int64_t count = weight.rank() - 2;
  stride = call.perAxis("stride", count, 1);
  dilation = call.perAxis("dilation", count, 1);
  padding = call.isString("padding") ? Integers(count, 0) : call.perAxis("padding", count, 0);
  if (!call.isString("padding") || call.string("padding") != "same")
    return;
  for (int64_t axis = 0; axis < count; ++axis) {
    if (auto window = weight.size(axis + 2).constant())
      padding[axis] = dilation[axis] * (*window - 1) / 2;
    else
      call.refuse("with padding='same' and a kernel whose size is dynamic");
  }
}

void Convolution::confirm(Call &call, Tensor input, Tensor weight, Sizes space,
                          bool transposed) const {
  expectEqual(floorDiv(weight.size(0), groups) * groups, weight.size(0), {});
  expectEqual(input.size(1), transposed ? weight.size(0) : weight.size(1) * groups, {});
  Integers extra = call.perAxis("output_padding", std::ssize(space), 0);
  bool same = call.isString("padding") && call.string("padding") == "same";
  for (auto [axis, declared] : llvm::enumerate(space)) {
    Expr size = input.shape()[axis + 2], reach = dilation[axis] * (weight.shape()[axis + 2] - 1);
    if (transposed)
      size = (size - 1) * stride[axis] - 2 * padding[axis] + reach + extra[axis] + 1;
    else if (!same)
      size = floorDiv(size + 2 * padding[axis] - reach - 1, stride[axis]) + 1;
    call.confirmSize(size, declared);
    // A transposed convolution has a phase for each position in a stride.
    if (transposed)
      call.mayUnroll(stride[axis]);
  }
}

Tensor Convolution::forward(Tensor input, Tensor weight, Sizes space) const {
  return convolve(input.moveAxis(1, -1), weight.moveAxis(1, -1), space, *this).moveAxis(-1, 1);
}

Tensor Convolution::transposed(Tensor input, Tensor weight, Sizes space) const {
  return convolveTransposed(input.moveAxis(1, -1), weight.moveAxis(1, -1), space, *this,
                            std::identity())
      .moveAxis(-1, 1);
}

Windows Windows::sliding(Call &call, Sizes input, Sizes output) {
  int64_t count = input.size();
  Integers kernel = call.perAxis("kernel_size", count, 1);
  Integers strides = call.exprs("stride").empty() ? kernel : call.perAxis("stride", count, 1);
  Integers paddings = call.perAxis("padding", count, 0);
  Integers dilations = call.perAxis("dilation", count, 1);
  bool countPadding = call.flag("count_include_pad");

  Windows windows;
  windows.input.assign(input);
  for (int64_t axis = 0; axis < count; ++axis) {
    Expr size = input[axis], length = kernel[axis], padding = paddings[axis];
    auto position = [=, stride = strides[axis], dilation = dilations[axis]](Expr window, Expr k) {
      return window * stride + k * dilation - padding;
    };
    auto divisor = [=](Expr window) {
      Expr start = position(window, 0), margin = countPadding ? padding : 0;
      return min(start + length, size + margin) - max(start, -margin);
    };
    Expr places = size + 2 * padding - dilations[axis] * (length - 1);
    Expr total = ceilDiv(places, strides[axis]);
    // With `ceil_mode`, one more window may overhang the end, unless it starts past the input.
    if (call.flag("ceil_mode"))
      total = min(ceilDiv(places - 1, strides[axis]) + 1, ceilDiv(size + padding, strides[axis]));
    if (!output.empty())
      call.confirmSize(std::exchange(total, output[axis]), output[axis]);
    windows.axes.push_back({position, divisor, total, length});
  }
  return windows;
}

Windows Windows::adaptive(Sizes input, Sizes output) {
  Windows windows;
  windows.input.assign(input);
  for (auto [size, count] : llvm::zip(input, output)) {
    if (provablyMultiple(size, count)) {
      Expr length = floorDiv(size, count);
      windows.axes.push_back({[=](Expr window, Expr k) { return window * length + k; },
                              [=](Expr) { return length; }, count, length});
      continue;
    }
    auto start = [size, count](Expr window) { return floorDiv(window * size, count); };
    auto extent = [size, count, start](Expr window) {
      return ceilDiv((window + 1) * size, count) - start(window);
    };
    auto position = [size, start, extent](Expr window, Expr k) {
      return start(window) + k + isLessEqual(extent(window), k) * size;
    };
    windows.axes.push_back({position, extent, count, ceilDiv(size, count) + 1});
  }
  return windows;
}

Shape Windows::outerShape() const {
  return llvm::map_to_vector<4>(axes, [](const WindowAxis &axis) { return axis.count; });
}

Shape Windows::innerShape() const {
  return llvm::map_to_vector<4>(axes, [](const WindowAxis &axis) { return axis.length; });
}

Shape Windows::sourceOf(Sizes at) const {
  size_t count = axes.size();
  Shape source(at.drop_back(2 * count));
  for (auto [axis, window, offset] : llvm::zip(axes, at.take_back(2 * count), at.take_back(count)))
    source.push_back(axis.position(window, offset));
  return source;
}

Tensor Windows::unfold(Tensor x, Operand fill) const {
  Shape shape = joined(joined(x.shape().drop_back(axes.size()), outerShape()), innerShape());
  return pad(x, shape, [&](Sizes at) { return sourceOf(at); }, fill);
}

Tensor Windows::fold(Tensor windows) const {
  Sizes batch = windows.shape().drop_back(2 * axes.size());
  // Elements that lie off an axis land in a border, which is then cut away.
  Shape bordered(batch);
  for (Expr size : input)
    bordered.push_back(size + 2);
  Tensor totals = scatter(
      full(windows.getBuilder(), bordered, windows.dtype(), 0), windows,
      [&](Sizes at) {
        Shape target = sourceOf(at);
        for (auto [i, size] : llvm::zip(llvm::drop_begin(target, batch.size()), input))
          i = min(max(i + 1, 0), size + 1);
        return target;
      },
      {}, {}, Combiner::Sum);
  for (auto [axis, size] : llvm::enumerate(input))
    totals = totals.slice(batch.size() + axis, 1, size);
  return totals;
}

Tensor Windows::divisors(Call &call, Tensor x) const {
  if (call.has("divisor_override"))
    return call.as("divisor_override", x.dtype());
  auto divisor = [&](Sizes at) {
    Expr total = 1;
    for (auto [axis, window] : llvm::zip(axes, at))
      total = total * axis.divisor(window);
    return total;
  };
  return call.iota(outerShape(), divisor).to(x.dtype());
}

} // namespace ingot::decompose
