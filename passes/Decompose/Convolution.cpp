// Convolutions, and the operators that lay out their patches as columns.

#include "Lowering.h"
#include "Windows.h"

namespace ingot::decompose {
namespace {

Tensor convolve(Call &c, bool transposed) {
  Tensor weight = c.tensor("weight");
  Tensor x = withRank(c.tensor(0), weight.rank());
  weight = weight.to(x.dtype());
  Convolution convolution(c, weight);
  Sizes space = c.shape().take_back(weight.rank() - 2);
  convolution.confirm(c, x, weight, space, transposed);
  if (c.refused())
    return {};
  x = x.moveAxis(1, -1);
  weight = weight.moveAxis(1, -1);
  // The bias and the cast come before any view, next to the convolution they fuse with.
  auto finish = [&](Tensor sums) { return affine(sums, {}, c.tensor("bias")).to(c.dtype()); };
  const Tensor sums = (transposed ? prim::convolveTransposed(x, weight, space, convolution, finish)
                                  : finish(prim::convolve(x, weight, space, convolution)))
                          .moveAxis(-1, 1);
  return c.rank() < sums.rank() ? sums.select(0, 0) : sums;
}

Tensor im2col(Call &c) {
  Tensor x = c.tensor(0);
  Tensor patches = Windows::sliding(c, x.shape().take_back(2), {}).unfold(x, 0);
  return patches.moveAxis(-4, -1).moveAxis(-4, -1).reshape(c.shape());
}

Tensor col2im(Call &c) {
  Windows windows = Windows::sliding(c, c.shape().take_back(2), {});
  Shape shape = joined(joined(c.shape().drop_back(2), windows.innerShape()), windows.outerShape());
  return windows.fold(widen(c.tensor(0)).reshape(shape).moveAxis(-4, -1).moveAxis(-4, -1));
}

const Lowering kLowerings[] = {
    {"conv1d conv2d conv3d", [](Call &c) { return convolve(c, false); }},
    {"conv_transpose1d conv_transpose2d conv_transpose3d",
     [](Call &c) { return convolve(c, true); }},
    {"convolution _convolution", [](Call &c) { return convolve(c, c.flag("transposed")); }},
    {"im2col", im2col},
    {"col2im", col2im},
};

} // namespace

Lowerings convolutionLowerings() { return kLowerings; }

} // namespace ingot::decompose
