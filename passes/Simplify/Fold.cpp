// Local identities. Each holds for every input, NaN and signed zero included.

#include "Fold.h"

#include "ingot/Dialect/Prim/Number.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ingot::prim {
namespace {

/// Expressions assume that nothing overflows, so tensor arithmetic joins them only while small.
bool isModest(sym::Expr e) {
  auto small = [](int64_t value) { return value > -(1LL << 31) && value < (1LL << 31); };
  auto isBounded = [](sym::Range range) {
    return range.min > -sym::kUnbounded && range.max < sym::kUnbounded;
  };
  // A minimum or a maximum can hide a large value behind a small coefficient.
  if (!isBounded(e.range()) &&
      llvm::all_of(e.leaves(), [&](const sym::Atom *leaf) { return isBounded(leaf->range); }))
    return false;
  return small(e.offset()) && llvm::all_of(e.terms(), [&](const sym::Term &term) {
           return small(term.coefficient) && term.factors.size() <= 2;
         });
}

Tensor filled(Tensor like, Operand value) {
  return full(like.getBuilder(), like.shape(), like.dtype(), value);
}

Tensor iotaLike(Tensor like, sym::Expr value) {
  return iota(like.getBuilder(), like.shape(), [&](Sizes) { return value; });
}

/// Gives what is built next the origins of `absorbed` too.
void inherit(Tensor result, Value absorbed) {
  ImplicitLocOpBuilder &builder = result.getBuilder();
  builder.setLoc(mergeOrigins(absorbed.getLoc(), builder.getLoc()));
}

Tensor viewThrough(Tensor result, Value source, Sizes map) {
  return result.wrap(source).view(result.shape(), [&](Sizes) { return sym::Shape(map); });
}

Tensor foldRead(ReadOp read, Tensor result, const SymbolTable &globals) {
  if (result.numel() != 1)
    return {};
  auto global = globals.lookup<GlobalOp>(read.getGlobal());
  auto number = global->getAttrOfType<FloatAttr>(kNumberAttribute);
  return number && !global.getState() ? filled(result, number.getValueAsDouble()) : Tensor();
}

Tensor foldView(ViewOp view, Tensor result) {
  Value source = view.getSource();
  if (source.getType() == view.getType() && view.getMap() == Sizes(axisVariables(result.shape())))
    return result.wrap(source);
  if (auto constant = source.getDefiningOp<ConstantOp>())
    return result.wrap(ConstantOp::create(result.getBuilder(), result.type(), constant.getValue()));
  if (auto inner = source.getDefiningOp<IotaOp>()) {
    inherit(result, source);
    return iotaLike(result, applyMap(inner.getValue(), view.getMap())[0]);
  }
  if (auto inner = source.getDefiningOp<ViewOp>()) {
    inherit(result, source);
    return viewThrough(result, inner.getSource(), applyMap(inner.getMap(), view.getMap()));
  }
  if (auto concat = source.getDefiningOp<ConcatOp>()) {
    sym::Shape map(view.getMap());
    sym::Expr &index = map[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      if (isWithin(index, shapeOf(part)[concat.getAxis()]) == 1) {
        inherit(result, source);
        return viewThrough(result, part, map);
      }
      index = index - shapeOf(part)[concat.getAxis()];
    }
  }
  return {};
}

Tensor foldIndexArithmetic(MapOp map, Tensor result) {
  std::optional<sym::Expr> a = asExpr(map.getInputs().front()), b = asExpr(map.getInputs().back());
  if (!a || !b || !isModest(*a) || !isModest(*b))
    return {};
  std::optional<sym::Expr> value;
  switch (map.getFn()) {
  case Fn::Neg:
    value = -*a;
    break;
  case Fn::Add:
    value = *a + *b;
    break;
  case Fn::Sub:
    value = *a - *b;
    break;
  case Fn::Mul:
    value = *a * *b;
    break;
  case Fn::Min:
    value = sym::min(*a, *b);
    break;
  case Fn::Max:
    value = sym::max(*a, *b);
    break;
  case Fn::Eq:
    value = sym::isEqual(*a, *b);
    break;
  case Fn::Ne:
    value = 1 - sym::isEqual(*a, *b);
    break;
  case Fn::Lt:
    value = sym::isLess(*a, *b);
    break;
  case Fn::Le:
    value = sym::isLessEqual(*a, *b);
    break;
  default:
    return {};
  }
  if (isComparison(map.getFn()))
    return value->isConstant() ? filled(result, value->offset()) : Tensor();
  if (!isModest(*value))
    return {};
  for (Value input : map.getInputs())
    if (input.getDefiningOp<IotaOp>())
      inherit(result, input);
  return iotaLike(result, *value);
}

Tensor foldMap(MapOp map, Tensor result) {
  Fn fn = map.getFn();
  ValueRange inputs = map.getInputs();
  if (fn == Fn::Select) {
    std::optional<double> condition = asNumber(inputs[0]);
    return condition ? result.wrap(inputs[*condition != 0 ? 1 : 2]) : Tensor();
  }
  bool isBool = result.dtype() == DType::Bool;
  if (std::optional<double> known = asNumber(inputs[0]); known && isBool && fn == Fn::Not)
    return filled(result, *known == 0);
  for (size_t side = 0; inputs.size() == 2 && side < 2; ++side) {
    std::optional<double> known = asNumber(inputs[side]);
    Tensor other = result.wrap(inputs[1 - side]);
    if (known && isBool && (fn == Fn::And || fn == Fn::Or))
      return (*known != 0) == (fn == Fn::And) ? other : result.wrap(inputs[side]);
    if (known == 1 && (fn == Fn::Mul || (fn == Fn::Div && side == 1)))
      return other;
    if (known == 0 && fn == Fn::Add && !isFloat(result.dtype()))
      return other;
  }
  return foldIndexArithmetic(map, result);
}

Tensor foldCast(CastOp cast, Tensor result) {
  Tensor source = result.wrap(cast.getSource());
  if (source.dtype() == result.dtype())
    return source;
  // Every type holds these exactly.
  if (std::optional<double> known = asNumber(source.value()))
    if ((known == 0 && !std::signbit(*known)) || known == 1)
      return filled(result, *known);
  if (auto inner = source.value().getDefiningOp<CastOp>()) {
    DType first = dtypeOf(inner.getSource());
    bool lossless = first == DType::Bool || (isFloat(first) && isFloat(source.dtype()) &&
                                             byteSize(first) < byteSize(source.dtype()));
    if (lossless && first == result.dtype())
      return result.wrap(inner.getSource());
  }
  return {};
}

Tensor foldPad(PadOp pad, Tensor result) {
  sym::Expr inside = 1;
  for (auto [index, size] : llvm::zip(pad.getMap(), shapeOf(pad.getSource())))
    inside = inside * (size == 0 ? 0 : isWithin(index, size));
  if (inside == 1)
    return viewThrough(result, pad.getSource(), pad.getMap());
  return inside == 0 ? result.wrap(pad.getFill()) : Tensor();
}

/// One expression that gives, at each element of a concatenation, what `exprOf` gives for its part.
std::optional<sym::Expr> continueAcross(ConcatOp concat,
                                        function_ref<std::optional<sym::Expr>(Value)> exprOf) {
  uint64_t axis = concat.getAxis();
  auto shifted = [&](sym::Expr value, Sizes shape, sym::Expr by) {
    sym::Shape at = axisVariables(shape);
    at[axis] = at[axis] + by;
    return applyMap(value, at)[0];
  };
  Value last = concat.getInputs().back();
  std::optional<sym::Expr> tail = exprOf(last);
  if (!tail || !isModest(*tail) || !sym::coefficientOf(*tail, axisVariables(shapeOf(last))[axis]))
    return std::nullopt;
  sym::Expr whole = shifted(*tail, shapeOf(concat), shapeOf(last)[axis] - shapeOf(concat)[axis]);
  sym::Expr start = 0;
  for (Value part : concat.getInputs()) {
    if (exprOf(part) != shifted(whole, shapeOf(part), start))
      return std::nullopt;
    start = start + shapeOf(part)[axis];
  }
  return whole;
}

Tensor foldConcat(ConcatOp op, Tensor result) {
  SmallVector<Tensor> parts;
  for (Value input : op.getInputs())
    if (shapeOf(input)[op.getAxis()] != 0)
      parts.push_back(result.wrap(input));
  if (parts.size() == 1 || parts.size() < op.getInputs().size())
    return concat(parts, static_cast<int64_t>(op.getAxis()));
  // Ranges that continue each other, as in `cat([-1], arange(n))`.
  if (std::optional<sym::Expr> range = continueAcross(op, asExpr))
    return iotaLike(result, *range);

  // Slices that continue each other, as in `cat(split(x))`.
  Value base = lookThroughViews(genericElement(parts[0].value())).tensor;
  std::optional<sym::Expr> position = continueAcross(op, [&](Value part) {
    Element element = lookThroughViews(genericElement(part));
    return element.tensor == base ? std::optional(element.position) : std::nullopt;
  });
  return position ? viewOf(result.getBuilder(), result.shape(), {base, *position}) : Tensor();
}

/// Moves into `map` the indices that are expressions known to be in range. Says if there were any.
bool absorbIndices(Tensor target, sym::Shape &map, SmallVector<int64_t> &axes,
                   SmallVector<Tensor> &indices) {
  size_t before = axes.size();
  for (size_t k = before; k-- > 0;) {
    std::optional<sym::Expr> index = asExpr(indices[k].value());
    if (!index || isWithin(*index, target.size(axes[k])) != 1)
      continue;
    map[axes[k]] = *index;
    axes.erase(axes.begin() + k);
    indices.erase(indices.begin() + k);
  }
  return axes.size() < before;
}

Tensor foldGather(GatherOp op, Tensor result) {
  Tensor source = result.wrap(op.getSource());
  sym::Shape map(op.getMap());
  SmallVector<int64_t> axes(op.getAxes());
  auto indices = llvm::map_to_vector(op.getIndices(), [&](Value v) { return result.wrap(v); });
  bool changed = absorbIndices(source, map, axes, indices);
  if (axes.empty())
    return viewThrough(result, source.value(), map);
  return changed ? gather(
                       source, result.shape(), [&](Sizes) { return map; }, axes, indices)
                 : Tensor();
}

Tensor foldScatter(ScatterOp op, Tensor result) {
  Tensor updates = result.wrap(op.getUpdates());
  if (updates.numel() == 0)
    return result.wrap(op.getDest());
  bool overwritesAll =
      op.getIndices().empty() && !op.getCombiner() && updates.numel() == result.numel() &&
      sym::linearize(op.getMap(), result.shape()) == genericElement(updates.value()).position;
  return overwritesAll ? updates.reshape(result.shape()) : Tensor();
}

Tensor foldReduce(ReduceOp op, Tensor result) {
  Tensor source = result.wrap(op.getSource());
  return source.size(-1) == 1 ? source.select(-1, 0) : Tensor();
}

Tensor foldScan(ScanOp op, Tensor result) {
  bool unchanged = result.size(-1) == 1 || asNumber(op.getSource()) == 0;
  return unchanged ? result.wrap(op.getSource()) : Tensor();
}

/// An outer product needs no main loop, and as a multiplication it fuses.
Tensor foldMatmul(MatmulOp op, Tensor result) {
  Tensor lhs = result.wrap(op.getLhs()), rhs = result.wrap(op.getRhs());
  if (lhs.size(-1) == 0)
    return filled(result, 0);
  if (lhs.size(-1) != 1)
    return {};
  return lhs.to(result.dtype()) * rhs.to(result.dtype()).transpose(-1, -2);
}

} // namespace

Tensor fold(Tensor result, const SymbolTable &globals) {
  Operation *op = result.value().getDefiningOp();
  if (result.numel() == 0 && !isa<ConstantOp, EmptyOp, ReadOp>(op))
    return filled(result, 0);
  return TypeSwitch<Operation *, Tensor>(op)
      .Case([&](ReadOp read) { return foldRead(read, result, globals); })
      .Case([&](ViewOp view) { return foldView(view, result); })
      .Case([&](MapOp map) { return foldMap(map, result); })
      .Case([&](CastOp cast) { return foldCast(cast, result); })
      .Case([&](PadOp pad) { return foldPad(pad, result); })
      .Case([&](ConcatOp concat) { return foldConcat(concat, result); })
      .Case([&](GatherOp gather) { return foldGather(gather, result); })
      .Case([&](ScatterOp scatter) { return foldScatter(scatter, result); })
      .Case([&](ReduceOp reduce) { return foldReduce(reduce, result); })
      .Case([&](ScanOp scan) { return foldScan(scan, result); })
      .Case([&](MatmulOp matmul) { return foldMatmul(matmul, result); })
      .Default(Tensor());
}

} // namespace ingot::prim
