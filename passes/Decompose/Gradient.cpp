// The backward operators of Core ATen, which appear in graphs that were differentiated before
// export.

#include "Lowering.h"
#include "Windows.h"

namespace ingot::decompose {
namespace {

Tensor softmaxBackward(Call &c) {
  Tensor grad = atLeast1D(c.floating(0)), p = c.floating("output");
  return p * (grad - sum(grad * p, {c.axis("dim", grad.rank())}, true));
}

Tensor logSoftmaxBackward(Call &c) {
  Tensor grad = atLeast1D(c.floating(0));
  return grad - exp(c.floating("output")) * sum(grad, {c.axis("dim", grad.rank())}, true);
}

Tensor dropoutBackward(Call &c) { return c.floating(0) * c.floating("mask") * c.real("scale"); }

Tensor averagePoolBackward(Call &c) {
  Tensor grad = c.floating(0);
  Sizes input = c.shape().take_back(2), output = grad.shape().take_back(2);
  Windows windows =
      c.has("kernel_size") ? Windows::sliding(c, input, output) : Windows::adaptive(input, output);
  Tensor shares = (grad / windows.divisors(c, grad)).unsqueeze(-1).unsqueeze(-1);
  return windows.fold(shares.expand(joined(grad.shape(), windows.innerShape())));
}

Tensor maxPoolBackward(Call &c) {
  auto planes = [](Tensor x) { return flatten(x, x.rank() - 2, x.rank()); };
  Tensor grad = planes(c.floating(0)), zeros = planes(c.full(c.shape(), grad.dtype(), 0));
  return scatterAlong(zeros, -1, planes(c.tensor("indices")), grad, Combiner::Sum)
      .reshape(c.shape());
}

Tensor embeddingBackward(Call &c) {
  Tensor indices = flatten(c.as("indices", DType::I64)).unsqueeze(1);
  Tensor grad = c.floating(0).reshape({indices.size(0), c.shape()[1]});
  auto perRow = [&](Tensor values) {
    return scatterAlong(c.full({c.shape()[0], values.size(1)}, grad.dtype(), 0), 0,
                        indices.expand(values.shape()), values, Combiner::Sum);
  };
  Tensor totals = perRow(where(eq(indices, c.as("padding_idx", DType::I64)), 0, grad));
  return c.flag("scale_grad_by_freq") ? totals / maximum(perRow(fullLike(indices, 1)), 1) : totals;
}

/// The gradient of the weight of `convolution`, which took `input` to something like `grad`.
Tensor weightGradient(const Convolution &convolution, Tensor input, Tensor grad, Sizes shape) {
  // The batch is summed over, so it takes the place of the channels, and each group's channels take
  // that of the batch. The gradient slides over the input with the stride as its dilation.
  Expr batch = input.size(0), channels = shape[1];
  Sizes space = input.shape().drop_front(2);
  Tensor swapped = input.view(joined({channels, batch * convolution.groups}, space), [&](Sizes at) {
    return joined({mod(at[1], batch), floorDiv(at[1], batch) * channels + at[0]}, at.drop_front(2));
  });
  Convolution sliding = convolution;
  std::swap(sliding.stride, sliding.dilation);
  return sliding.forward(swapped, grad.transpose(0, 1), shape.drop_front(2)).transpose(0, 1);
}

Tensors convolutionBackward(Call &c) {
  Tensor grad = c.tensor(0), input = c.tensor("input"), weight = c.tensor("weight");
  Convolution convolution(c, weight);
  Sizes space = input.shape().drop_front(2);
  Tensor bias = sum(flatten(grad.transpose(0, 1), 1, grad.rank()), {1});
  if (c.flag("transposed"))
    return {convolution.forward(grad, weight, space),
            weightGradient(convolution, grad, input, weight.shape()), bias};
  return {convolution.transposed(grad, weight, space),
          weightGradient(convolution, input, grad, weight.shape()), bias};
}

/// `x` is seen as `rows`, each of which was normalized along `inner`. The weight and the bias have
/// the shape `parameters`, and broadcast along `outer`.
Tensors normBackward(Call &c, Sizes rows, Axes inner, Sizes parameters, Axes outer) {
  Shape kept(rows);
  for (int64_t axis : inner)
    kept[axis] = 1;
  Tensor grad = c.floating(0).reshape(rows), inverse = c.floating("rstd").reshape(kept);
  Tensor unit = (c.floating("input").reshape(rows) - c.floating("mean").reshape(kept)) * inverse;
  Tensor weighted = c.has("weight") ? grad * c.floating("weight").reshape(parameters) : grad;
  Tensor input = inverse * (weighted - mean(weighted, inner, true) -
                            unit * mean(weighted * unit, inner, true));
  return {input.reshape(c.tensor("input").shape()), sum(grad * unit, outer), sum(grad, outer)};
}

Tensors layerNormBackward(Call &c) {
  Sizes shape = c.tensor("input").shape();
  int64_t first = shape.size() - c.exprs("normalized_shape").size();
  return normBackward(c, shape, axesFrom(first, shape.size()), shape.drop_front(first),
                      axesFrom(0, first));
}

Tensors groupNormBackward(Call &c) {
  Expr groups = c.expr("group"), each = floorDiv(c.expr("C"), groups);
  Tensors results = normBackward(c, {c.expr("N"), groups, each, c.expr("HxW")}, {2, 3},
                                 {groups, each, 1}, {0, 3});
  return {results[0], flatten(results[1]), flatten(results[2])};
}

const Lowering kLowerings[] = {
    {"detach_copy", [](Call &c) { return c.tensor(0); }},
    {"_softmax_backward_data", softmaxBackward},
    {"_log_softmax_backward_data", logSoftmaxBackward},
    {"native_dropout_backward", dropoutBackward},
    {"avg_pool2d_backward _adaptive_avg_pool2d_backward", averagePoolBackward},
    {"max_pool2d_with_indices_backward", maxPoolBackward},
    {"embedding_dense_backward", embeddingBackward},
    {"convolution_backward", convolutionBackward},
    {"native_layer_norm_backward", layerNormBackward},
    {"native_group_norm_backward", groupNormBackward},
};

} // namespace

Lowerings gradientLowerings() { return kLowerings; }

} // namespace ingot::decompose
