// Builds convolutions and their transposes, in the layouts of `prim.conv`.

#ifndef INGOT_DIALECT_PRIM_CONVOLUTION_H
#define INGOT_DIALECT_PRIM_CONVOLUTION_H

#include "ingot/Dialect/Prim/Tensor.h"

namespace ingot::prim {

/// How a window moves over each spatial axis. `padding` is that before the axis.
struct Stepping {
  llvm::SmallVector<int64_t> stride, padding, dilation;
  int64_t groups = 1;
};

/// `space` is the result's spatial shape. The result has the accumulation type.
Tensor convolve(Tensor input, Tensor filter, Sizes space, const Stepping &stepping);

/// The transpose of `convolve` with that filter, and so its input's gradient. The sums come in
/// parts that are then interleaved. `finish` is applied to each part, whose last axis is the
/// result's, so that a bias or a cast can join the kernel that computes it.
Tensor convolveTransposed(Tensor input, Tensor filter, Sizes space, const Stepping &stepping,
                          llvm::function_ref<Tensor(Tensor)> finish);

} // namespace ingot::prim

#endif
