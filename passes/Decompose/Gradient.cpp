// The backward operators, which appear in graphs that were differentiated before export.

#include "Lowering.h"
#include "Slopes.h"
#include "Windows.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Attention.h"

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
  Windows windows = Windows::pooling(c, c.shape().take_back(2), grad.shape().take_back(2));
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
  Tensor grad = c.floating(0).reshape({indices.size(0), c.size(1)});
  auto perRow = [&](Tensor values) {
    return scatterAlong(c.full({c.size(0), values.size(1)}, grad.dtype(), 0), 0,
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
  convolution.confirm(c, input, weight, grad.shape().drop_front(2), c.flag("transposed"));
  if (!c.mayUnroll(*llvm::max_element(convolution.stride)))
    return {};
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

//===- Activations ----------------------------------------------------------------------------===//

/// The second argument is the activation's input or its result.
template <Tensor (*slope)(Tensor)>
Tensor bySlope(Call &c) {
  return c.floating(0) * slope(c.floating(1));
}

Tensor tanhSlope(Tensor y) { return 1 - square(y); }
Tensor sigmoidSlope(Tensor y) { return (1 - y) * y; }
Tensor hardSigmoidSlope(Tensor x) { return where((x > -3) & (x < 3), fullLike(x, 1.0 / 6), 0); }
Tensor hardSwishSlope(Tensor x) { return where(x <= -3, 0, where(x < 3, x / 3 + 0.5, 1)); }

Tensor geluBackward(Call &c) {
  return c.floating(0) * geluSlope(c.floating(1), c.string("approximate") == "tanh");
}

Tensor thresholdBackward(Call &c) {
  return where(c.floating(1) <= c.floating("threshold"), 0, c.floating(0));
}

Tensor hardTanhBackward(Call &c) {
  Tensor x = c.floating(1);
  return where((x <= c.floating("min_val")) | (x >= c.floating("max_val")), 0, c.floating(0));
}

Tensor leakyBackward(Call &c) {
  return where(c.floating(1) > 0, c.floating(0), c.floating(0) * c.floating("negative_slope"));
}

//===- Views ----------------------------------------------------------------------------------===//

Tensor placeAlong(Call &c, Tensor grad, int64_t axis, Expr start, Expr step) {
  Expr size = c.size(axis);
  start = min(max(start + size * isLess(start, 0), 0), size);
  auto source = [&](Sizes at) {
    return joined(replaced(at, axis, floorDiv(at[axis] - start, step)),
                  mod(at[axis] - start, step));
  };
  return pad(grad.unsqueeze(-1), c.shape(), source, 0);
}

Tensor sliceBackward(Call &c) {
  return placeAlong(c, c.tensor(0), c.axis("dim", c.rank()), c.expr("start"), c.expr("step"));
}

Tensor selectBackward(Call &c) {
  int64_t axis = c.axis("dim", c.rank());
  return placeAlong(c, c.tensor(0).unsqueeze(axis), axis, c.expr("index"), 1);
}

//===- Losses and norms -----------------------------------------------------------------------===//

Tensor squaredErrorBackward(Call &c) {
  Tensor slope = 2 * (c.floating(1) - c.floating(2));
  if (reductionOf(c) == Reduction::Mean)
    slope = slope / sizeLike(slope, slope.numel());
  return slope * c.floating(0);
}

Tensor likelihoodBackward(Call &c) {
  DType math = computeType(c.dtype());
  int64_t axis = c.rank() > 1;
  Shape rows = replaced(c.shape(), axis, 1);
  Tensor target = c.as("target", DType::I64).reshape(rows), grad = -c.as(0, math);
  if (reductionOf(c) == Reduction::None)
    grad = grad.reshape(rows);
  if (reductionOf(c) == Reduction::Mean)
    grad = grad / c.as("total_weight", math);
  grad = affine(grad, alongAxis(c.tensor("weight"), axis, c.rank()), {});
  Tensor counted = ne(target, c.as("ignore_index", DType::I64));
  return where(counted & eq(positions(c.tensor("self"), axis), target), grad, 0);
}

Tensors batchNormBackward(Call &c) {
  Tensor grad = c.floating(0), x = c.floating("input");
  auto perChannel = [&](Key key) { return alongAxis(c.floating(key), 1, x.rank()); };
  bool training = c.flag("train");
  if (!expect(training ? c.has("save_mean") && c.has("save_invstd")
                       : c.has("running_mean") && c.has("running_var"),
              "the statistics that it normalized by"))
    return {};
  Tensor inverse =
      training ? perChannel("save_invstd") : rsqrt(perChannel("running_var") + c.real("eps"));
  Tensor unit = (x - perChannel(training ? "save_mean" : "running_mean")) * inverse;
  Integers axes = allButChannels(x);
  Tensor rest =
      training ? grad - mean(grad, axes, true) - unit * mean(grad * unit, axes, true) : grad;
  return {rest * affine(inverse, perChannel("weight"), {}), sum(grad * unit, axes),
          sum(grad, axes)};
}

/// Returns the new running statistics, where other forms write them.
Tensors functionalBatchNorm(Call &c) {
  Tensors results = (*findLowering("native_batch_norm.default"))(c);
  if (c.refused())
    return {};
  results.append({c.floating("running_mean"), c.floating("running_var")});
  if (!c.flag("training"))
    return results;
  Tensor x = c.floating(0);
  Integers axes = allButChannels(x);
  Tensor variance =
      sum(square(x - mean(x, axes, true)), axes) / sizeLike(x, countAlong(x, axes) - 1);
  double momentum = c.real("momentum");
  results[3] = results[3] * (1 - momentum) + results[1] * momentum;
  results[4] = results[4] * (1 - momentum) + variance * momentum;
  return results;
}

//===- Attention ------------------------------------------------------------------------------===//

Tensor attended(Call &c) { return (*findLowering("scaled_dot_product_attention.default"))(c)[0]; }

Tensors attentionAndLogSumExp(Call &c) {
  if (!c.isUsed(1))
    return {attended(c)};
  Tensor query = c.tensor("query"), key = c.tensor("key");
  Expr heads = query.size(1), sharing = floorDiv(heads, key.size(1));
  Tensor scores =
      matmul(query, viewAlong(key, 1, heads, [&](Expr h) { return floorDiv(h, sharing); }));
  scores =
      c.has("scale") ? scores * c.real("scale") : scores * rsqrt(sizeLike(scores, key.size(3)));
  scores = affine(scores, {}, c.tensor("attn_mask"));
  if (c.flag("is_causal"))
    scores = where(positions(scores, 3) <= positions(scores, 2), scores, -kInfinity);
  return {attended(c), logSumExp(scores, {3})};
}

/// Reads neither `out` nor `logsumexp`, which some versions of PyTorch export wrongly.
Tensors attentionBackward(Call &c) {
  Tensor result = attended(c);
  if (c.refused())
    return {};
  auto op = lookThroughViews(genericElement(result.value())).tensor.getDefiningOp<AttentionOp>();
  if (!op || op.getQuery() != c.tensor("query").value())
    return {c.refuse("where there is no key, or the depth is dynamic")};
  AttentionGradients gradients = attentionGradients(op, c.tensor(0).transpose(1, 2), false);
  return {gradients.query, gradients.key, gradients.value};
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
    {"tanh_backward", bySlope<tanhSlope>},
    {"sigmoid_backward", bySlope<sigmoidSlope>},
    {"silu_backward", bySlope<siluSlope>},
    {"hardsigmoid_backward", bySlope<hardSigmoidSlope>},
    {"hardswish_backward", bySlope<hardSwishSlope>},
    {"gelu_backward", geluBackward},
    {"threshold_backward", thresholdBackward},
    {"hardtanh_backward", hardTanhBackward},
    {"leaky_relu_backward", leakyBackward},
    {"slice_backward", sliceBackward},
    {"select_backward", selectBackward},
    {"mse_loss_backward", squaredErrorBackward},
    {"nll_loss_backward nll_loss2d_backward", likelihoodBackward},
    {"native_batch_norm_backward", batchNormBackward},
    {"_native_batch_norm_legit_functional", functionalBatchNorm},
    {"_scaled_dot_product_flash_attention_for_cpu.default", attentionAndLogSumExp},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", attentionBackward},
};

} // namespace

Lowerings gradientLowerings() { return kLowerings; }

} // namespace ingot::decompose
