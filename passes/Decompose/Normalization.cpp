// Layer, RMS, group, instance, batch and weight normalization.

#include "Formulas.h"
#include "Lowering.h"

namespace ingot::decompose {
namespace {

struct Moments {
  Moments(Tensor x, Axes axes)
      : center(mean(x, axes, true)), variance(mean(square(x - center), axes, true)) {}

  Tensor center, variance;
};

/// The `native_` operators also return the mean and the inverse deviation.
Tensors withStatistics(Call &c, Tensor result, Tensor x, Axes axes) {
  if (c.numResults() == 1)
    return {result};
  Moments moments(x, axes);
  // Eager leaves the mean of no elements at 0.
  Tensor center = isEmpty(x) ? fullLike(moments.center, 0) : moments.center;
  return {result, center.reshape(c.shape(1)),
          rsqrt(moments.variance + c.real("eps")).reshape(c.shape(2))};
}

Tensors layerNorm(Call &c) {
  Tensor x = c.floating(0);
  int64_t count = c.exprs("normalized_shape").size();
  Tensor result =
      affine(normalize(x, count, c.real("eps"), true), c.tensor("weight"), c.tensor("bias"));
  return withStatistics(c, result, x, axesFrom(-count, 0));
}

Tensors rmsNorm(Call &c) {
  Tensor x = c.floating(0);
  int64_t count = c.exprs("normalized_shape").size();
  double epsilon = c.real("eps", epsilonOf(x.dtype()));
  return {affine(normalize(x, count, epsilon, false), c.tensor("weight"), {}),
          rsqrt(mean(square(x), axesFrom(-count, 0), true) + epsilon)};
}

Tensor perChannel(Call &c, Key key) {
  return alongAxis(c.has(key) ? c.as(key, c.floating(0).dtype()) : Tensor(), 1, c.rank());
}

Tensor channelAffine(Call &c, Tensor x) {
  return affine(x, perChannel(c, "weight"), perChannel(c, "bias"));
}

Tensors groupNorm(Call &c) {
  Tensor x = c.floating(0);
  Expr groups = c.expr("num_groups", c.expr("group"));
  Expr each = floorDiv(x.size(1), groups) * sym::product(x.shape().drop_front(2));
  Tensor rows = x.reshape({x.size(0), groups, each});
  Tensor result = channelAffine(c, normalize(rows, 1, c.real("eps"), true).reshape(x.shape()));
  return withStatistics(c, result, rows, {2});
}

bool hasRunningStatistics(Call &c) {
  return expect(c.has("running_mean") && c.has("running_var"), "running statistics");
}

/// One multiplication and one addition for each element, which fit a convolution's epilogue.
Tensor byRunningStatistics(Call &c) {
  Tensor scale = 1 / sqrt(perChannel(c, "running_var") + c.real("eps"));
  scale = affine(scale, perChannel(c, "weight"), {});
  Tensor shift = affine(-perChannel(c, "running_mean"), scale, perChannel(c, "bias"));
  return c.floating(0) * scale + shift;
}

Tensor instanceNorm(Call &c) {
  if (!c.flag("use_input_stats"))
    return hasRunningStatistics(c) ? byRunningStatistics(c) : Tensor();
  return channelAffine(c, normalize(c.floating(0), c.rank() - 2, c.real("eps"), true));
}

/// Functionalization has already spelled out the update of the running statistics.
Tensors batchNorm(Call &c) {
  bool training = c.flag("training", c.name() == "_batch_norm_with_update");
  if (!training && !hasRunningStatistics(c))
    return {};
  // Outside training, the statistics that eager returns are empty on a CPU and these on a GPU.
  if (!training)
    return {byRunningStatistics(c), c.floating("running_mean"),
            rsqrt(c.floating("running_var") + c.real("eps"))};
  Tensor x = c.floating(0);
  Moments moments(x, allButChannels(x));
  Tensor inverse = 1 / sqrt(moments.variance + c.real("eps"));
  return {channelAffine(c, (x - moments.center) * inverse), flatten(moments.center),
          flatten(inverse)};
}

Tensor weightNorm(Call &c) {
  Tensor direction = c.floating("v");
  Integers others = axesFrom(0, direction.rank());
  // -1 stands for the norm of the whole tensor.
  if (c.integer("dim") != -1)
    llvm::erase(others, c.axis("dim", direction.rank()));
  return direction * (c.floating("g") / vectorNorm(direction, 2, others, true));
}

const Lowering kLowerings[] = {
    {"layer_norm native_layer_norm", layerNorm},
    {"rms_norm _fused_rms_norm", rmsNorm},
    {"group_norm native_group_norm", groupNorm},
    {"instance_norm", instanceNorm},
    {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
     "_batch_norm_no_update _batch_norm_with_update",
     batchNorm},
    {"_weight_norm", weightNorm},
};

} // namespace

Lowerings normalizationLowerings() { return kLowerings; }

} // namespace ingot::decompose
