// Eager's derivatives, for the operators whose formulas in passes/Decompose would give others. Each
// rule gives something that is differentiated in the operator's place.

#include "OperatorGradients.h"

#include "../Decompose/Slopes.h"
#include "../Decompose/Windows.h"

#include <cmath>
#include <numbers>

namespace ingot::autodiff {
namespace {

using namespace decompose;
using namespace std::numbers;
using Results = llvm::ArrayRef<Tensor>;

/// Has the derivative `slope` with respect to `x`.
Tensor sloped(Tensor x, Tensor slope) { return x * held(slope); }

/// For a function y of one float x.
template <Tensor (*slope)(Tensor x, Tensor y)>
Tensor bySlope(Call &c, Results y) {
  Tensor x = c.floating(0);
  return sloped(x, slope(x, y[0].to(x.dtype())));
}

Tensor signOf(Tensor x) { return (x > 0).to(x.dtype()) - (x < 0).to(x.dtype()); }
Tensor within(Tensor x, Operand low, Operand high) { return where((x <= low) | (x >= high), 0, x); }

//===- Activations ----------------------------------------------------------------------------===//

Tensor ofRelu(Call &c, Results y) { return where(y[0] <= 0, 0, c.tensor(0)); }

Tensor ofHardTanh(Call &c, Results) {
  Tensor x = c.tensor(0);
  return within(x, c.as("min_val", x.dtype()), c.as("max_val", x.dtype()));
}

Tensor ofHardSwish(Call &c, Results) {
  Tensor x = c.floating(0);
  return where(x <= -3, 0, where(x < 3, sloped(x, x / 3 + 0.5), x));
}

Tensor sigmoidSlope(Tensor, Tensor y) { return (1 - y) * y; }
Tensor logSigmoidSlope(Tensor x, Tensor) { return sigmoid(-x); }

Tensor mishSlope(Tensor x, Tensor) {
  Tensor gate = tanh(log1p(exp(x)));
  return gate + x * sigmoid(x) * (1 - square(gate));
}

Tensor ofGelu(Call &c, Results) {
  Tensor x = c.floating(0);
  return sloped(x, geluSlope(x, c.string("approximate") == "tanh"));
}

Tensor exponentialUnit(Tensor x, Operand alpha, Operand scale, Operand inputScale) {
  return sloped(x, where(x <= 0, exp(x * inputScale) * inputScale * alpha, 1) * scale);
}

Tensor ofElu(Call &c, Results) {
  return exponentialUnit(c.floating(0), c.floating("alpha"), c.floating("scale"),
                         c.floating("input_scale"));
}

Tensor ofCelu(Call &c, Results) {
  return exponentialUnit(c.floating(0), c.floating("alpha"), 1, 1 / c.floating("alpha"));
}

Tensor ofSelu(Call &c, Results) {
  return exponentialUnit(c.floating(0), kSeluAlpha, kSeluScale, 1);
}

Tensor ofSoftPlus(Call &c, Results) {
  Tensor x = c.floating(0), steep = x * c.floating("beta");
  return sloped(x, where(steep > c.floating("threshold"), 1, sigmoid(steep)));
}

Tensor ofGlu(Call &c, Results) {
  Tensor x = c.floating(0);
  int64_t axis = c.axis("dim", x.rank());
  Expr half = c.size(axis);
  Tensor value = x.slice(axis, 0, half), gate = x.slice(axis, half, half), open = sigmoid(gate);
  return sloped(value, open) + sloped(gate, (1 - open) * open * value);
}

Tensor ofSafeSoftmax(Call &c, Results y) {
  Tensor weighted = sloped(atLeast1D(c.as(0, y[0].dtype())), y[0]);
  return weighted - sloped(sum(weighted, {c.axis("dim", weighted.rank())}, true), y[0]);
}

//===- Arithmetic -----------------------------------------------------------------------------===//

Tensor ofClamp(Call &c, Results y) {
  auto get = [&](Key key) { return c.has(key) ? c.as(key, c.dtype()) : Tensor(); };
  Tensor x = get(0), low = get("min"), high = get("max");
  if (!high)
    return where(x >= low, x, where(x < low, low, 0));
  if (!low)
    return where(x <= high, x, where(x > high, high, 0));
  return where((x >= low) & (x <= high), x, 0) + where((x < low) & (low < high), low, 0) +
         where((x > high) | (high < low), high, 0);
}

template <bool largest>
Tensor ofExtremeNumber(Call &c, Results) {
  Tensor a = c.as(0, c.dtype()), b = c.as(1, c.dtype());
  return where((largest ? a >= b : a <= b) | isNan(b), a, b);
}

Tensor ofPower(Call &c, Results y) {
  std::optional<double> exponent = c.constant(1);
  if (!exponent)
    return {};
  Tensor x = c.as(0, y[0].dtype());
  return *exponent == 0 ? floor(x) : sloped(x, *exponent * power(x, *exponent - 1));
}

Tensor ofRemainder(Call &c, Results) {
  Tensor a = c.floating(0), b = c.floating(1);
  return a - sloped(b, floorDivide(a, b));
}

Tensor ofRoundedQuotient(Call &c, Results) {
  return c.has("rounding_mode") ? floor(c.floating(0)) + floor(c.floating(1)) : Tensor();
}

Tensor ofHypot(Call &c, Results y) {
  Tensor a = c.floating(0), b = c.floating(1);
  return sloped(a, a / y[0]) + sloped(b, b / y[0]);
}

template <Fn exponential>
Tensor ofLogAddExp(Call &c, Results) {
  Tensor a = c.floating(0), b = c.floating(1);
  return sloped(a, 1 / (1 + apply(exponential, {b - a}))) +
         sloped(b, 1 / (1 + apply(exponential, {a - b})));
}

Tensor ofFrexp(Call &c, Results y) {
  Tensor x = c.floating(0);
  return x / apply(Fn::Exp2, {y[1].to(x.dtype())});
}

//===- Special functions ----------------------------------------------------------------------===//

Tensor digammaOf(Tensor x) { return callOperator("digamma.default", x); }

Tensor logGammaSlope(Tensor x, Tensor) { return digammaOf(x); }
Tensor digammaSlope(Tensor x, Tensor) { return callOperator("polygamma.default", x, {1}); }
Tensor entropySlope(Tensor x, Tensor) { return -(1 + log(x)); }
Tensor inverseErfSlope(Tensor, Tensor y) { return (0.5 / inv_sqrtpi) * exp(square(y)); }
Tensor scaledErfcSlope(Tensor x, Tensor y) { return 2 * x * y - 2 * inv_sqrtpi; }
Tensor quantileSlope(Tensor, Tensor y) { return (sqrt2 / inv_sqrtpi) * exp(square(y) / 2); }
Tensor logCdfSlope(Tensor x, Tensor y) { return exp(-(y + square(x) / 2)) * (inv_sqrtpi / sqrt2); }
Tensor i0Slope(Tensor x, Tensor) { return callOperator("special_i1.default", x); }
Tensor i0eSlope(Tensor x, Tensor y) {
  return callOperator("special_i1e.default", x) - signOf(x) * y;
}

Tensor i1Slope(Tensor x, Tensor y) {
  return where(abs(x) > epsilonOf(x.dtype()), callOperator("i0.default", x) - y / x, 0.5);
}

Tensor i1eSlope(Tensor x, Tensor y) {
  return where(abs(x) > epsilonOf(x.dtype()),
               callOperator("special_i0e.default", x) - y * (signOf(x) + 1 / x), 0.5);
}

Tensor sincSlope(Tensor x, Tensor) {
  Tensor angle = x * pi;
  return where(eq(x, 0), 0, (angle * cos(angle) - sin(angle)) / (angle * x));
}

Tensor ofPolygamma(Call &c, Results) {
  Tensor x = c.floating("self");
  return sloped(x, callOperator("polygamma.default", x, {c.integer("n") + 1}));
}

Tensor ofMultivariateLogGamma(Call &c, Results) {
  Tensor x = c.floating(0), terms = x.unsqueeze(-1) - c.range(c.integer("p"), x.dtype()) / 2;
  return sloped(x, sum(digammaOf(terms), {-1}));
}

Tensor ofLogit(Call &c, Results) {
  Tensor x = c.floating(0), slope = 1 / (x * (1 - x));
  double low = c.real("eps", -1);
  return low < 0 ? sloped(x, where((x < 0) | (x > 1), kNaN, slope))
                 : sloped(x, where((x < low) | (x > 1 - low), 0, slope));
}

template <int shift>
Tensor ofXLogY(Call &c, Results) {
  Tensor x = c.floating(0), y = c.floating(1);
  return sloped(x, where(eq(x, 0) & (y <= -shift), 0, shift ? log1p(y) : log(y))) +
         sloped(y, x / (y + shift));
}

//===- Reductions -----------------------------------------------------------------------------===//

/// `y`, with size 1 on the axes of `x` that were reduced.
Tensor kept(Tensor y, Tensor x, Axes axes) {
  Shape shape(x.shape());
  for (int64_t axis : axes)
    shape[x.axis(axis)] = 1;
  return y.reshape(shape);
}

/// The gradient goes to the one element that the operator names.
Tensor ofChosen(Call &c, Results y) {
  Tensor x = atLeast1D(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  return gatherAlong(x, axis, kept(y[1], x, {axis}));
}

Tensor ofRunningExtreme(Call &c, Results y) {
  Tensor x = atLeast1D(c.tensor(0));
  return gatherAlong(x, c.axis("dim", x.rank()), atLeast1D(y[1]));
}

/// Equal elements share the gradient.
Tensor ofOverallMedian(Call &c, Results y) {
  Tensor x = c.floating(0), chosen = where(isNan(y[0]), isNan(x), eq(x, y[0]));
  return sumAll(where(chosen, x, 0)) / sumAll(chosen.to(x.dtype()));
}

template <int count>
Tensor ofMaxPool(Call &c, Results y) {
  // Comparing positions within each window needs no scatter in the backward pass.
  Tensor x = widen(c.tensor(0));
  Sizes space = x.shape().take_back(count);
  Windows windows = Windows::pooling(c, space, c.shape().take_back(count));
  Tensor at = windows.unfold(c.iota(space, [&](Sizes i) { return linearize(i, space); }), -1);
  Tensor best = y[1].reshape(joined(y[1].shape(), Shape(count, Expr(1))));
  return sum(where(eq(at, best), windows.unfold(x, 0), 0), windows.innerAxes());
}

Tensor ofLogSumExp(Call &c, Results y) {
  Tensor x = c.floating(0);
  Integers axes = c.reducedAxes("dim", x.rank());
  return sum(sloped(x, exp(x - kept(y[0], x, axes))), axes);
}

/// The norm of order `order`, whose derivative is 0 wherever an element or the whole norm is.
Tensor normLike(Tensor x, double order, Axes axes) {
  if (order == 0 || std::isinf(order) || order == 1)
    return vectorNorm(x, order, axes, true);
  Tensor norm = vectorNorm(x, order, axes, true);
  Tensor slope = order == 2 ? x / norm : signOf(x) * power(abs(x) / norm, order - 1);
  return sum(sloped(x, where(eq(x, 0) | eq(norm, 0), 0, slope)), axes, true);
}

/// The norm's own value, with that derivative.
Tensor safeNorm(Tensor x, double order, Axes axes) {
  return differentiatedLike(vectorNorm(x, order, axes, true), normLike(x, order, axes));
}

Tensor ofNorm(Call &c, Results y) {
  Tensor x = c.as(0, y[0].dtype());
  Integers axes = c.reducedAxes("dim", x.rank());
  bool ofMatrix =
      c.name() == "linalg_matrix_norm" || (c.name() == "linalg_norm" && axes.size() == 2);
  if (ofMatrix && c.has("ord") && !c.isString("ord"))
    return {};
  return normLike(x, c.isString("ord") ? 2 : c.real("ord", c.real("p", 2)), axes);
}

Tensor ofRenorm(Call &c, Results) {
  Tensor x = c.floating(0), limit = c.floating("maxnorm");
  Integers others = axesFrom(0, x.rank());
  llvm::erase(others, c.axis("dim", x.rank()));
  Tensor norm = safeNorm(x, c.real("p"), others);
  return x * where(norm > limit, limit / (norm + 1e-7), 1);
}

Tensor ofDeviation(Call &c, Results y) {
  Tensor x = c.floating(0);
  Integers axes = c.reducedAxes("dim", x.rank());
  Tensor freedom = degreesOfFreedom(c, x, axes), spread = kept(y[0], x, axes);
  Tensor slope = (x - mean(x, axes, true)) / (freedom * spread);
  return sum(sloped(x, where(eq(spread, 0), 0, slope)), axes);
}

//===- Distances and losses -------------------------------------------------------------------===//

Tensor ofDist(Call &c, Results) {
  return normLike(flatten(c.floating(0) - c.floating(1)), c.real("p"), {0});
}

Tensor ofCDist(Call &c, Results) {
  return normLike(c.floating(0).unsqueeze(-2) - c.floating(1).unsqueeze(-3), c.real("p"), {-1});
}

Tensor ofPDist(Call &c, Results) {
  Tensor x = c.floating(0);
  Tensor all = normLike(x.unsqueeze(1) - x.unsqueeze(0), c.real("p"), {-1}).select(-1, 0);
  return aboveDiagonal(all, c.size(0));
}

Tensor ofCosineSimilarity(Call &c, Results) {
  Tensor a = atLeast1D(c.floating(0)), b = atLeast1D(c.floating(1));
  Shape shape = broadcastShapes(a.shape(), b.shape());
  int64_t axis = c.axis("dim", shape.size());
  auto unit = [&](Tensor x) {
    // Eager clamps the norm without recording it.
    Tensor norm = safeNorm(x.expand(shape), 2, {axis});
    return x / differentiatedLike(maximum(norm, c.real("eps")), norm);
  };
  return sum(unit(a) * unit(b), {axis});
}

Tensor reduced(Call &c, Tensor losses) {
  if (reductionOf(c) == Reduction::None)
    return losses;
  return reductionOf(c) == Reduction::Mean ? mean(flatten(losses), {0}) : sumAll(losses);
}

Tensor ofBinaryCrossEntropy(Call &c, Results) {
  Tensor p = c.floating(0), target = c.floating("target");
  Tensor losses =
      sloped(p, (p - target) / maximum((1 - p) * p, 1e-12)) + sloped(target, log((1 - p) / p));
  return reduced(c, affine(losses, c.has("weight") ? held(c.tensor("weight")) : Tensor(), {}));
}

Tensor ofBinaryCrossEntropyWithLogits(Call &c, Results) {
  Tensor x = c.floating(0), target = c.floating("target");
  Tensor positive = c.has("pos_weight") ? c.floating("pos_weight") : c.full({}, x.dtype(), 1);
  Tensor losses = sloped(x, (positive * target + 1 - target) * sigmoid(x) - positive * target) +
                  sloped(target, logSigmoid(-x) - positive * logSigmoid(x));
  return reduced(c, affine(losses, c.has("weight") ? held(c.tensor("weight")) : Tensor(), {}));
}

Tensor ofSmoothL1(Call &c, Results) {
  Tensor error = c.floating(0) - c.floating(1);
  double beta = c.real("beta");
  return reduced(c, sloped(error, where(abs(error) < beta, error / beta, signOf(error))));
}

Tensor ofMarginRanking(Call &c, Results) {
  Tensor excess = c.real("margin") - c.floating("target") * (c.floating(0) - c.floating(1));
  return reduced(c, where(excess >= 0, excess, 0));
}

Tensor ofHingeEmbedding(Call &c, Results) {
  Tensor x = c.floating(0), target = c.floating("target");
  return reduced(c, where(ne(target, 1) & (x <= c.real("margin")), -x, 0) +
                        where(ne(target, -1), x, 0));
}

Tensor ofPoisson(Call &c, Results) {
  if (!c.flag("full"))
    return {};
  Tensor x = c.floating(0), count = c.floating("target");
  Tensor losses = c.flag("log_input") ? exp(x) - count * x : x - count * log(x + c.real("eps"));
  return reduced(c, losses + sloped(count, where(count <= 1, 0, log(count) + 0.5 / count)));
}

//===- Indexing -------------------------------------------------------------------------------===//

Tensor ofEmbedding(Call &c, Results) {
  Tensor table = c.tensor("weight"), indices = c.as("indices", DType::I64);
  int64_t padding = c.integer("padding_idx");
  if (padding < 0 && !c.flag("scale_grad_by_freq"))
    return {};
  Tensor rows = selectAlong(table, 0, indices);
  if (c.flag("scale_grad_by_freq")) {
    Tensor counts = scatterAlong(c.full({table.size(0)}, DType::I64, 0), 0, flatten(indices),
                                 c.full({}, DType::I64, 1), Combiner::Sum);
    rows = widen(rows) / selectAlong(counts, 0, indices).unsqueeze(-1).to(widen(rows).dtype());
  }
  return where(eq(indices, padding).unsqueeze(-1), 0, rows);
}

Tensor ofEmbeddingBag(Call &c, Results) {
  return c.flag("scale_grad_by_freq") ? c.refuse("with scale_grad_by_freq under --train")
                                      : Tensor();
}

/// An index that is listed twice counts once.
Tensor ofIndexFill(Call &c, Results) {
  if (c.isNumber("value"))
    return {};
  Tensor x = atLeast1D(c.tensor(0)), index = flatten(c.as("index", DType::I64));
  int64_t axis = c.axis("dim", x.rank());
  Tensor filled =
      scatterAlong(c.full({x.size(axis)}, DType::Bool, 0), 0,
                   remainder(index, sizeLike(index, x.size(axis))), c.full({}, DType::Bool, 1));
  return where(alongAxis(filled, axis, x.rank()), c.as("value", x.dtype()), x);
}

const OperatorGradient kRules[] = {
    {"relu", ofRelu},
    {"relu6", [](Call &c, Results) { return within(c.tensor(0), 0, 6); }},
    {"hardtanh", ofHardTanh},
    {"hardsigmoid", [](Call &c, Results) { return within(c.floating(0), -3, 3) / 6; }},
    {"hardswish", ofHardSwish},
    {"sigmoid special_expit", bySlope<sigmoidSlope>},
    {"log_sigmoid", bySlope<logSigmoidSlope>},
    {"silu", [](Call &c, Results) { return sloped(c.floating(0), siluSlope(c.floating(0))); }},
    {"mish", bySlope<mishSlope>},
    {"gelu", ofGelu},
    {"elu", ofElu},
    {"celu", ofCelu},
    {"selu", ofSelu},
    {"softplus", ofSoftPlus},
    {"glu", ofGlu},
    {"_safe_softmax", ofSafeSoftmax},

    {"clamp clip clamp_min clamp_max", ofClamp},
    {"fmax", ofExtremeNumber<true>},
    {"fmin", ofExtremeNumber<false>},
    {"pow float_power", ofPower},
    {"remainder", ofRemainder},
    {"hypot", ofHypot},
    {"logaddexp", ofLogAddExp<Fn::Exp>},
    {"logaddexp2", ofLogAddExp<Fn::Exp2>},
    {"frexp", ofFrexp},
    {"div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode", ofRoundedQuotient},
    {"sign sgn", [](Call &c, Results) { return floor(c.floating(0)); }},

    {"lgamma special_gammaln", bySlope<logGammaSlope>},
    {"digamma special_digamma special_psi", bySlope<digammaSlope>},
    {"polygamma special_polygamma", ofPolygamma},
    {"mvlgamma special_multigammaln", ofMultivariateLogGamma},
    {"special_entr", bySlope<entropySlope>},
    {"erfinv special_erfinv", bySlope<inverseErfSlope>},
    {"special_erfcx", bySlope<scaledErfcSlope>},
    {"special_ndtri", bySlope<quantileSlope>},
    {"special_log_ndtr", bySlope<logCdfSlope>},
    {"i0 special_i0", bySlope<i0Slope>},
    {"special_i0e", bySlope<i0eSlope>},
    {"special_i1", bySlope<i1Slope>},
    {"special_i1e", bySlope<i1eSlope>},
    {"sinc special_sinc", bySlope<sincSlope>},
    {"logit special_logit", ofLogit},
    {"xlogy special_xlogy", ofXLogY<0>},
    {"special_xlog1py", ofXLogY<1>},

    {"max.dim min.dim", ofChosen},
    {"cummax cummin", ofRunningExtreme},
    {"median.default nanmedian.default", ofOverallMedian},
    {"max_pool1d max_pool1d_with_indices adaptive_max_pool1d", ofMaxPool<1>},
    {"max_pool2d max_pool2d_with_indices adaptive_max_pool2d", ofMaxPool<2>},
    {"max_pool3d max_pool3d_with_indices adaptive_max_pool3d", ofMaxPool<3>},
    {"logsumexp special_logsumexp", ofLogSumExp},
    {"norm frobenius_norm linalg_vector_norm linalg_matrix_norm linalg_norm", ofNorm},
    {"renorm", ofRenorm},
    {"std std_mean", ofDeviation},

    {"dist", ofDist},
    {"cdist _cdist_forward", ofCDist},
    {"pdist _pdist_forward", ofPDist},
    {"cosine_similarity", ofCosineSimilarity},
    {"binary_cross_entropy", ofBinaryCrossEntropy},
    {"binary_cross_entropy_with_logits", ofBinaryCrossEntropyWithLogits},
    {"smooth_l1_loss", ofSmoothL1},
    {"margin_ranking_loss", ofMarginRanking},
    {"hinge_embedding_loss", ofHingeEmbedding},
    {"poisson_nll_loss", ofPoisson},
    {"embedding", ofEmbedding},
    {"embedding_bag _embedding_bag", ofEmbeddingBag},
    {"index_fill", ofIndexFill},

    // Eager treats these as constants.
    {"special_bessel_j0 special_bessel_j1 special_spherical_bessel_j0 special_modified_bessel_i0 "
     "special_modified_bessel_i1 normal poisson",
     [](Call &, Results y) { return y[0]; }},
    {"floor_divide heaviside nextafter histc special_zeta _standard_gamma _sample_dirichlet",
     nullptr},
};

} // namespace

llvm::ArrayRef<OperatorGradient> operatorGradients() { return kRules; }

} // namespace ingot::autodiff
