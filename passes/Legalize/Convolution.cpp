// The forms that a convolution runs in: as it is, where a kernel gathers the patches itself; as a
// matmul of patches; or, with few features to a group, as a sum over the window.
//
// No form multiplies an input by a zero that the filter lacks, since that would spread a NaN.

#include "Expansions.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Convolution.h"
#include "ingot/Target/CUDA/Emit.h"

using namespace mlir;
using ingot::sym::Expr;

namespace ingot::prim {
namespace {

class Convolution {
public:
  Convolution(ConvOp op, Tensor result, Target target)
      : op(op), result(result), input(result.wrap(op.getInput())),
        filter(result.wrap(op.getFilter())), target(target),
        groups(static_cast<int64_t>(op.getGroups())), channels(filter.size(-1)),
        features(sym::floorDiv(filter.size(0), groups)),
        window(filter.shape().drop_front().drop_back()),
        rows(sym::product(result.shape().drop_back())), taps(sym::product(window)) {}

  Tensor expand() {
    if (groups > 1 && estimate(features) < 8)
      return sumOverWindow();
    if (!target.isGpu() || patchesAreAView())
      return multiplyPatches();
    if (window.size() == 1)
      return asTwoDimensional();
    if (isStem())
      return foldRowsIntoChannels();
    return estimate(channels) >= 16 && cuda::hasMainLoop(op, target) ? Tensor() : multiplyPatches();
  }

private:
  bool patchesAreAView() {
    return taps == 1 && input.shape().drop_back() == result.shape().drop_back() &&
           llvm::all_of(op.getStrides(), [](int64_t stride) { return stride == 1; });
  }

  Tensor asTwoDimensional() {
    return convolve(
               input.unsqueeze(1), filter.unsqueeze(1), {1, result.size(1)},
               {{1, op.getStrides()[0]}, {0, op.getPadding()[0]}, {1, op.getDilation()[0]}, groups})
        .reshape(result.shape());
  }

  /// Large windows that overlap, on a picture's few channels.
  bool isStem() {
    return groups == 1 && window.size() == 2 && filter.numel().isConstant() &&
           channels.offset() <= 4 && (window[0] * channels).offset() > 8 && taps.offset() >= 25 &&
           window[1].offset() > 2 * op.getStrides()[1] && op.getDilation()[1] == 1;
  }

  /// Each column of a window becomes one pixel, with enough channels for tensor cores.
  Tensor foldRowsIntoChannels() {
    const Expr column = window[0] * channels, aligned = sym::ceilDiv(column, 8) * 8;
    auto widen = [&](Tensor x) {
      return pad(x.reshape(join(x.shape().take_front(3), column)),
                 join(x.shape().take_front(3), aligned), sameIndices, 0);
    };
    const ArrayRef<int64_t> strides = op.getStrides(), padding = op.getPadding();
    const Expr width = (result.size(2) - 1) * strides[1] + window[1];
    const Tensor columns = pad(
        input, {input.size(0), result.size(1), width, window[0], channels},
        [&](Sizes at) -> sym::Shape {
          return {at[0], at[1] * strides[0] + at[3] * op.getDilation()[0] - padding[0],
                  at[2] - padding[1], at[4]};
        },
        0);
    return convolve(widen(columns), widen(filter.transpose(1, 2).unsqueeze(1)),
                    result.shape().slice(1, 2), {{1, strides[1]}, {0, 0}, {1, 1}});
  }

  /// [rows, taps, groups, channels]
  Tensor patches() {
    size_t spatial = window.size();
    auto source = [&](Sizes at) {
      sym::Shape indices{at.front()};
      for (size_t i = 0; i < spatial; ++i)
        indices.push_back(at[1 + i] * op.getStrides()[i] +
                          at[1 + spatial + i] * op.getDilation()[i] - op.getPadding()[i]);
      indices.push_back(at.back());
      return indices;
    };
    return pad(input, join(join(result.shape().drop_back(), window), input.size(-1)), source, 0)
        .reshape({rows, taps, groups, channels});
  }

  Tensor sumOverWindow() {
    Expr depth = taps * channels;
    Tensor x = patches().transpose(1, 2).reshape({rows, groups, 1, depth});
    // Neighbouring features are computed together, so their weights should be neighbours too.
    Tensor weights = filter.reshape({groups, features, depth}).moveAxis(2, 0).pack().moveAxis(0, 2);
    return reduce(Combiner::Sum, x.to(result.dtype()) * weights.to(result.dtype()), {-1})
        .reshape(result.shape());
  }

  Tensor multiplyPatches() {
    Tensor x = patches().permute({2, 0, 1, 3}),
           weights = filter.reshape({groups, features, taps, channels});
    // The sum runs over channels fastest only where they are next to each other in memory.
    std::optional<StridedView> layout = asStrided(input.value());
    bool planar = layout && layout->strides.back() != 1 && taps != 1;
    if (planar) {
      x = x.transpose(2, 3);
      weights = weights.transpose(2, 3);
    }
    Expr depth = taps * channels;
    x = x.reshape({groups, rows, depth});
    weights = weights.reshape({groups, features, depth});
    if (target.isGpu()) {
      // TMA needs rows that are a multiple of 16 bytes long.
      x = pad(x, {groups, rows, sym::ceilDiv(depth, 8) * 8}, sameIndices, 0);
      weights = pad(weights, {groups, features, x.size(2)}, sameIndices, 0);
    } else if (planar) {
      // Stored tap by tap, the patches are copies of whole rows of the picture.
      Tensor planes = x.transpose(1, 2).reshape(join({groups, depth}, result.shape().drop_back()));
      x = planes.pack().reshape({groups, depth, rows}).transpose(1, 2);
    }
    return matmul(x, weights).transpose(0, 1).reshape(result.shape());
  }

  ConvOp op;
  Tensor result, input, filter;
  Target target;
  int64_t groups;
  Expr channels, features; ///< In a group
  Sizes window;
  Expr rows, taps;
};

} // namespace

Tensor expandConvolution(ConvOp op, Tensor result, Target target) {
  return Convolution(op, result, target).expand();
}

} // namespace ingot::prim
