// Scaled dot-product attention, and the fused layers that `torch.nn` builds on it.

#include "Formulas.h"
#include "Lowering.h"
#include "Random.h"

#include <cmath>

namespace ingot::decompose {
namespace {

void expectWholeGroups(Expr heads, Expr keyHeads) {
  if (heads != keyHeads)
    expectEqual(floorDiv(heads, keyHeads) * keyHeads, heads, heads);
}

/// Operands are [batch, heads, length, depth]. The result is [batch, queries, heads, width].
Tensor attend(Tensor query, Tensor key, Tensor value, Tensor mask, std::optional<double> scale,
              bool causal) {
  if (!scale && query.size(-1).isConstant())
    scale = 1 / std::sqrt(double(query.size(-1).offset()));
  if (!scale)
    query = (widen(query) * rsqrt(sizeLike(widen(query), query.size(-1)))).to(query.dtype());
  Shape shape{query.size(0), query.size(2), query.size(1), value.size(3)};
  if (key.size(2) == 0)
    return full(query.getBuilder(), shape, query.dtype(), 0);
  return query.wrap(AttentionOp::create(query.getBuilder(), query.type().with(shape), query.value(),
                                        key.value(), value.value(), mask.value(),
                                        llvm::APFloat(scale.value_or(1)), causal,
                                        /*nanIfHidden=*/false, /*cells=*/nullptr));
}

/// As `attend`, written out, since dropout comes between the softmax and the second product.
Tensor attendWithDropout(Call &c, Tensor query, Tensor key, Tensor value, Tensor mask) {
  Expr heads = query.size(1), group = floorDiv(heads, key.size(1));
  auto repeated = [&](Tensor x) {
    return viewAlong(x, 1, heads, [&](Expr h) { return floorDiv(h, group); });
  };
  Tensor scores = matmul(query, repeated(key));
  scores = scores * (c.has("scale") ? c.as("scale", scores.dtype())
                                    : rsqrt(sizeLike(scores, query.size(3))));
  if (mask)
    scores = mask.dtype() == DType::Bool ? where(mask, scores, -kInfinity)
                                         : scores + mask.to(scores.dtype());
  if (c.flag("is_causal"))
    scores = where(positions(scores, 3) <= positions(scores, 2), scores, -kInfinity);
  // A query that sees no key gives zeros, and no NaN may reach its gradient.
  Tensor hidden = eq(reduce(Combiner::Max, scores, {3}, true), -kInfinity);
  Tensor weights = where(hidden, 0, softmax(where(hidden, 0, scores), 3));
  weights = dropout(weights, c.real("dropout_p")).to(value.dtype());
  return matmul(weights, repeated(value).transpose(2, 3)).transpose(1, 2);
}

Tensor scaledDotProductAttention(Call &c) {
  int64_t rank = std::max<int64_t>(c.rank(), 4);
  Shape result = joined(Shape(rank - c.rank(), Expr(1)), c.shape());
  Sizes batch = Sizes(result).drop_back(3);
  Expr heads = result[rank - 3];
  auto batched = [&](Tensor x, Sizes rest) {
    return flatten(x.expand(joined(batch, rest)), 0, batch.size());
  };

  Tensor query = withRank(c.tensor("query"), rank), key = withRank(c.tensor("key"), rank);
  Tensor value = withRank(c.tensor("value"), rank), mask = c.tensor("attn_mask");
  Expr queries = query.size(-2), keys = key.size(-2), depth = query.size(-1);
  expectWholeGroups(heads, key.size(-3));
  if (key.size(-3) != value.size(-3)) {
    expectWholeGroups(heads, value.size(-3));
    for (Tensor *x : {&key, &value})
      *x = viewAlong(*x, -3, heads,
                     [&](Expr h) { return floorDiv(h, floorDiv(heads, x->size(-3))); });
  }
  query = batched(query, {heads, queries, depth});
  key = batched(key, {key.size(-3), keys, depth});
  value = batched(value, {key.size(1), keys, value.size(-1)});
  if (mask)
    mask = batched(mask, {heads, queries, keys});
  Tensor attended = c.real("dropout_p") != 0
                        ? attendWithDropout(c, query, key, value, mask)
                        : attend(query, key, value, mask, c.constant("scale"), c.flag("is_causal"));
  return attended.transpose(1, 2).reshape(c.shape());
}

/// The fast path of `nn.MultiheadAttention` on [batch, length, features]. Gives the output, and
/// each head's weights if `needWeights`.
Tensors multiHead(Call &c, Tensor query, Tensor key, Tensor value, Expr heads, bool needWeights) {
  Expr features = query.size(2), depth = floorDiv(features, heads);
  expectEqual(c.tensor("qkv_weight").size(0), 3 * features, {});
  auto project = [&](Tensor x, int part) {
    auto share = [&](Key name) { return c.tensor(name).slice(0, part * features, features); };
    return linear(x, share("qkv_weight"), share("qkv_bias"))
        .reshape({x.size(0), x.size(1), heads, depth})
        .transpose(1, 2);
  };
  Tensor q = project(query, 0), k = project(key, 1), v = project(value, 2), seen;
  if (c.has("mask")) {
    // Any element other than 0 hides a key. Type 1 is a padding mask, [batch, keys].
    seen = ~c.as("mask", DType::Bool);
    if (seen.rank() == 2 && c.integer("mask_type") == 1)
      seen = seen.unsqueeze(1).unsqueeze(1);
    seen = seen.expand({q.size(0), heads, q.size(2), k.size(2)});
  }
  Tensors results{linear(attend(q, k, v, seen, {}, false).reshape(query.shape()),
                         c.tensor("proj_weight"), c.tensor("proj_bias"))};
  if (needWeights) {
    Tensor scores = matmul(q, k);
    scores = scores * rsqrt(sizeLike(scores, depth));
    results.push_back(softmax(seen ? where(seen, scores, -kInfinity) : scores, -1));
  }
  return results;
}

Tensors multiHeadAttention(Call &c) {
  Tensors results = multiHead(c, c.tensor("query"), c.tensor("key"), c.tensor("value"),
                              c.expr("num_head"), c.flag("need_weights"));
  if (c.flag("need_weights") && c.flag("average_attn_weights"))
    results[1] = mean(results[1], {1});
  return results;
}

Tensor encoderLayer(Call &c) {
  auto norm = [&](Tensor x, Key weight, Key bias) {
    return affine(normalize(widen(x), 1, c.real("eps"), true), c.tensor(weight), c.tensor(bias))
        .to(x.dtype());
  };
  auto firstNorm = [&](Tensor x) { return norm(x, "norm_weight_1", "norm_bias_1"); };
  auto secondNorm = [&](Tensor x) { return norm(x, "norm_weight_2", "norm_bias_2"); };
  auto attention = [&](Tensor x) { return multiHead(c, x, x, x, c.expr("num_heads"), false)[0]; };
  auto feedForward = [&](Tensor x) {
    Tensor hidden = linear(x, c.tensor("ffn_weight_1"), c.tensor("ffn_bias_1"));
    hidden = c.flag("use_gelu") ? gelu(widen(hidden)).to(x.dtype()) : relu(hidden);
    return linear(hidden, c.tensor("ffn_weight_2"), c.tensor("ffn_bias_2"));
  };
  Tensor x = c.tensor("src");
  if (c.flag("norm_first")) {
    x = x + attention(firstNorm(x));
    return x + feedForward(secondNorm(x));
  }
  x = firstNorm(x + attention(x));
  return secondNorm(x + feedForward(x));
}

const Lowering kLowerings[] = {
    {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu",
     scaledDotProductAttention},
    {"_native_multi_head_attention", multiHeadAttention},
    {"_transformer_encoder_layer_fwd", encoderLayer},
};

} // namespace

Lowerings attentionLowerings() { return kLowerings; }

} // namespace ingot::decompose
