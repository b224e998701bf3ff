// A convolution as a matrix product. A is never written out: its rows are the patches of a batch
// of images with channels last, and k runs over the window's rows, its columns and the channels.

#pragma once

#include "Vec.cuh"

struct PatchAxis {
  int input, output;
  int window, stride, padding, dilation;
};

struct Patches {
  int channels;
  PatchAxis y, x;

  struct Corner {
    int image, y, x;
  };

  /// Where patch `row` starts, which may be in the padding.
  INLINE Corner corner(u32 row) const {
    const u32 line = row / x.output;
    return {int(line / y.output), int(line % y.output) * y.stride - y.padding,
            int(row % x.output) * x.stride - x.padding};
  }

  struct Tap {
    int y, x, channel;
  };

  /// Where element `k` of a patch lies, from its corner.
  INLINE Tap tap(u32 k) const {
    const u32 pixel = k / channels;
    return {int(pixel / x.window) * y.dilation, int(pixel % x.window) * x.dilation,
            int(k % channels)};
  }

  INLINE int depth() const { return y.window * x.window * channels; }
};
