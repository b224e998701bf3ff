// Windows that slide over the last axes of a tensor, for pooling and convolution.

#ifndef INGOT_PASSES_DECOMPOSE_WINDOWS_H
#define INGOT_PASSES_DECOMPOSE_WINDOWS_H

#include "Formulas.h"

#include "ingot/Dialect/Prim/Convolution.h"

namespace ingot::decompose {

struct Convolution : prim::Stepping {
  /// From the arguments `stride`, `padding`, `dilation` and `groups`.
  Convolution(Call &call, Tensor weight);

  /// Refuses the call unless `input`, with a batch axis, can give a result of the spatial shape
  /// `space`.
  void confirm(Call &call, Tensor input, Tensor weight, Sizes space, bool transposed) const;

  /// These take and give PyTorch's layouts with a batch axis, and give the accumulation type.
  /// `space` is the result's spatial shape.
  Tensor forward(Tensor input, Tensor weight, Sizes space) const;
  Tensor transposed(Tensor input, Tensor weight, Sizes space) const;
};

/// The windows along one axis.
struct WindowAxis {
  /// Where element `offset` of window `window` lies. It is off the axis if there is no such
  /// element.
  std::function<Expr(Expr window, Expr offset)> position;
  /// What an average over the window divides by.
  std::function<Expr(Expr window)> divisor;
  Expr count, length;
};

class Windows {
public:
  /// From the arguments `kernel_size`, `stride`, `padding`, `dilation`, `ceil_mode` and
  /// `count_include_pad`. Without an `output`, there are as many windows as fit.
  static Windows sliding(Call &call, Sizes input, Sizes output);
  /// Windows that split `input` as evenly as they can.
  static Windows adaptive(Sizes input, Sizes output);

  /// Whichever of those two a pooling operator has.
  static Windows pooling(Call &call, Sizes input, Sizes output) {
    return call.has("kernel_size") ? sliding(call, input, output) : adaptive(input, output);
  }

  /// [..., input...] becomes [..., output..., window...].
  Tensor unfold(Tensor x, Operand fill) const;
  /// The adjoint of `unfold`: it adds up the elements that came from one place.
  Tensor fold(Tensor windows) const;
  /// The axes that `unfold` adds.
  Integers innerAxes() const { return axesFrom(-std::ssize(axes), 0); }
  Shape innerShape() const;
  Shape outerShape() const;
  /// What an average divides each window by, with the dtype of `x`.
  Tensor divisors(Call &call, Tensor x) const;

private:
  Shape sourceOf(Sizes at) const;

  Shape input;
  llvm::SmallVector<WindowAxis, 3> axes;
};

} // namespace ingot::decompose

#endif
