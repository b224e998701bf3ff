#include "EagerForms.h"
#include "Expansions.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Passes/Legalize.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_EXPANDCOMPOSITES
#include "ingot/Passes/Legalize.h.inc"

namespace {

Tensor rowMean(Tensor x) { return rowSum(x) / scalar(x.getBuilder(), x.size(-1)).to(x.dtype()); }

Tensor softmax(Tensor x, bool logarithm) {
  Tensor shifted = x - rowMax(x), weights = exp(shifted);
  return logarithm ? shifted - log(rowSum(weights)) : weights * (1 / rowSum(weights));
}

Tensor norm(Tensor x, double epsilon, bool centered) {
  if (centered)
    x = x - rowMean(x);
  return x * rsqrt(rowMean(x * x) + epsilon);
}

/// Each element is a dot product with a row that is looked up. It is right anywhere, and not fast.
Tensor groupedMatmul(GroupedMatmulOp op, Tensor result) {
  Tensor lhs = result.wrap(op.getLhs()), rhs = result.wrap(op.getRhs());
  Tensor row = iota(lhs.getBuilder(), {lhs.size(0), 1}, [](Sizes at) { return at[0]; });
  Tensor passed = result.wrap(op.getEnds()).to(DType::I64) <= row;
  Tensor group = reduce(Combiner::Sum, passed.to(DType::I64), {1}, true);
  Tensor count = scalar(lhs.getBuilder(), rhs.size(0));
  Tensor weights = gather(rhs, join(result.shape(), lhs.size(1)), sameIndices, {0},
                          {minimum(group, count - 1).unsqueeze(2)});
  Tensor products = lhs.unsqueeze(1).to(result.dtype()) * weights.to(result.dtype());
  return where(group < count, reduce(Combiner::Sum, products, {2}), 0);
}

/// Into how many parts to cut each row, so that a reduction of few rows fills the machine.
int64_t partsFor(Tensor x, bool isStrided, Target target) {
  int64_t rows = estimate(sym::product(x.shape().drop_back())), length = estimate(x.size(-1));
  if (!x.size(-1).isConstant())
    length = rows == 1 || isStrided ? std::min<int64_t>(x.size(-1).range().max, 1 << 16) : 0;
  // A team shares a contiguous row, while one thread walks down several strided ones.
  if (isStrided && target.isGpu() && rows >= 32)
    return length <= 256 ? 1 : std::min((1 << 18) / rows, length / 32);
  return length < (1 << 16) || rows >= 128 ? 1 : std::min<int64_t>(length / 4096, 1024);
}

Tensor splitReduction(ReduceOp op, Tensor result, Target target) {
  Tensor x = result.wrap(op.getSource());
  std::optional<StridedView> layout = asStrided(x.value());
  int64_t parts = partsFor(x, layout && layout->strides.back() != 1, target);
  if (parts < 4 || op->hasAttr(kLanesAttribute) || x.value().getDefiningOp<PadOp>())
    return {};
  Combiner combiner = op.getCombiner();
  x = x.to(computeType(x.dtype()));
  sym::Expr length = x.size(-1), each = sym::ceilDiv(length, parts * 8) * 8;
  // Parts that come out even need no test in their loop, which can then load ahead.
  if (each.isConstant())
    if (int64_t even = llvm::bit_floor<uint64_t>(each.offset());
        sym::provablyMultiple(length, even))
      each = even;
  if (length.isConstant())
    parts = sym::ceilDiv(length, each).offset();
  // Repeating an element leaves a maximum as it is.
  Operand filler = combiner == Combiner::Sum || combiner == Combiner::Prod
                       ? Operand(combiner == Combiner::Prod)
                       : Operand(x.slice(-1, 0, 1));
  auto source = [&](Sizes at) {
    return join(at.drop_front().drop_back(), at.front() * each + at.back());
  };
  Tensor pieces = pad(x, join(join(sym::Expr(parts), result.shape()), each), source, filler);
  Tensor partial = x.wrap(ReduceOp::create(
      x.getBuilder(), x.type().with(pieces.shape().drop_back()), combiner, pieces.value()));
  return reduce(combiner, partial, {0}).to(result.dtype());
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

/// A kernel finds an element's part by trying each in turn, and takes a buffer for each.
Tensor splitConcat(ConcatOp op, Tensor result) {
  constexpr size_t kMostParts = 64;
  if (op.getInputs().size() <= kMostParts)
    return {};
  const auto axis = static_cast<int64_t>(op.getAxis());
  const auto parts = llvm::map_to_vector(op.getInputs(), [&](Value v) { return result.wrap(v); });
  SmallVector<Tensor> runs;
  for (size_t first = 0; first < parts.size(); first += kMostParts)
    runs.push_back(concat(ArrayRef(parts).drop_front(first).take_front(kMostParts), axis).pack());
  return concat(runs, axis);
}

struct ExpandComposites : impl::ExpandCompositesBase<ExpandComposites> {
  void runOnOperation() override {
    Target target = Target::of(getOperation());
    sweep(getOperation(), [&](Tensor result) {
      if (Tensor steps = followsEager(getOperation()) ? expandAsEager(result) : Tensor())
        return steps;
      return TypeSwitch<Operation *, Tensor>(result.value().getDefiningOp())
          .Case([&](SoftmaxOp op) { return softmax(result.wrap(op.getSource()), op.getLog()); })
          .Case([&](NormOp op) {
            return norm(result.wrap(op.getSource()), op.getEpsilon().convertToDouble(),
                        op.getCentered());
          })
          .Case([&](ConvOp op) { return expandConvolution(op, result, target); })
          .Case([&](GroupedMatmulOp op) {
            return cuda::hasMainLoop(op, target) ? Tensor() : groupedMatmul(op, result);
          })
          .Case([&](ConcatOp op) { return splitConcat(op, result); })
          .Case([&](ArgsortOp op) { return expandArgsort(op, result); })
          .Case([&](ReduceOp op) { return splitReduction(op, result, target); })
          .Case([&](MatmulOp op) { return flattenBatch(op, result); })
          .Default([&](Operation *) { return expandAttention(result, target); });
    });
  }
};

} // namespace
} // namespace ingot
