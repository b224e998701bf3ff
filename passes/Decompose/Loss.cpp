// Losses and distances.

#include "Formulas.h"
#include "Lowering.h"

#include <numbers>

namespace ingot::decompose {
namespace {

//===- Distances ------------------------------------------------------------------------------===//

Tensor allPairs(Call &c, Tensor a, Tensor b) {
  return vectorNorm(a.unsqueeze(-2) - b.unsqueeze(-3), c.real("p"), {-1});
}

Tensor cdist(Call &c) {
  Tensor a = c.floating(0), b = c.floating(1);
  // As eager does: a matrix product is much faster, and less accurate for points that are close.
  constexpr int64_t kIfLarge = 0, kAlways = 1, kLarge = 25;
  int64_t mode = c.integer("compute_mode", kIfLarge);
  bool large = provablyLess(kLarge, a.size(-2)) || provablyLess(kLarge, b.size(-2));
  if (c.real("p") != 2 || !(mode == kAlways || (mode == kIfLarge && large)))
    return allPairs(c, a, b);
  return sqrt(relu(sum(square(a), {-1}, true) + sum(square(b), {-1}).unsqueeze(-2) -
                   2 * matrixProduct(a, b.transpose(-1, -2))));
}

Tensor pdist(Call &c) {
  return aboveDiagonal(allPairs(c, c.floating(0), c.floating(0)), c.size(0));
}

Tensor distance(Call &c, Key from, Key to) {
  // Integers are subtracted as integers, which may wrap.
  Tensor gap = (c.widened(from) - c.widened(to)).to(c.floating(from).dtype());
  gap = atLeast1D(gap + c.real("eps"));
  return vectorNorm(gap, c.real("p"), {-1}, c.flag("keepdim"));
}

Tensor dist(Call &c) {
  return vectorNorm(flatten(c.floating(0) - c.floating(1)), c.real("p"), {0});
}

Tensor cosineSimilarity(Call &c) {
  Tensor a = atLeast1D(c.floating(0)), b = atLeast1D(c.floating(1));
  Shape shape = broadcastShapes(a.shape(), b.shape());
  int64_t axis = c.axis("dim", shape.size());
  auto unit = [&](Tensor x) {
    return x / maximum(vectorNorm(x.expand(shape), 2, {axis}, true), c.real("eps"));
  };
  return sum(unit(a) * unit(b), {axis});
}

//===- Losses of single elements --------------------------------------------------------------===//

template <Tensor (*loss)(Call &)>
Tensor reduced(Call &c) {
  Tensor losses = loss(c);
  if (reductionOf(c) == Reduction::None)
    return losses;
  // Losses of both signs may cancel, and there are few enough of them to add in f64.
  if (losses.dtype() == DType::F32)
    losses = losses.to(DType::F64);
  return reductionOf(c) == Reduction::Sum ? sumAll(losses) : mean(flatten(losses), {0});
}

Tensor absoluteError(Call &c) { return abs(c.widened(0) - c.widened(1)); }
Tensor squaredError(Call &c) { return square(c.floating(0) - c.floating(1)); }

Tensor smoothL1(Call &c) {
  Tensor error = abs(c.floating(0) - c.floating(1));
  double beta = c.real("beta");
  return where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta);
}

Tensor huber(Call &c) {
  Tensor error = abs(c.floating(0) - c.floating(1));
  double delta = c.real("delta");
  return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
}

Tensor binaryCrossEntropy(Call &c) {
  Tensor p = c.floating(0), target = c.floating("target");
  Tensor losses = (target - 1) * maximum(log1p(-p), -100) - target * maximum(log(p), -100);
  return affine(losses, c.tensor("weight"), {});
}

Tensor binaryCrossEntropyWithLogits(Call &c) {
  Tensor x = c.floating(0), target = c.floating("target"), logP = logSigmoid(x);
  if (c.has("pos_weight"))
    logP = logP * ((c.floating("pos_weight") - 1) * target + 1);
  return affine((1 - target) * x - logP, c.tensor("weight"), {});
}

Tensor divergence(Call &c) {
  Tensor x = c.floating(0), target = c.floating("target");
  return c.flag("log_target") ? exp(target) * (target - x) : xlogy(target, target) - target * x;
}

Tensor poisson(Call &c) {
  Tensor x = c.floating(0), count = c.floating("target");
  Tensor losses = c.flag("log_input") ? exp(x) - count * x : x - count * log(x + c.real("eps"));
  if (!c.flag("full"))
    return losses;
  Tensor stirling = count * log(count) - count + 0.5 * log(2 * std::numbers::pi * count);
  return losses + where(count <= 1, 0, stirling);
}

Tensor softMargin(Call &c) { return log1p(exp(-c.floating(0) * c.floating(1))); }

Tensor marginRanking(Call &c) {
  return relu(c.real("margin") - c.floating("target") * (c.floating(0) - c.floating(1)));
}

Tensor hingeEmbedding(Call &c) {
  Tensor x = c.floating(0), target = c.floating("target");
  return where(ne(target, 1), relu(c.real("margin") - x), 0) + where(ne(target, -1), x, 0);
}

//===- Losses of vectors ----------------------------------------------------------------------===//

Tensor cosineEmbedding(Call &c) {
  Tensor a = c.floating(0), b = c.floating(1), target = c.floating("target");
  auto energy = [](Tensor x) { return sum(square(x), {-1}) + 1e-12; };
  Tensor cosine = sum(a * b, {-1}) / sqrt(energy(a) * energy(b));
  return where(eq(target, 1), 1 - cosine,
               where(eq(target, -1), relu(cosine - c.real("margin")), 0));
}

Tensor triplet(Call &c) {
  Tensor far = distance(c, "anchor", "negative");
  if (c.flag("swap"))
    far = minimum(far, distance(c, "positive", "negative"));
  return relu(c.real("margin") + distance(c, "anchor", "positive") - far);
}

Tensor multiMargin(Call &c) {
  Tensor x = withRank(c.floating(0), 2), target = c.tensor("target").reshape({x.size(0), 1});
  Tensor terms = power(relu(c.floating("margin") - gatherAlong(x, 1, target) + x), c.real("p"));
  if (c.has("weight"))
    terms = terms * selectAlong(flatten(c.floating("weight")), 0, target);
  return mean(where(eq(positions(x, 1), target), 0, terms), {1});
}

Tensor multiLabelMargin(Call &c) {
  Tensor x = withRank(c.floating(0), 2), target = withRank(c.tensor("target"), 2);
  // A row's labels end at its first negative one.
  Tensor listed = scan(Combiner::Min, target, 1) >= 0, labels = where(listed, target, 0);
  Tensor isLabel = scatterAlong(fullLike(listed, 0), 1, labels, listed, Combiner::Max);
  Tensor terms = relu(1 - gatherAlong(x, 1, labels).unsqueeze(2) + x.unsqueeze(1));
  return sum(where(listed.unsqueeze(2) & ~isLabel.unsqueeze(1), terms, 0), {1, 2}) /
         sizeLike(x, x.size(1));
}

//===- Losses over classes --------------------------------------------------------------------===//

/// Gives the loss and the total weight of the targets, which is what a mean divides by.
Tensors negativeLogLikelihood(Call &c, Tensor logP) {
  int64_t axis = logP.rank() > 1;
  Tensor target = c.as("target", DType::I64).reshape(erased(logP.shape(), axis));
  Tensor counted = ne(target, c.as("ignore_index", DType::I64)), label = where(counted, target, 0);
  Tensor perClass = c.has("weight") ? c.as("weight", logP.dtype()) : Tensor();
  Tensor weights = perClass ? selectAlong(perClass, 0, label) : c.full({}, logP.dtype(), 1);
  Tensor losses = -gatherAlong(logP, axis, label.unsqueeze(axis)).select(axis, 0) * weights;
  if (double smoothing = c.real("label_smoothing")) {
    Tensor uniform = mean(affine(logP, alongAxis(perClass, axis, logP.rank()), {}), {axis});
    losses = (1 - smoothing) * losses - smoothing * uniform;
  }
  losses = where(counted, losses, 0);
  Tensor total = sumAll(where(counted, weights, 0));
  if (reductionOf(c) == Reduction::None)
    return {losses, axis ? fullLike(total, 0) : total};
  return {reductionOf(c) == Reduction::Sum ? sumAll(losses) : sumAll(losses) / total, total};
}

Tensor logProbabilities(Call &c) { return logSoftmax(c.floating(0), c.tensor(0).rank() > 1); }

Tensor softCrossEntropy(Call &c) {
  Tensor logP = logProbabilities(c), target = c.floating("target");
  int64_t axis = logP.rank() > 1;
  if (double smoothing = c.real("label_smoothing"))
    target = target * (1 - smoothing) + smoothing / sizeLike(logP, logP.size(axis));
  return -sum(affine(logP * target, alongAxis(c.tensor("weight"), axis, logP.rank()), {}), {axis});
}

Tensor crossEntropy(Call &c) {
  return isFloat(c.tensor("target").dtype()) ? reduced<softCrossEntropy>(c)
                                             : negativeLogLikelihood(c, logProbabilities(c))[0];
}

const Lowering kLowerings[] = {
    {"dist", dist},
    {"cdist _cdist_forward", cdist},
    {"pdist _pdist_forward", pdist},
    {"pairwise_distance", [](Call &c) { return distance(c, 0, 1); }},
    {"cosine_similarity", cosineSimilarity},

    {"l1_loss", reduced<absoluteError>},
    {"mse_loss", reduced<squaredError>},
    {"smooth_l1_loss", reduced<smoothL1>},
    {"huber_loss", reduced<huber>},
    {"binary_cross_entropy", reduced<binaryCrossEntropy>},
    {"binary_cross_entropy_with_logits", reduced<binaryCrossEntropyWithLogits>},
    {"kl_div", reduced<divergence>},
    {"poisson_nll_loss", reduced<poisson>},
    {"soft_margin_loss", reduced<softMargin>},
    {"margin_ranking_loss", reduced<marginRanking>},
    {"hinge_embedding_loss", reduced<hingeEmbedding>},
    {"cosine_embedding_loss", reduced<cosineEmbedding>},
    {"triplet_margin_loss", reduced<triplet>},
    {"multi_margin_loss", reduced<multiMargin>},
    {"multilabel_margin_loss", reduced<multiLabelMargin>},
    {"nll_loss nll_loss2d nll_loss_nd nll_loss_forward nll_loss2d_forward",
     [](Call &c) { return negativeLogLikelihood(c, c.floating(0)); }},
    {"cross_entropy_loss", crossEntropy},
};

} // namespace

Lowerings lossLowerings() { return kLowerings; }

} // namespace ingot::decompose
