// The orders and polynomials here are those of PyTorch 2.11, with AVX2 and with CUDA, for rows that
// are contiguous. Padding with zeros changes no sum, since each starts from +0.

#include "EagerForms.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Passes/Sweep.h"

#include "llvm/ADT/bit.h"

#include <numbers>

using namespace mlir;
using ingot::sym::Expr;

namespace ingot::prim {
namespace {

constexpr int64_t kVectorBytes = 32, kWarp = 32;

//===- Sums along the last axis ---------------------------------------------------------------===//

Tensor inOrder(Tensor x, Combiner combiner = Combiner::Sum, int64_t lanes = 1) {
  auto op =
      ReduceOp::create(x.getBuilder(), x.type().with(x.shape().drop_back()), combiner, x.value());
  op->setAttr(kLanesAttribute, x.getBuilder().getI64IntegerAttr(lanes));
  return x.wrap(op);
}

/// Makes two axes of the last: element (i, j) is `x[place(i, j)]`, or 0 past the end.
Tensor regroup(Tensor x, Expr outer, Expr inner, function_ref<Expr(Expr, Expr)> place) {
  return pad(
      x, join(x.shape().drop_back(), {outer, inner}),
      [&](Sizes at) { return join(at.drop_back(2), place(at[at.size() - 2], at.back())); }, 0);
}

/// Deals the elements out to `lanes` lanes, which become the last axis but one.
Tensor deal(Tensor x, int64_t lanes) {
  return regroup(x, lanes, sym::ceilDiv(x.size(-1), lanes),
                 [&](Expr lane, Expr turn) { return turn * lanes + lane; });
}

/// The sums of each `count` neighbours.
Tensor sumRuns(Tensor x, int64_t count) {
  return inOrder(regroup(x, sym::ceilDiv(x.size(-1), count), count,
                         [&](Expr run, Expr i) { return run * count + i; }));
}

/// The longest prefix whose length is a multiple of `unit`, and the rest.
std::pair<Tensor, Tensor> splitTail(Tensor x, int64_t unit) {
  Expr whole = sym::floorDiv(x.size(-1), unit) * unit;
  return {x.slice(-1, 0, whole), x.slice(-1, whole, sym::mod(x.size(-1), unit))};
}

Tensor thenAdd(Tensor total, Tensor more) {
  return inOrder(concat({total.unsqueeze(total.rank()), more}, -1));
}

/// Adds the upper half to the lower until one is left. The length is a power of two.
Tensor sumByHalves(Tensor x) {
  while (x.size(-1).offset() > kWarp)
    x = inOrder(deal(x, x.size(-1).offset() / 2));
  auto parts = llvm::map_to_vector(llvm::seq(x.size(-1).offset()),
                                   [&](int64_t lane) { return x.select(-1, lane); });
  for (size_t half = parts.size() / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; ++i)
      parts[i] = parts[i] + parts[i + half];
  return parts[0];
}

/// `few()` where the last axis is shorter than `limit`, and otherwise `many()`.
Tensor byLength(Tensor x, int64_t limit, function_ref<Tensor()> few, function_ref<Tensor()> many) {
  Expr isShort = sym::isLess(x.size(-1), limit);
  if (isShort.isConstant())
    return isShort == 1 ? few() : many();
  Tensor ifShort = few(), ifLong = many();
  return where(ne(scalar(x.getBuilder(), isShort), 0), ifShort, ifLong);
}

/// Four interleaved sums, each a tree in which a node has 16 children.
Tensor cascade(Tensor x) {
  auto [body, tail] = splitTail(x, 4);
  Tensor parts = deal(body, 4);
  for (int level = 0; level < 3 && parts.size(-1).range().max > 16; ++level)
    parts = sumRuns(parts, 16);
  parts = inOrder(parts);
  return inOrder(concat({parts.slice(-1, 0, 1), tail, parts.slice(-1, 1, 3)}, -1));
}

Tensor sumOnCpu(Tensor x, DType stored) {
  int64_t loaded = kVectorBytes / byteSize(stored);
  auto inVectors = [&] {
    auto [body, tail] = splitTail(x, loaded);
    Tensor lanes = deal(body, loaded);
    // A vector of 16-bit floats widens to two, which are added at once.
    if (isHalf(stored))
      lanes = lanes.slice(-2, 0, loaded / 2) + lanes.slice(-2, loaded / 2, loaded / 2);
    return inOrder(concat({tail, cascade(lanes)}, -1));
  };
  return byLength(x, loaded, [&] { return cascade(x); }, inVectors);
}

/// Each thread of a block has a few accumulators, and the block then sums by halves. Eager shapes
/// the block for the sizes of each call; here a dynamic size counts as a typical one.
Tensor sumOnGpu(Tensor x, DType stored) {
  constexpr uint64_t kThreads = 512;
  auto length = static_cast<uint64_t>(std::max<int64_t>(estimate(x.size(-1)), 1));
  auto rows =
      static_cast<uint64_t>(std::max<int64_t>(estimate(sym::product(x.shape().drop_back())), 1));
  int64_t vector = length < 128 ? 1 : isHalf(stored) ? 8 : 4;
  uint64_t across = llvm::bit_floor(length / vector);
  uint64_t height = std::min(llvm::bit_floor(rows), kThreads / std::min<uint64_t>(across, kWarp));
  uint64_t width = std::min(across, kThreads / height);
  if (llvm::divideCeil(length, width) < std::min<uint64_t>(16 * height, 256))
    height = 1;
  auto threads = static_cast<int64_t>(width * height);

  auto [body, tail] = splitTail(x, vector);
  Tensor parts;
  if (vector == 1) {
    parts = deal(inOrder(deal(x, 4 * threads)), threads);
  } else {
    parts = inOrder(deal(body, vector * threads))
                .reshape(join(x.shape().drop_back(), {threads, vector}));
    parts = parts + regroup(tail, threads, vector,
                            [&](Expr thread, Expr i) { return thread + i * vector; });
  }
  sym::Shape block =
      join(x.shape().drop_back(), {static_cast<int64_t>(height), static_cast<int64_t>(width)});
  return sumByHalves(sumByHalves(inOrder(parts).reshape(block)));
}

/// The order in which softmax and attention add their weights.
Tensor sumOfLanes(Tensor x) {
  return sumByHalves(
      inOrder(deal(x, eagerOn(x) == Eager::Gpu ? kWarp : kVectorBytes / byteSize(x.dtype()))));
}

//===- Exponentials of f32 on a CPU -----------------------------------------------------------===//

/// The coefficients run from the highest power down.
Tensor polynomial(Tensor x, ArrayRef<double> coefficients) {
  Tensor result = multiplyAdd(x, coefficients[0], coefficients[1]);
  for (double coefficient : coefficients.drop_front(2))
    result = multiplyAdd(result, x, coefficient);
  return result;
}

Tensor powerOfTwo(Tensor exponent) {
  return apply(Fn::Shl, {exponent + 127, 23}).bitcast(DType::F32);
}

/// SLEEF's, which is within 1 ulp.
Tensor vectorExp(Tensor x) {
  Tensor bounded = where(x > -104, minimum(x, 100), -104);
  Tensor n = apply(Fn::Round, {bounded * std::numbers::log2e});
  Tensor r = multiplyAdd(n, -1.428606765330187045e-6, multiplyAdd(n, -0.693145751953125, bounded));
  Tensor tail =
      polynomial(r, {1.98527617612853646e-4, 1.39304355252534151e-3, 8.33336077630519867e-3,
                     4.16664853692054749e-2, 0.166666671633720398, 0.5});
  Tensor whole = n.to(DType::I32), half = apply(Fn::Shr, {whole, 1});
  Tensor result = (1 + multiplyAdd(r * r, tail, r)) * powerOfTwo(half) * powerOfTwo(whole - half);
  return where(eq(x, x), result, x);
}

/// The two cheaper ones of attention, for x <= 0. The rough one serves 16-bit weights.
Tensor attentionExp(Tensor x, bool rough) {
  constexpr double kLeast = -0x1.5d58ap6;
  Tensor bounded = where(x > kLeast, x, kLeast), result;
  if (rough) {
    Tensor power = bounded * std::numbers::log2e;
    power = power - polynomial(power - floor(power), {-0.079204240219773236, -0.22433836478672356,
                                                      0.30354260500649682, 1.0703434948458272e-4});
    result = multiplyAdd(power, 0x1p23, 0x1p23 * 127).to(DType::I32).bitcast(DType::F32);
  } else {
    Tensor n = floor(multiplyAdd(bounded, std::numbers::log2e, 0.5));
    result = polynomial(multiplyAdd(n, -std::numbers::ln2, bounded),
                        {0.00828929059, 0.0418978221, 0.166676521, 0.499991506, 0.999999701, 1});
    result = result * powerOfTwo(n.to(DType::I32) - 1) * 2;
  }
  return where(x < kLeast, 0, where(eq(x, x), result, x));
}

//===- Operations -----------------------------------------------------------------------------===//

Tensor expandReduce(ReduceOp op, Tensor result) {
  if (!isFloat(result.dtype()) || op->hasAttr(kLanesAttribute))
    return {};
  if (op.getCombiner() != Combiner::Sum && op.getCombiner() != Combiner::Prod)
    return {};
  Tensor x = result.wrap(op.getSource()).to(computeType(result.dtype()));
  if (op.getCombiner() == Combiner::Prod)
    return inOrder(x, Combiner::Prod).to(result.dtype());
  return (eagerOn(x) == Eager::Gpu ? sumOnGpu : sumOnCpu)(x, result.dtype()).to(result.dtype());
}

Tensor softmax(Tensor x, bool logarithm) {
  bool onGpu = eagerOn(x) == Eager::Gpu;
  Tensor shifted = x - reduce(Combiner::Max, x, {-1}, true), weights = exp(shifted);
  Tensor total = byLength(
      weights, onGpu ? 0 : kVectorBytes / byteSize(x.dtype()), [&] { return inOrder(weights); },
      [&] { return sumOfLanes(weights); });
  total = total.unsqueeze(total.rank());
  if (logarithm)
    return shifted - log(total);
  return onGpu ? weights / total : weights * (1 / total);
}

/// A CPU without instructions for 16-bit floats takes dot products in 64 lanes, then in 8, then
/// in 1.
Tensor dotProducts(Tensor lhs, Tensor rhs) {
  Tensor terms = unrounded(lhs.pack().to(DType::F32).unsqueeze(lhs.rank() - 1) *
                           rhs.pack().to(DType::F32).unsqueeze(rhs.rank() - 2));
  auto [body, rest] = splitTail(terms, 64);
  auto [vectors, tail] = splitTail(rest, 16);
  return thenAdd(inOrder(body, Combiner::Sum, 64) + inOrder(vectors, Combiner::Sum, 8), tail);
}

/// Which kernel multiplies depends on how the operands lie, so they always lie the same way.
Tensor packOperands(Tensor result, unsigned count) {
  Operation *op = result.value().getDefiningOp();
  if (llvm::all_of(op->getOperands().take_front(count),
                   [](Value operand) { return operand.getDefiningOp<PackOp>(); }))
    return {};
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : MutableArrayRef(operands).take_front(count))
    operand = result.wrap(operand).pack().value();
  return withOperands(result, operands);
}

} // namespace

std::pair<Tensor, Tensor> weighAsEager(Tensor shifted, DType dtype) {
  if (eagerOn(shifted) == Eager::Gpu || dtype == DType::F64) {
    Tensor weights = exp(shifted);
    return {weights, sumOfLanes(weights).unsqueeze(shifted.rank() - 1)};
  }
  // The keys after the last whole vector get the C library's exponential.
  auto [body, tail] = splitTail(shifted, kVectorBytes / byteSize(DType::F32));
  body = attentionExp(body, isHalf(dtype));
  tail = exp(tail.to(DType::F64)).to(DType::F32);
  return {concat({body, tail}, -1), thenAdd(sumOfLanes(body), tail).unsqueeze(shifted.rank() - 1)};
}

Tensor expandAsEager(Tensor result) {
  Operation *op = result.value().getDefiningOp();
  if (auto reduction = dyn_cast<ReduceOp>(op))
    return expandReduce(reduction, result);
  if (auto soft = dyn_cast<SoftmaxOp>(op))
    return softmax(result.wrap(soft.getSource()), soft.getLog());
  if (auto product = dyn_cast<MatmulOp>(op);
      product && eagerOn(result) == Eager::Cpu && isHalf(dtypeOf(product.getLhs())))
    return dotProducts(result.wrap(product.getLhs()), result.wrap(product.getRhs()));
  if (isa<MatmulOp, GroupedMatmulOp, AttentionOp, AttentionStatisticsOp>(op))
    return packOperands(result, isAttention(op) ? 3 : 2);
  auto map = dyn_cast<MapOp>(op);
  if (map && map.getFn() == Fn::Exp && eagerOn(result) == Eager::Cpu &&
      result.dtype() != DType::F64)
    return vectorExp(result.wrap(map.getInputs()[0]).to(DType::F32)).to(result.dtype());
  return {};
}

} // namespace ingot::prim
