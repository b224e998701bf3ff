#include "Redistribute.h"

#include "ingot/Dialect/Prim/Access.h"

#include <cmath>

using namespace mlir;

namespace ingot::sharding {
namespace {

enum class Route { Stay, Slice, Narrow, Spread, Gather, Exchange, Sum, SumParts, ThroughWhole };

Route routeBetween(Placement from, Placement to) {
  if (from == to)
    return Route::Stay;
  if (from.kind == Placement::Replicate)
    return to.isShard() ? Route::Slice : Route::Spread;
  if (to.kind == Placement::Replicate)
    return from.isShard() ? Route::Gather : Route::Sum;
  if (to.isPartial())
    return Route::ThroughWhole;
  if (from.isPartial())
    return Route::SumParts;
  const Split &a = from.split, &b = to.split;
  if (a.axis != b.axis)
    return Route::Exchange;
  const bool nested = a.period == b.period && a.copies % b.copies == 0 &&
                      a.chunk == b.chunk * (a.copies / b.copies);
  return nested ? Route::Narrow : Route::ThroughWhole;
}

Shape stacked(Expr count, Sizes shape) {
  Shape result{count};
  llvm::append_range(result, shape);
  return result;
}

/// The part of `tensor` that `rank` holds, at `indices`.
Shape indicesOfPart(Tensor tensor, Split split, Expr rank, Sizes indices, MeshAxis mesh) {
  Shape source(indices);
  source[split.axis] = toWholeIndex(split, tensor.size(split.axis),
                                    sym::floorDiv(rank, split.copies), indices[split.axis], mesh)
                           .index;
  return source;
}

Tensor slice(Tensor tensor, Split split, MeshAxis mesh) {
  const Shape local = localShape(tensor.shape(), split);
  if (tensor.value().getDefiningOp<EmptyOp>())
    return tensor.wrap(EmptyOp::create(tensor.getBuilder(), tensor.type().with(local)));
  return tensor.view(local,
                     [&](Sizes at) { return indicesOfPart(tensor, split, mesh.rank(), at, mesh); });
}

/// Every rank's part, along a new first axis.
Tensor stackParts(Tensor tensor, Split split, MeshAxis mesh) {
  return tensor.view(stacked(mesh.size, localShape(tensor.shape(), split)), [&](Sizes at) {
    return indicesOfPart(tensor, split, at[0], at.drop_front(), mesh);
  });
}

/// The inverse of `stackParts`, for an axis that was `size` long.
Tensor joinParts(Tensor parts, Split split, Expr size) {
  Shape shape(parts.shape().drop_front());
  shape[split.axis] = size;
  return parts.view(shape, [&](Sizes at) {
    const Expr index = at[split.axis];
    const Expr run = size == split.period ? 0 : sym::floorDiv(index, split.period);
    const Expr place = size == split.period ? index : sym::mod(index, split.period);
    Shape source = stacked(sym::floorDiv(place, split.chunk) * split.copies, at);
    source[1 + split.axis] = run * split.chunk + sym::mod(place, split.chunk);
    return source;
  });
}

Tensor narrow(Tensor part, Sizes whole, Split from, Split to, MeshAxis mesh) {
  const Expr start =
      sym::mod(sym::floorDiv(mesh.rank(), to.copies), from.copies / to.copies) * to.chunk;
  return part.view(localShape(whole, to), [&](Sizes at) {
    Shape source(at);
    source[to.axis] =
        sym::floorDiv(at[to.axis], to.chunk) * from.chunk + start + sym::mod(at[to.axis], to.chunk);
    return source;
  });
}

} // namespace

int64_t bytesToSend(TensorType whole, Placement from, Placement to, MeshAxis mesh) {
  const int64_t bytes = estimate(whole.getNumElements()) * byteSize(whole.getDType());
  const int64_t part = llvm::divideCeilSigned(bytes, mesh.size), others = mesh.size - 1;
  switch (routeBetween(from, to)) {
  case Route::Stay:
  case Route::Slice:
  case Route::Narrow:
  case Route::Spread:
    return 0;
  case Route::Gather:
    return part * from.split.copies * others;
  case Route::Exchange:
    return llvm::divideCeilSigned(part * from.split.copies * to.split.copies, mesh.size) * others;
  case Route::Sum:
    return 2 * part * others;
  case Route::SumParts:
    return part * to.split.copies * others;
  case Route::ThroughWhole:
    break;
  }
  return bytesToSend(whole, from, {}, mesh);
}

Tensor redistribute(Tensor part, Sizes whole, Placement from, Placement to,
                    const Communicator &communicator) {
  const MeshAxis mesh = communicator.axis;
  switch (routeBetween(from, to)) {
  case Route::Stay:
    return part;
  case Route::Slice:
    return slice(part, to.split, mesh);
  case Route::Narrow:
    return narrow(part, whole, from.split, to.split, mesh);
  case Route::Spread:
    return keepWhere(sym::isEqual(mesh.rank(), 0), part, to.combiner);
  case Route::Gather:
    return joinParts(communicator.run(Collective::AllGather, part), from.split,
                     whole[from.split.axis]);
  case Route::Exchange:
    return joinParts(communicator.run(Collective::AllToAll, stackParts(part, to.split, mesh)),
                     from.split, whole[from.split.axis]);
  case Route::Sum:
    return communicator.allReduce(part, from.combiner);
  case Route::SumParts:
    return communicator.reduceScatter(stackParts(part, to.split, mesh), from.combiner);
  case Route::ThroughWhole:
    break;
  }
  return redistribute(redistribute(part, whole, from, {}, communicator), whole, {}, to,
                      communicator);
}

Operand identityOf(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Sum || combiner == Combiner::Prod)
    return int64_t{combiner == Combiner::Prod};
  const bool lowest = combiner == Combiner::Max;
  if (isFloat(dtype))
    return lowest ? -HUGE_VAL : HUGE_VAL;
  if (dtype == DType::Bool || dtype == DType::U8)
    return lowest ? 0 : 255;
  return lowest ? llvm::minIntN(8 * byteSize(dtype)) : llvm::maxIntN(8 * byteSize(dtype));
}

Tensor fillPadding(Tensor part, Sizes whole, Split split, MeshAxis mesh, Operand fill) {
  if (isEven(split, mesh))
    return part;
  const Tensor isValid = iota(part.getBuilder(), part.shape(), [&](Sizes at) {
    return toWholeIndex(split, whole[split.axis], sym::floorDiv(mesh.rank(), split.copies),
                        at[split.axis], mesh)
        .isValid;
  });
  return where(ne(isValid, 0), part, fill);
}

Tensor keepWhere(Expr condition, Tensor value, Combiner combiner) {
  if (condition == 1)
    return value;
  return where(ne(scalar(value.getBuilder(), condition), 0), value,
               identityOf(combiner, value.dtype()));
}

bool isOneTensor(GlobalOp global) {
  const auto [type, tensors] = wholeOf(global);
  const Sizes shape = type.getShape();
  return !tensors || llvm::all_of(tensors.getAsRange<DictionaryAttr>(), [&](DictionaryAttr tensor) {
    return findStoredAxes(shape, tensor).has_value();
  });
}

} // namespace ingot::sharding
