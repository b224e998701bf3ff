// A convolution as a matrix product. A is never written out: its rows are the patches of a batch
// of images with channels last, and k runs over the window's rows, its columns and the channels.
// With groups, each tile of the result lies within one, and its A has only that group's channels.

#pragma once

#include "Vec.cuh"

struct PatchAxis {
  int input, output;
  int window, stride, padding, dilation;
};

struct Patches {
  int groups;
  int channels, features; ///< In a group
  PatchAxis y, x;

  INLINE int pitch() const { return groups * channels; }
  INLINE int groupOf(u32 feature) const { return groups == 1 ? 0 : feature / features; }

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
  INLINE Tap tap(int group, u32 k) const {
    const u32 pixel = k / channels;
    return {int(pixel / x.window) * y.dilation, int(pixel % x.window) * x.dilation,
            group * channels + int(k % channels)};
  }

  INLINE int depth() const { return y.window * x.window * channels; }
};
