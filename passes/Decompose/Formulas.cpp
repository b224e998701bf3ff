#include "Formulas.h"

#include "ingot/Dialect/Prim/Numerics.h"

#include <cmath>
#include <numbers>

namespace ingot::decompose {

//===- Shapes ---------------------------------------------------------------------------------===//

Shape replaced(Sizes list, int64_t position, Expr value) {
  Shape result(list);
  if (expect(position >= 0 && position < std::ssize(list), "tensors of a higher rank"))
    result[position] = value;
  return result;
}

Shape inserted(Sizes list, int64_t position, Expr value) {
  Shape result(list);
  result.insert(result.begin() + position, value);
  return result;
}

Shape erased(Sizes list, int64_t position) {
  return joined(list.take_front(position), list.drop_front(position + 1));
}

Shape joined(Sizes first, Sizes second) {
  Shape result(first);
  llvm::append_range(result, second);
  return result;
}

Integers axesFrom(int64_t first, int64_t end) {
  Integers axes;
  for (int64_t axis = first; axis < end; ++axis)
    axes.push_back(axis);
  return axes;
}

Integers allButChannels(Tensor x) {
  Integers axes = axesFrom(2, x.rank());
  axes.push_back(0);
  return axes;
}

Expr countAlong(Tensor x, Axes axes) {
  Expr count = 1;
  for (int64_t axis : axes)
    count = count * x.size(axis);
  return count;
}

//===- Constants ------------------------------------------------------------------------------===//

Operand lowest(DType dtype) {
  if (isFloat(dtype))
    return -kInfinity;
  return dtype <= DType::U8 ? 0 : llvm::minIntN(8 * byteSize(dtype));
}

Operand highest(DType dtype) {
  if (isFloat(dtype))
    return kInfinity;
  if (dtype <= DType::U8)
    return dtype == DType::Bool ? 1 : 255;
  return llvm::maxIntN(8 * byteSize(dtype));
}

double epsilonOf(DType dtype) {
  switch (dtype) {
  case DType::BF16:
    return 0x1p-7;
  case DType::F16:
    return 0x1p-10;
  case DType::F64:
    return 0x1p-52;
  default:
    return 0x1p-23;
  }
}

double largestFinite(DType dtype) {
  int exponent = dtype == DType::F16 ? 15 : dtype == DType::F64 ? 1023 : 127;
  return std::ldexp(2 - epsilonOf(dtype), exponent);
}

Tensor fullLike(Tensor x, Operand value) {
  return full(x.getBuilder(), x.shape(), x.dtype(), value);
}

Tensor sizeLike(Tensor x, Expr size) {
  if (auto known = size.constant())
    return full(x.getBuilder(), {}, x.dtype(), *known);
  return scalar(x.getBuilder(), size).to(x.dtype());
}

Tensor positions(Tensor x, int64_t axis) {
  return iota(x.getBuilder(), x.shape(), [&](Sizes at) { return at[x.axis(axis)]; });
}

//===- Data movement --------------------------------------------------------------------------===//

Tensor atLeast1D(Tensor x) { return withRank(x, 1); }

Tensor withRank(Tensor x, int64_t rank) {
  return x.rank() >= rank ? x : x.expand(joined(Shape(rank - x.rank(), Expr(1)), x.shape()));
}

Tensor flatten(Tensor x) { return flatten(x, 0, x.rank()); }

Tensor flatten(Tensor x, int64_t first, int64_t end) {
  Sizes shape = x.shape();
  Shape rest = joined(shape.take_front(first), shape.drop_front(end));
  return x.reshape(inserted(rest, first, sym::product(shape.slice(first, end - first))));
}

Tensor alongAxis(Tensor vector, int64_t axis, int64_t rank) {
  if (!vector)
    return vector;
  return vector.reshape(replaced(Shape(rank, Expr(1)), axis, vector.numel()));
}

Tensor viewAlong(Tensor x, int64_t axis, Expr size, AxisMap map) {
  axis = x.axis(axis);
  return x.view(replaced(x.shape(), axis, size),
                [&](Sizes at) { return replaced(at, axis, map(at[axis])); });
}

Tensor padAlong(Tensor x, int64_t axis, Expr size, AxisMap map, Operand fill) {
  axis = x.axis(axis);
  return pad(
      x, replaced(x.shape(), axis, size),
      [&](Sizes at) { return replaced(at, axis, map(at[axis])); }, fill);
}

Tensor flip(Tensor x, int64_t axis) {
  return viewAlong(x, axis, x.size(axis), [&](Expr i) { return x.size(axis) - 1 - i; });
}

Tensor stack(llvm::ArrayRef<Tensor> parts, int64_t axis) {
  if (axis < 0)
    axis += parts[0].rank() + 1;
  Tensors slabs;
  for (Tensor part : parts)
    slabs.push_back(part.unsqueeze(axis));
  return concat(slabs, axis);
}

Tensor gatherAlong(Tensor x, int64_t axis, Tensor index) {
  return gather(x, index.shape(), [](Sizes at) { return Shape(at); }, {x.axis(axis)}, {index});
}

Tensor selectAlong(Tensor x, int64_t axis, Tensor index) {
  axis = x.axis(axis);
  Sizes before = x.shape().take_front(axis), after = x.shape().drop_front(axis + 1);
  Shape shape = joined(joined(before, index.shape()), after);
  Tensor spread = index.view(shape, [&](Sizes at) { return Shape(at.slice(axis, index.rank())); });
  auto map = [&](Sizes at) {
    return inserted(joined(at.take_front(axis), at.take_back(after.size())), axis, 0);
  };
  return gather(x, shape, map, {axis}, {spread});
}

Tensor scatterAlong(Tensor x, int64_t axis, Tensor index, Tensor updates,
                    std::optional<Combiner> combiner) {
  if (isEmpty(index))
    return x;
  if (combiner)
    combiner = combinerFor(*combiner, x.dtype());
  return scatter(
      x, updates.to(x.dtype()).expand(index.shape()), [](Sizes at) { return Shape(at); },
      {x.axis(axis)}, {index}, combiner);
}

Tensor aboveDiagonal(Tensor matrix, Expr count) {
  Expr order = matrix.size(0);
  // Each goes to its rank among them, and the others to a spare slot.
  Tensor i = positions(matrix, 0), j = positions(matrix, 1);
  Tensor rank = i * sizeLike(i, order) - i * (i + 1) / 2 + j - i - 1;
  Tensor slot = flatten(where(j > i, rank, sizeLike(i, count)));
  return scatterAlong(full(matrix.getBuilder(), count + 1, matrix.dtype(), 0), 0, slot,
                      flatten(matrix))
      .slice(0, 0, count);
}

//===- Elementwise ----------------------------------------------------------------------------===//

Tensor isInf(Tensor x) {
  return isFloat(x.dtype()) ? eq(abs(x), kInfinity) : fullLike(x, 0).to(DType::Bool);
}

Tensor add(Tensor a, Tensor b) { return a.dtype() == DType::Bool ? a | b : a + b; }
Tensor multiply(Tensor a, Tensor b) { return a.dtype() == DType::Bool ? a & b : a * b; }
Tensor larger(Tensor a, Tensor b) { return a.dtype() == DType::Bool ? a | b : maximum(a, b); }
Tensor smaller(Tensor a, Tensor b) { return a.dtype() == DType::Bool ? a & b : minimum(a, b); }

/// Whether truncating division, which left `rest`, rounded up.
static Tensor roundedUp(Tensor rest, Tensor divisor) {
  return ne(rest, 0) & ne(rest < 0, divisor < 0);
}

Tensor floorDivide(Tensor a, Tensor b) {
  Tensor rest = fmod(a, b);
  if (!isFloat(a.dtype()))
    return a / b - roundedUp(rest, b).to(a.dtype());
  // floor(a / b) is one too large where the quotient rounds up to an integer.
  Tensor quotient = (a - rest) / b - roundedUp(rest, b).to(a.dtype());
  Tensor whole = floor(quotient);
  whole = where(quotient - whole > 0.5, whole + 1, whole);
  return where(eq(b, 0), a / b, where(eq(quotient, 0), copySign(0, a / b), whole));
}

Tensor remainder(Tensor a, Tensor b) {
  Tensor rest = fmod(a, b);
  return where(roundedUp(rest, b), rest + b, rest);
}

Tensor power(Tensor base, double exponent) {
  // Eager has the same special cases, and they differ from `pow` at -0 and -infinity.
  if (exponent == 0)
    return fullLike(base, 1);
  if (exponent == 1)
    return base;
  if (exponent == 2)
    return square(base);
  if (exponent == 3)
    return square(base) * base;
  if (exponent == 0.5)
    return sqrt(base);
  if (exponent == -0.5)
    return rsqrt(base);
  if (exponent == -1 || exponent == -2)
    return 1 / power(base, -exponent);
  return apply(Fn::Pow, {base, exponent});
}

Tensor lerp(Tensor from, Tensor to, Tensor weight) {
  // Starting from the nearer end makes both ends exact.
  Tensor nearStart = abs(weight) < 0.5;
  return multiplyAdd(where(nearStart, weight, weight - 1), to - from, where(nearStart, from, to));
}

Tensor xlogy(Tensor x, Tensor y) { return where(eq(x, 0) & ~isNan(y), 0, x * log(y)); }

Tensor gelu(Tensor x) { return x * 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2))); }

void require(Tensor condition, const llvm::Twine &message) {
  AssertOp::create(condition.getBuilder(), condition.value(), message.str());
}

Tensor scaled(Call &call, Tensor x, Key key) {
  if (!call.has(key) || call.constant(key) == 1.0)
    return x;
  return multiply(x, call.as(key, x.dtype()));
}

//===- Reductions -----------------------------------------------------------------------------===//

Tensor degreesOfFreedom(Call &call, Tensor x, Axes axes) {
  Tensor correction = call.has("correction")
                          ? call.as("correction", x.dtype())
                          : call.full({}, x.dtype(), call.flag("unbiased", true));
  return relu(sizeLike(x, countAlong(x, axes)) - correction);
}

Combiner combinerFor(Combiner combiner, DType dtype) {
  if (dtype == DType::Bool && combiner == Combiner::Sum)
    return Combiner::Max;
  if (dtype == DType::Bool && combiner == Combiner::Prod)
    return Combiner::Min;
  return combiner;
}

Tensor sum(Tensor x, Axes axes, bool keepAxes) {
  return reduce(combinerFor(Combiner::Sum, x.dtype()), x, axes, keepAxes);
}

Tensor sumAll(Tensor x) { return sum(x, axesFrom(0, x.rank())); }

Tensor mean(Tensor x, Axes axes, bool keepAxes) {
  Tensor total = sum(x, axes, keepAxes), count = sizeLike(x, countAlong(x, axes));
  return eagerOn(x) == Eager::Gpu ? total * (1 / count) : total / count;
}

Tensor logSumExp(Tensor x, Axes axes, bool keepAxes) {
  Tensor peak = reduce(Combiner::Max, x, axes, true);
  peak = where(isInf(peak), 0, peak);
  Tensor total = sum(exp(x - peak), axes, keepAxes);
  return log(total) + peak.reshape(total.shape());
}

Tensor vectorNorm(Tensor x, double order, Axes axes, bool keepAxes) {
  if (std::isinf(order))
    return reduce(order > 0 ? Combiner::Max : Combiner::Min, abs(x), axes, keepAxes);
  if (order == 0)
    return sum(ne(x, 0).to(x.dtype()), axes, keepAxes);
  return power(sum(power(order == 2 ? x : abs(x), order), axes, keepAxes), 1 / order);
}

static Tensor softmaxAlong(Tensor x, int64_t axis, bool log) {
  axis = x.axis(axis);
  Tensor rows = x.moveAxis(axis, -1);
  return x.wrap(SoftmaxOp::create(x.getBuilder(), rows.type(), rows.value(), log))
      .moveAxis(-1, axis);
}

Tensor softmax(Tensor x, int64_t axis) { return softmaxAlong(x, axis, false); }
Tensor logSoftmax(Tensor x, int64_t axis) { return softmaxAlong(x, axis, true); }

Tensor normalize(Tensor x, int64_t count, double epsilon, bool centered) {
  Tensor rows = flatten(x, x.rank() - count, x.rank());
  auto norm =
      NormOp::create(x.getBuilder(), rows.type(), rows.value(), llvm::APFloat(epsilon), centered);
  return x.wrap(norm).reshape(x.shape());
}

Tensor affine(Tensor x, Tensor weight, Tensor bias) {
  if (weight)
    x = x * weight.to(x.dtype());
  return bias ? x + bias.to(x.dtype()) : x;
}

//===- Products -------------------------------------------------------------------------------===//

Tensor matrixProduct(Tensor a, Tensor b) {
  if (!expect(a.rank() > 0 && b.rank() > 0, "each factor to have an axis"))
    return a;
  if (b.rank() == 1)
    return matrixProduct(a, b.unsqueeze(1)).select(-1, 0);
  if (b.rank() == 2 && a.rank() != 2)
    return matrixProduct(flatten(a, 0, a.rank() - 1), b)
        .reshape(replaced(a.shape(), a.rank() - 1, b.size(1)));
  if (a.rank() == 1)
    return matrixProduct(a.unsqueeze(0), b).select(-2, 0);
  if (a.size(-1) == 0) {
    expectEqual(0, b.size(-2), {});
    Shape batch = broadcastShapes(a.shape().drop_back(2), b.shape().drop_back(2));
    return full(a.getBuilder(), joined(batch, {a.size(-2), b.size(-1)}),
                accumulationType(a.dtype()), 0);
  }
  return matmul(a, b.transpose(-1, -2));
}

Tensor linear(Tensor x, Tensor weight, Tensor bias) {
  weight = weight.to(x.dtype());
  if (weight.rank() == 1 || (bias && bias.rank() > 1) || x.size(-1) == 0) {
    Tensor columns = weight.rank() == 1 ? weight : weight.transpose(0, 1);
    return affine(matrixProduct(x, columns), {}, bias).to(x.dtype());
  }
  Tensor rows = affine(matmul(flatten(x, 0, x.rank() - 1), weight), {}, bias);
  return rows.to(x.dtype()).reshape(replaced(x.shape(), x.rank() - 1, weight.size(0)));
}

} // namespace ingot::decompose
