#include "ingot/Dialect/Prim/Tensor.h"

#include "ingot/Dialect/Prim/Expectations.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;

namespace ingot::prim {
namespace {

/// A view whose map is known to stay within `source`, or whose caller has said what that needs.
Tensor viewWithin(Tensor source, Sizes shape, IndexMap map) {
  sym::Shape possible = expectPossible(shape), variables = axisVariables(possible);
  sym::Shape exprs = map(variables);
  if (shape == source.shape() && exprs == variables)
    return source;
  return source.wrap(
      ViewOp::create(source.getBuilder(), source.type().with(possible), source.value(), exprs));
}

/// The map of a gather or scatter from `domain` to `target`, with 0 on the axes that tensors index.
sym::Shape indexedMap(Sizes domain, IndexMap map, Sizes target, ArrayRef<int64_t> axes) {
  sym::Shape exprs = map(axisVariables(domain)), bounds(target);
  if (!expect(exprs.size() == target.size(), "an index of the rank of the tensor that it indexes"))
    exprs.assign(target.size(), 0);
  // Those positions are checked as the model runs.
  for (int64_t axis : axes) {
    exprs[axis] = 0;
    bounds[axis] = 1;
  }
  expectWithin(exprs, domain, bounds);
  return exprs;
}

SmallVector<Value> indexValues(Sizes domain, ArrayRef<Tensor> indices) {
  return llvm::map_to_vector(
      indices, [&](Tensor index) { return index.to(DType::I64).expand(domain).value(); });
}

} // namespace

Tensor Tensor::to(DType target) const {
  return target == dtype() ? *this : wrap(CastOp::create(*builder, type().with(target), ssa));
}

Tensor Tensor::bitcast(DType target) const {
  return target == dtype() ? *this : wrap(BitcastOp::create(*builder, type().with(target), ssa));
}

Tensor Tensor::view(Sizes result, IndexMap map) const {
  return viewWithin(*this, result, [&](Sizes at) {
    sym::Shape source = map(at);
    expectWithin(source, result, shape());
    return source;
  });
}

Tensor Tensor::reshape(Sizes result) const {
  if (result == shape())
    return *this;
  expectEqual(numel(), sym::product(result), result);
  return viewWithin(*this, result, [&](Sizes at) {
    return sym::delinearize(sym::linearize(at, result), shape());
  });
}

Tensor Tensor::permute(ArrayRef<int64_t> order) const {
  auto result = llvm::map_to_vector(order, [&](int64_t from) { return size(from); });
  return viewWithin(*this, result, [&](Sizes at) {
    sym::Shape source(at.size());
    for (auto [index, from] : llvm::zip(at, order))
      source[axis(from)] = index;
    return source;
  });
}

Tensor Tensor::transpose(int64_t first, int64_t second) const {
  auto order = llvm::to_vector(llvm::seq(rank()));
  std::swap(order[axis(first)], order[axis(second)]);
  return permute(order);
}

Tensor Tensor::moveAxis(int64_t from, int64_t to) const {
  auto order = llvm::to_vector(llvm::seq(rank()));
  order.erase(order.begin() + axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return permute(order);
}

Tensor Tensor::expand(Sizes result) const {
  expectBroadcast(shape(), result);
  return viewWithin(*this, result, [&](Sizes at) {
    sym::Shape source(at.take_back(rank()));
    for (auto [index, extent] : llvm::zip(source, shape()))
      if (extent == 1)
        index = 0;
    return source;
  });
}

Tensor Tensor::unsqueeze(int64_t at) const {
  int64_t place = at < 0 ? at + rank() + 1 : at;
  sym::Shape result(shape());
  result.insert(result.begin() + place, 1);
  return viewWithin(*this, result, [&](Sizes indices) {
    sym::Shape source(indices);
    source.erase(source.begin() + place);
    return source;
  });
}

Tensor Tensor::slice(int64_t along, sym::Expr start, sym::Expr length, sym::Expr step) const {
  sym::Shape result(shape());
  result[axis(along)] = length;
  return view(result, [&](Sizes at) {
    sym::Shape source(at);
    source[axis(along)] = start + at[axis(along)] * step;
    return source;
  });
}

Tensor Tensor::select(int64_t along, sym::Expr index) const {
  sym::Shape result(shape());
  result.erase(result.begin() + axis(along));
  return view(result, [&](Sizes at) {
    sym::Shape source(at);
    source.insert(source.begin() + axis(along), index);
    return source;
  });
}

Tensor full(ImplicitLocOpBuilder &builder, Sizes shape, DType dtype, Operand value) {
  if (const auto *tensor = std::get_if<Tensor>(&value))
    return tensor->to(dtype).expand(shape);
  const auto *integer = std::get_if<int64_t>(&value);
  double real = integer ? static_cast<double>(*integer) : std::get<double>(value);
  Attribute number;
  if (isFloat(dtype))
    number = builder.getF64FloatAttr(real);
  else if (dtype == DType::Bool)
    number = builder.getI64IntegerAttr(real != 0);
  else
    number = builder.getI64IntegerAttr(integer ? *integer : static_cast<int64_t>(real));
  auto type = TensorType::get(builder.getContext(), expectPossible(shape), dtype);
  return {builder, ConstantOp::create(builder, type, number)};
}

Tensor iota(ImplicitLocOpBuilder &builder, Sizes shape, function_ref<sym::Expr(Sizes)> element) {
  sym::Expr value = element(axisVariables(shape));
  if (value.isConstant())
    return full(builder, shape, DType::I64, value.offset());
  auto type = TensorType::get(builder.getContext(), expectPossible(shape), DType::I64);
  return {builder, IotaOp::create(builder, type, value)};
}

Tensor scalar(ImplicitLocOpBuilder &builder, sym::Expr value) {
  return iota(builder, {}, [&](Sizes) { return value; });
}

sym::Shape broadcastShapes(Sizes a, Sizes b) {
  sym::Shape result(a.size() >= b.size() ? a : b);
  for (auto [size, other] : llvm::zip(llvm::reverse(result), reverse(a.size() >= b.size() ? b : a)))
    if (size == 1)
      size = other;
  return result;
}

Tensor apply(Fn fn, ArrayRef<Operand> operands) {
  Tensor typed;
  sym::Shape shape;
  for (const Operand &operand : operands) {
    if (const auto *tensor = std::get_if<Tensor>(&operand)) {
      typed = *tensor;
      shape = broadcastShapes(shape, tensor->shape());
    }
  }
  ImplicitLocOpBuilder &builder = typed.getBuilder();
  auto inputs = llvm::map_to_vector(operands, [&](const Operand &operand) {
    const auto *tensor = std::get_if<Tensor>(&operand);
    return (tensor ? tensor->expand(shape) : full(builder, shape, typed.dtype(), operand)).value();
  });
  TensorType type = typed.type().with(shapeOf(inputs[0]));
  return typed.wrap(
      MapOp::create(builder, isComparison(fn) ? type.with(DType::Bool) : type, fn, inputs));
}

Tensor pad(Tensor source, Sizes shape, IndexMap map, Operand fill) {
  Tensor outside = full(source.getBuilder(), shape, source.dtype(), fill);
  return source.wrap(PadOp::create(source.getBuilder(), outside.type(), source.value(),
                                   outside.value(), map(axisVariables(shape))));
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  Tensor first = parts.front();
  if (parts.size() == 1)
    return first;
  axis = first.axis(axis);
  sym::Shape shape(first.shape());
  for (Tensor part : parts.drop_front())
    if (expect(part.rank() == first.rank(), "the tensors that it joins to have one rank"))
      shape[axis] = shape[axis] + part.size(axis);
  auto inputs = llvm::map_to_vector(parts, [](Tensor part) { return part.value(); });
  return first.wrap(ConcatOp::create(first.getBuilder(), first.type().with(shape), inputs, axis));
}

Tensor gather(Tensor source, Sizes shape, IndexMap map, ArrayRef<int64_t> axes,
              ArrayRef<Tensor> indices) {
  auto places = llvm::map_to_vector(axes, [&](int64_t axis) { return source.axis(axis); });
  return source.wrap(GatherOp::create(
      source.getBuilder(), source.type().with(expectPossible(shape)), source.value(),
      indexValues(shape, indices), indexedMap(shape, map, source.shape(), places), places));
}

Tensor scatter(Tensor dest, Tensor updates, IndexMap map, ArrayRef<int64_t> axes,
               ArrayRef<Tensor> indices, std::optional<Combiner> combiner) {
  ImplicitLocOpBuilder &builder = dest.getBuilder();
  auto places = llvm::map_to_vector(axes, [&](int64_t axis) { return dest.axis(axis); });
  return dest.wrap(ScatterOp::create(
      builder, dest.type(), dest.value(), updates.value(), indexValues(updates.shape(), indices),
      indexedMap(updates.shape(), map, dest.shape(), places), places,
      combiner ? CombinerAttr::get(builder.getContext(), *combiner) : nullptr));
}

Tensor reduce(Combiner combiner, Tensor source, ArrayRef<int64_t> axes, bool keepAxes) {
  if (axes.empty())
    return source;
  SmallVector<int64_t> order, reduced;
  sym::Shape kept, withOnes;
  sym::Expr count = 1;
  for (int64_t axis : llvm::seq(source.rank())) {
    bool goes = llvm::any_of(axes, [&](int64_t listed) { return source.axis(listed) == axis; });
    (goes ? reduced : order).push_back(axis);
    withOnes.push_back(goes ? 1 : source.size(axis));
    if (goes)
      count = count * source.size(axis);
    else
      kept.push_back(source.size(axis));
  }
  order.append(reduced);
  sym::Shape rows(kept);
  rows.push_back(count);
  Tensor result =
      source.wrap(ReduceOp::create(source.getBuilder(), source.type().with(kept), combiner,
                                   source.permute(order).reshape(rows).value()));
  return keepAxes ? result.reshape(withOnes) : result;
}

Tensor scan(Combiner combiner, Tensor source, int64_t axis) {
  Tensor rows = source.moveAxis(axis, -1);
  return rows.wrap(ScanOp::create(rows.getBuilder(), rows.type(), combiner, rows.value()))
      .moveAxis(-1, axis);
}

Tensor matmul(Tensor lhs, Tensor rhs) {
  sym::Shape batch = broadcastShapes(lhs.shape().drop_back(2), rhs.shape().drop_back(2));
  auto batched = [&](Sizes matrix) {
    sym::Shape shape(batch);
    llvm::append_range(shape, matrix);
    return shape;
  };
  sym::Shape shape = expectPossible(batched({lhs.size(-2), rhs.size(-2)}));
  TensorType type = lhs.type().with(shape).with(accumulationType(lhs.dtype()));
  // Equal sizes may be spelled differently, but an inner size of 1 does not broadcast.
  expectEqual(lhs.size(-1), rhs.size(-1), shape);
  Tensor left = lhs.expand(batched(lhs.shape().take_back(2)));
  Tensor right = rhs.expand(batched({rhs.size(-2), lhs.size(-1)}));
  return lhs.wrap(MatmulOp::create(lhs.getBuilder(), type, left.value(), right.value()));
}

} // namespace ingot::prim
