#include "Sweep.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Simplify.h"
#include "ingot/Support/Target.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_EXPANDCOMPOSITES
#include "ingot/Passes/Simplify.h.inc"

namespace {

Tensor rowSum(Tensor x) { return reduce(Combiner::Sum, x, {-1}, true); }
Tensor rowMax(Tensor x) { return reduce(Combiner::Max, x, {-1}, true); }
Tensor rowMean(Tensor x) { return rowSum(x) / scalar(x.getBuilder(), x.size(-1)).to(x.dtype()); }

sym::Shape join(Sizes a, Sizes b) {
  return llvm::to_vector<4>(llvm::concat<const sym::Expr>(a, b));
}

Tensor softmax(Tensor x, bool logarithm) {
  Tensor shifted = x - rowMax(x), weights = exp(shifted);
  return logarithm ? shifted - log(rowSum(weights)) : weights * (1 / rowSum(weights));
}

Tensor norm(Tensor x, double epsilon, bool centered) {
  if (centered)
    x = x - rowMean(x);
  return x * rsqrt(rowMean(x * x) + epsilon);
}

Tensor attention(AttentionOp op, Tensor result) {
  Tensor q = result.wrap(op.getQuery()), k = result.wrap(op.getKey());
  Tensor v = result.wrap(op.getValue()), mask = result.wrap(op.getMask());
  sym::Shape groups{q.size(0), k.size(1), sym::floorDiv(q.size(1), k.size(1))};
  auto grouped = [&](Tensor x) { return x.reshape(join(groups, x.shape().take_back(2))); };

  Tensor scores = matmul(grouped(q), k.unsqueeze(2)) * op.getScale().convertToDouble();
  if (mask)
    scores = mask.dtype() == DType::Bool ? where(grouped(mask), scores, -INFINITY)
                                         : scores + grouped(mask).to(scores.dtype());
  if (op.getCausal()) {
    auto index = [&](int axis) {
      return iota(q.getBuilder(), scores.shape(), [&](Sizes at) { return at[axis]; });
    };
    scores = where(index(4) <= index(3), scores, -INFINITY);
  }
  Tensor top = rowMax(scores);
  Tensor weights = exp(scores - where(eq(top, -INFINITY), 0, top)), total = rowSum(weights);
  weights = weights * where(eq(total, 0), 0, 1 / total);
  Tensor out = matmul(weights.to(v.dtype()), v.transpose(2, 3).unsqueeze(2)).to(v.dtype());
  return out.reshape({q.size(0), q.size(1), q.size(2), v.size(3)}).transpose(1, 2);
}

Tensor convolution(ConvOp op, Tensor result, Target target) {
  Tensor input = result.wrap(op.getInput()), filter = result.wrap(op.getFilter());
  auto groups = static_cast<int64_t>(op.getGroups());
  int64_t spatial = input.rank() - 2;
  sym::Expr channels = filter.size(-1), features = sym::floorDiv(filter.size(0), groups);

  // [batch, space..., window..., channels]
  Sizes places = result.shape().drop_back(), window = filter.shape().drop_front().drop_back();
  auto source = [&](Sizes at) {
    sym::Shape indices{at.front()};
    for (int64_t i = 0; i < spatial; ++i)
      indices.push_back(at[1 + i] * op.getStrides()[i] + at[1 + spatial + i] * op.getDilation()[i] -
                        op.getPadding()[i]);
    indices.push_back(at.back());
    return indices;
  };
  Tensor patches = pad(input, join(join(places, window), input.size(-1)), source, 0);
  sym::Expr rows = sym::product(places), taps = sym::product(window);
  patches = patches.reshape({rows, taps, groups, channels}).permute({2, 0, 1, 3});
  filter = filter.reshape({groups, features, taps, channels});

  // The sum runs over channels fastest only where they are next to each other in memory.
  std::optional<StridedView> layout = asStrided(input.value());
  if (layout && layout->strides.back() != 1) {
    patches = patches.transpose(2, 3);
    filter = filter.transpose(2, 3);
  }
  sym::Expr depth = taps * channels;
  patches = patches.reshape({groups, rows, depth});
  filter = filter.reshape({groups, features, depth});

  if (groups > 1 && estimate(features) < 8) {
    Tensor products =
        patches.transpose(0, 1).unsqueeze(2).to(result.dtype()) * filter.to(result.dtype());
    return reduce(Combiner::Sum, products, {-1}).reshape(result.shape());
  }
  if (target.isGpu()) {
    // TMA needs rows that are a multiple of 16 bytes long.
    auto aligned = [&](Tensor x) {
      return pad(
          x, {groups, x.size(1), sym::ceilDiv(depth, 8) * 8},
          [](Sizes at) { return sym::Shape(at); }, 0);
    };
    patches = aligned(patches);
    filter = aligned(filter);
  }
  return matmul(patches, filter).transpose(0, 1).reshape(result.shape());
}

/// An element's place is the number of elements that go before it. This is quadratic in the length
/// of a row, and parallel throughout.
Tensor argsort(ArgsortOp op, Tensor result) {
  Tensor x = result.wrap(op.getSource());
  auto index = [&](Sizes shape, size_t fromEnd) {
    return iota(x.getBuilder(), shape, [&](Sizes at) { return at[at.size() - fromEnd]; });
  };
  auto less = [](Tensor a, Tensor b) {
    return isFloat(a.dtype()) ? (a < b) | (ne(b, b) & eq(a, a)) : a < b;
  };
  Tensor mine = x.unsqueeze(-1), other = x.unsqueeze(-2);
  if (op.getDescending())
    std::swap(mine, other);
  Tensor ahead = less(other, mine);
  ahead = ahead | (~less(mine, other) & (index(ahead.shape(), 1) < index(ahead.shape(), 2)));
  Tensor places = reduce(Combiner::Sum, ahead.to(DType::I32), {-1});
  Tensor order = scatter(full(x.getBuilder(), x.shape(), DType::I64, 0), index(x.shape(), 1),
                         [](Sizes at) { return sym::Shape(at); }, {-1}, {places});
  return order.slice(-1, 0, result.size(-1));
}

/// A row is one task, so a few long ones would leave most of the machine idle.
Tensor splitReduction(ReduceOp op, Tensor result) {
  constexpr int64_t kChunk = 4096;
  Tensor x = result.wrap(op.getSource());
  int64_t length = x.size(-1).constant().value_or(0);
  if (length < 16 * kChunk || estimate(result.numel()) >= 128)
    return {};
  Combiner combiner = op.getCombiner();
  x = x.to(computeType(x.dtype()));
  int64_t chunks = length / kChunk, rest = length % kChunk;
  Tensor body = x.slice(-1, 0, length - rest).reshape(join(result.shape(), {chunks, kChunk}));
  Tensor parts = concat({reduce(combiner, body, {-1}), x.slice(-1, length - rest, rest)}, -1);
  return reduce(combiner, parts, {-1}).to(result.dtype());
}

Tensor flattenBatch(MatmulOp op, Tensor result) {
  Sizes batch = result.shape().drop_back(2);
  if (llvm::count_if(batch, [](sym::Expr size) { return size != 1; }) <= 4)
    return {};
  auto flat = [&](Value x) {
    return result.wrap(x).reshape(join(sym::product(batch), shapeOf(x).take_back(2)));
  };
  return matmul(flat(op.getLhs()), flat(op.getRhs())).reshape(result.shape());
}

struct ExpandComposites : impl::ExpandCompositesBase<ExpandComposites> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    sweep(getOperation(), [&](Tensor result) {
      return TypeSwitch<Operation *, Tensor>(result.value().getDefiningOp())
          .Case([&](SoftmaxOp op) { return softmax(result.wrap(op.getSource()), op.getLog()); })
          .Case([&](NormOp op) {
            return norm(result.wrap(op.getSource()), op.getEpsilon().convertToDouble(),
                        op.getCentered());
          })
          .Case([&](AttentionOp op) {
            return cuda::hasFusedKernel(op, target) ? Tensor() : attention(op, result);
          })
          .Case([&](ConvOp op) { return convolution(op, result, target); })
          .Case([&](ArgsortOp op) { return argsort(op, result); })
          .Case([&](ReduceOp op) { return splitReduction(op, result); })
          .Case([&](MatmulOp op) { return flattenBatch(op, result); })
          .Default(Tensor());
    });
  }
};

} // namespace
} // namespace ingot
