// The gradients of matrix products, convolution and attention. Their operands keep the type that
// the forward pass multiplies in, so a 16-bit model stays on tensor cores.

#include "Step.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Convolution.h"
#include "ingot/Passes/Attention.h"

using namespace mlir;
using ingot::sym::Expr;
using ingot::sym::Shape;

namespace ingot::autodiff {
namespace {

/// `x` in `dtype`. A gradient that was widened from that type is taken as it was, views and all.
Tensor narrowed(Tensor x, DType dtype) {
  Operation *op = x.value().getDefiningOp();
  if (auto view = dyn_cast_or_null<ViewOp>(op); view && x.dtype() != dtype)
    return narrowed(x.wrap(view.getSource()), dtype).view(x.shape(), [&](Sizes) {
      return Shape(view.getMap());
    });
  auto cast = dyn_cast_or_null<CastOp>(op);
  return cast && dtypeOf(cast.getSource()) == dtype ? x.wrap(cast.getSource()) : x.to(dtype);
}

Tensor transposed(Tensor x) { return x.transpose(-1, -2); }

/// `matmul(lhs, rhs)`, computed in the order that `like` has in memory, so that the gradient of a
/// transposed weight needs no transposing.
Tensor productLike(Tensor like, Tensor lhs, Tensor rhs) {
  std::optional<StridedView> layout = asStrided(like.value());
  if (layout && layout->strides.end()[-2] == 1 && layout->strides.back() != 1)
    return transposed(matmul(rhs, lhs).to(like.dtype()));
  return matmul(lhs, rhs).to(like.dtype());
}

class Convolution {
public:
  Convolution(ConvOp op, Step &s)
      : op(op), input(s.operand(0)), filter(s.operand(1)), grad(narrowed(s.grad, input.dtype())),
        groups(static_cast<int64_t>(op.getGroups())), channels(filter.size(-1)),
        features(sym::floorDiv(filter.size(0), groups)), window(spaceOf(filter)) {}

  Tensor ofInput() const {
    Stepping stepping{llvm::to_vector(op.getStrides()), llvm::to_vector(op.getPadding()),
                      llvm::to_vector(op.getDilation()), groups};
    return convolveTransposed(grad, filter, spaceOf(input), stepping,
                              [&](Tensor sums) { return sums.to(input.dtype()); });
  }

  /// The product of the gradient and the patches, summed over every place of every image.
  Tensor ofFilter() const {
    size_t spatial = window.size();
    auto source = [&](Sizes at) {
      Shape indices{at.front()};
      for (size_t i = 0; i < spatial; ++i)
        indices.push_back(at[1 + i] * op.getStrides()[i] +
                          at[2 + spatial + i] * op.getDilation()[i] - op.getPadding()[i]);
      return joined(indices, at[1 + spatial] * channels + at.back());
    };
    Sizes places = grad.shape().drop_back();
    Expr rows = sym::product(places);
    Tensor patches =
        pad(input, joined(joined(joined(places, Expr(groups)), window), channels), source, 0)
            .reshape({rows, groups, sym::product(window) * channels});
    return matmul(grad.reshape({rows, groups, features}).permute({1, 2, 0}),
                  patches.permute({1, 2, 0}))
        .to(filter.dtype())
        .reshape(filter.shape());
  }

private:
  static Sizes spaceOf(Tensor x) { return x.shape().drop_front().drop_back(); }

  mutable ConvOp op;
  Tensor input, filter, grad;
  int64_t groups;
  Expr channels, features; ///< In a group
  Sizes window;
};

} // namespace

void differentiate(MatmulOp, Step &s) {
  Tensor lhs = s.operand(0), rhs = s.operand(1), g = narrowed(s.grad, lhs.dtype());
  // The weight's gradient comes first, so that what it reads of the forward pass is freed sooner.
  if (s.needs(1))
    s.give(1, productLike(rhs, transposed(g), transposed(lhs)));
  if (s.needs(0))
    s.give(0, productLike(lhs, g, transposed(rhs)));
}

void differentiate(GroupedMatmulOp op, Step &s) {
  Tensor lhs = s.operand(0), rhs = s.operand(1), g = narrowed(s.grad, lhs.dtype());
  if (s.needs(0))
    s.give(0, g.wrap(GroupedMatmulOp::create(g.getBuilder(), lhs.type().with(s.result.dtype()),
                                             g.value(), transposed(rhs).value(), op.getEnds())));
  if (!s.needs(1))
    return;
  // Each group multiplies all rows, with zeros for those of the others.
  Tensor ends = s.operand(2).to(DType::I64);
  Tensor starts = pad(ends, ends.shape(), [](Sizes at) { return Shape{at[0] - 1}; }, 0);
  Tensor row = iota(g.getBuilder(), g.size(0), [](Sizes at) { return at[0]; });
  Tensor own = ((starts.unsqueeze(1) <= row) & (row < ends.unsqueeze(1))).unsqueeze(2);
  s.give(1, productLike(rhs, transposed(where(own, g, 0)), transposed(where(own, lhs, 0))));
}

void differentiate(ConvOp op, Step &s) {
  Convolution convolution(op, s);
  if (s.needs(1))
    s.give(1, convolution.ofFilter());
  if (s.needs(0))
    s.give(0, convolution.ofInput());
}

void differentiate(AttentionOp op, Step &s) {
  bool ofMask = op.getMask() && s.needs(3);
  AttentionGradients gradients = attentionGradients(op, s.grad, ofMask);
  s.give(0, gradients.query);
  s.give(1, gradients.key);
  s.give(2, gradients.value);
  if (ofMask)
    s.give(3, gradients.mask);
}

} // namespace ingot::autodiff
