// Activation functions and softmax.

#include "Formulas.h"
#include "Lowering.h"
#include "Random.h"

#include <numbers>

namespace ingot::decompose {
namespace {

template <Tensor (*formula)(Tensor)>
Tensor onFloats(Call &c) {
  return formula(c.floating(0));
}

Tensor silu(Tensor x) { return x / (1 + exp(-x)); }
Tensor mish(Tensor x) { return x * tanh(log1p(exp(x))); }
Tensor hardSigmoid(Tensor x) { return clamp(x + 3, 0, 6) / 6; }
Tensor hardSwish(Tensor x) { return x * clamp(x + 3, 0, 6) / 6; }

Tensor selu(Tensor x) { return where(x > 0, x * kSeluScale, expm1(x) * (kSeluAlpha * kSeluScale)); }

Tensor anyGelu(Call &c) {
  Tensor x = c.floating(0);
  if (c.string("approximate") != "tanh")
    return gelu(x);
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(slope * (x + 0.044715 * (square(x) * x))));
}

Tensor elu(Call &c) {
  Tensor x = c.floating(0);
  return scaled(c, where(x > 0, x, scaled(c, expm1(scaled(c, x, "input_scale")), "alpha")),
                "scale");
}

Tensor celu(Call &c) {
  Tensor x = c.floating(0), alpha = c.floating("alpha");
  return where(x > 0, x, alpha * expm1(x / alpha));
}

Tensor leaky(Tensor x, Tensor slope) { return where(x > 0, x, x * slope); }

Tensor prelu(Call &c) {
  Tensor x = c.floating(0), weight = c.floating("weight");
  return leaky(x, weight.numel() == 1 ? weight.reshape({}) : alongAxis(weight, 1, x.rank()));
}

Tensor rrelu(Call &c) {
  Tensor x = c.floating(0), lower = c.floating("lower"), upper = c.floating("upper");
  return leaky(x,
               c.flag("training") ? lower + (upper - lower) * uniformLike(x) : (lower + upper) / 2);
}

Tensor hardTanh(Call &c) {
  Tensor x = c.tensor(0);
  return clamp(x, c.as("min_val", x.dtype()), c.as("max_val", x.dtype()));
}

Tensor threshold(Call &c) {
  Tensor x = c.widened(0);
  return where(x <= c.widened("threshold"), c.widened("value"), x);
}

Tensor softPlus(Call &c) {
  Tensor x = c.floating(0), steep = scaled(c, x, "beta");
  return where(steep > c.floating("threshold"), x, log1p(exp(steep)) / c.floating("beta"));
}

Tensor hardShrink(Call &c) {
  Tensor x = c.tensor(0);
  return where(abs(x) <= c.as("lambd", x.dtype()), 0, x);
}

Tensor softShrink(Call &c) {
  Tensor x = c.floating(0), limit = c.floating("lambd");
  return where(abs(x) <= limit, 0, x - copySign(limit, x));
}

Tensor glu(Call &c) {
  Tensor x = c.floating(0);
  int64_t axis = c.axis("dim", x.rank());
  Expr half = c.size(axis);
  expectEqual(x.size(axis), 2 * half, c.shape());
  return x.slice(axis, 0, half) * sigmoid(x.slice(axis, half, half));
}

Tensors nativeDropout(Call &c) {
  if (!c.flag("train", true) || c.real("p") == 0)
    return {c.tensor(0), c.full(c.shape(), DType::Bool, 1)};
  Tensor kept = chanceLike(c.tensor(0), 1 - c.real("p"));
  return {dropout(c.floating(0), kept, c.real("p")), kept};
}

/// A `dtype` argument, which is also the result's, casts the input first.
Tensor logits(Call &c) { return atLeast1D(widen(c.as(0, c.dtype()))); }

template <Tensor (*formula)(Tensor, int64_t)>
Tensor alongDim(Call &c) {
  Tensor x = logits(c);
  return formula(x, c.axis("dim", x.rank()));
}

Tensor safeSoftmax(Tensor x, int64_t axis) {
  return where(reduce(Combiner::Min, eq(x, -kInfinity), {axis}, true), 0, softmax(x, axis));
}

const Lowering kLowerings[] = {
    {"relu", [](Call &c) { return relu(c.tensor(0)); }},
    {"relu6", [](Call &c) { return clamp(c.tensor(0), 0, 6); }},
    {"leaky_relu", [](Call &c) { return leaky(c.floating(0), c.floating("negative_slope")); }},
    {"prelu", prelu},
    {"_prelu_kernel", [](Call &c) { return leaky(c.floating(0), c.floating("weight")); }},
    {"rrelu", rrelu},
    {"elu", elu},
    {"celu", celu},
    {"selu", onFloats<selu>},
    {"gelu", anyGelu},
    {"silu", onFloats<silu>},
    {"mish", onFloats<mish>},
    {"sigmoid special_expit", onFloats<sigmoid>},
    {"log_sigmoid", onFloats<logSigmoid>},
    {"hardsigmoid", onFloats<hardSigmoid>},
    {"hardswish", onFloats<hardSwish>},
    {"hardtanh", hardTanh},
    {"threshold", threshold},
    {"softplus", softPlus},
    {"hardshrink", hardShrink},
    {"softshrink", softShrink},
    {"glu", glu},
    {"native_dropout", nativeDropout},
    {"softmax _softmax special_softmax", alongDim<softmax>},
    {"log_softmax _log_softmax special_log_softmax", alongDim<logSoftmax>},
    {"_safe_softmax", alongDim<safeSoftmax>},
};

} // namespace

Lowerings activationLowerings() { return kLowerings; }

} // namespace ingot::decompose
