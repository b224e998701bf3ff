#include "Evaluator.h"

#include "Philox.h"

#include "ingot/Dialect/Kernel/Updates.h"
#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Dialect/Prim/Random.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot::schedule {
namespace {

/// Whether a small change in an operand can change the result by a lot.
bool isDiscontinuous(Fn fn) {
  return isComparison(fn) || (fn >= Fn::Floor && fn <= Fn::Round) || fn == Fn::Rem;
}

/// Whether the operator that `op` is part of rounds its result to 16 bits.
bool endsInHalf(Operation *op) {
  SetVector<Operation *> steps;
  steps.insert(op);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (isHalf(dtypeOf(steps[i]->getResult(0))))
      continue;
    for (Operation *user : steps[i]->getUsers()) {
      auto map = dyn_cast<MapOp>(user);
      if (user->getLoc() != op->getLoc() ||
          (map ? isDiscontinuous(map.getFn()) : !isa<CastOp>(user)))
        return false;
      steps.insert(user);
    }
  }
  return true;
}

/// Whether a cast between f32 and 16 bits is only how an operator computes, and not an operator
/// that the model asked for. An epilogue has few instructions to spare for those.
bool isIncidental(CastOp cast) {
  DType from = dtypeOf(cast.getSource()), to = dtypeOf(cast);
  if (computeType(from) != DType::F32 || computeType(to) != DType::F32 ||
      isHalf(from) == isHalf(to))
    return false;
  SmallVector<Origin> origins = getOrigins(cast.getLoc());
  auto sharesOrigin = [&](Operation *other) {
    return other && !isa<CastOp, ViewOp>(other) && !origins.empty() &&
           llvm::any_of(getOrigins(other->getLoc()),
                        [&](const Origin &o) { return o.node == origins.back().node; });
  };
  if (isHalf(to))
    return sharesOrigin(lookThroughReshapes(cast.getSource()).getDefiningOp());
  return llvm::all_of(cast->getUsers(), [&](Operation *user) {
    auto map = dyn_cast<MapOp>(user);
    return map && !isDiscontinuous(map.getFn()) && sharesOrigin(user);
  });
}

/// The multiplication that a sum takes unrounded as its operand `value`, if there is one.
MapOp asFusedProduct(Value value) {
  auto map = value.getDefiningOp<MapOp>();
  if (!map || map.getFn() != Fn::Mul)
    return nullptr;
  bool isLone = value.hasOneUse() && !map->hasAttr(kernel::kSharedAttribute);
  return map->hasAttr(kUnroundedAttribute) || (isLone && !followsEager(map)) ? map : nullptr;
}

} // namespace

bool mayBeLoose(Operation *op) {
  if (auto cast = dyn_cast<CastOp>(op))
    return isIncidental(cast);
  return isa<MapOp>(op) && endsInHalf(op);
}

Value Job::inputBuffer(Value argument) {
  return kernel.getBody()->getArgument(cast<BlockArgument>(argument).getArgNumber());
}

Value Job::resultBuffer(size_t index) {
  SmallVector<int64_t> updates = kernel::getUpdates(fusion);
  if (updates[index] >= 0)
    return kernel.getBody()->getArgument(updates[index]);
  size_t earlier = llvm::count(ArrayRef(updates).take_front(index), -1);
  return kernel.getBody()->getArgument(body().getNumArguments() + earlier);
}

Value Job::faultBuffer() {
  MLIRContext *context = kernel.getContext();
  if (!std::exchange(faults, true))
    kernel.getBody()->addArgument(kernel::BufferType::get(context, IntegerType::get(context, 32)),
                                  kernel.getLoc());
  return kernel.getBody()->getArguments().back();
}

Value Evaluator::at(Value tensor, Expr position) {
  auto [source, place] = lookThroughViews({tensor, position});
  if (isa<BlockArgument>(source))
    return once(
        source, place, [&] { return load(job.inputBuffer(source), dtypeOf(source), place); }, true);
  if (source.getDefiningOp<ConstantOp>())
    place = 0;
  return once(source, place, [&] {
    Value value = compute(source.getDefiningOp(), place);
    // This kernel must see what later ones will.
    bool rounds = llvm::is_contained(job.results(), source) ||
                  (source.getDefiningOp<MapOp>() && followsEager(job.fusion));
    return rounds ? arithmetic.round(value, dtypeOf(source)) : value;
  });
}

Value Evaluator::rounded(Value tensor, Expr position) {
  Value value = at(tensor, position);
  return tensor.getDefiningOp<ConstantOp>() ? value : arithmetic.round(value, dtypeOf(tensor));
}

void Evaluator::storeResult(size_t index, Expr position) {
  Value result = job.results()[index];
  if (auto scatter = result.getDefiningOp<ScatterOp>())
    return update(scatter, position);
  if (typeOf(result).getNumElements() == 1)
    position = 0;
  store(at(result, position), job.resultBuffer(index), dtypeOf(result), position);
}

void Evaluator::update(ScatterOp scatter, Expr position) {
  auto chosen = llvm::map_to_vector(scatter.getIndices(), [&](Value i) { return at(i, position); });
  Value values = rounded(scatter.getUpdates(), position), dest = job.inputBuffer(scatter.getDest());
  ArrayRef<Expr> shape = shapeOf(scatter);
  DType dtype = dtypeOf(scatter);

  auto write = [&](Expr from, Value value, ArrayRef<Value> places) {
    sym::Shape indices = mapPosition(scatter.getMap(), from, shapeOf(scatter.getUpdates()));
    for (auto [place, axis] : llvm::zip(places, scatter.getAxes()))
      indices[axis] = bind(place, shape[axis]);
    Expr to = sym::linearize(indices, shape);
    if (std::optional<Combiner> combiner = scatter.getCombiner();
        combiner && !scatter->hasAttr(kAtomicAttribute))
      value = arithmetic.combine(*combiner, dtype, load(dest, dtype, to), value);
    store(value, dest, dtype, to);
    if (scatter->hasAttr(kAtomicAttribute))
      builder.getBlock()->back().setAttr(kAtomicAttribute, builder.getUnitAttr());
  };
  if (chosen.empty())
    return write(position, values, {});
  bool apart = llvm::any_of(chosen, [](Value value) { return Arithmetic::lanesOf(value) > 1; });
  for (int64_t i : llvm::seq(apart ? width : 1)) {
    auto places =
        llvm::map_to_vector(chosen, [&](Value value) { return arithmetic.lane(value, i); });
    Value inRange = areWithin(places, scatter.getAxes(), shape);
    when(inRange, [&] {
      write(apart ? atLane(position, i) : position, apart ? arithmetic.lane(values, i) : values,
            places);
    });
    if (!scatter->hasAttr(kSkipsAttribute))
      when(arithmetic.apply(Fn::Not, DType::Bool, inRange), [&] { reportFault(scatter); });
  }
}

Value Evaluator::areWithin(ArrayRef<Value> places, ArrayRef<int64_t> axes, ArrayRef<Expr> shape) {
  Value all;
  for (auto [place, axis] : llvm::zip(places, axes)) {
    Value below = arithmetic.isBelow(place, index(shape[axis]));
    all = all ? arithmetic.apply(Fn::And, DType::Bool, {all, below}) : below;
  }
  return all;
}

void Evaluator::reportFault(Operation *op) {
  store(arithmetic.integer(DType::I32, job.faultCode(op)), job.faultBuffer(), DType::I32, 0);
}

Value Evaluator::compute(Operation *op, Expr position) {
  DType dtype = dtypeOf(op->getResult(0));
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ConstantOp constant) {
        if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
          return arithmetic.constant(dtype, real.getValueAsDouble());
        return arithmetic.integer(dtype, cast<IntegerAttr>(constant.getValue()).getInt());
      })
      .Case([&](IotaOp iota) {
        return index(mapPosition(iota.getValue(), position, shapeOf(iota))[0]);
      })
      .Case([&](CastOp cast) {
        if (job.fusion.getKind() == kernel::Kind::Gemm && !followsEager(cast) && isIncidental(cast))
          return at(cast.getSource(), position);
        return arithmetic.cast(rounded(cast.getSource(), position), dtypeOf(cast.getSource()),
                               dtype);
      })
      .Case([&](BitcastOp cast) {
        return arithmetic.bitcast(at(cast.getSource(), position), dtypeOf(cast.getSource()), dtype);
      })
      .Case([&](RandomOp random) {
        Value seed = at(random.getSeed(), position), counter = at(random.getCounter(), position);
        return philox(arithmetic, seed, counter, index(position));
      })
      .Case([&](PackOp pack) { return at(pack.getSource(), position); })
      .Case([&](MapOp map) { return computeMap(map, position); })
      .Case([&](ReduceOp reduce) { return computeReduce(reduce, position); })
      .Case([&](GatherOp gather) { return computeGather(gather, position); })
      .Case([&](PadOp pad) { return computePad(pad, position); })
      .Case([&](ConcatOp concat) { return computeConcat(concat, position); })
      .Default([&](Operation *) {
        op->emitOpError("is read where its kernel does not compute it: at ") << position.str();
        return arithmetic.constant(dtype, 0);
      });
}

Value Evaluator::computeMap(MapOp map, Expr position) {
  Fn fn = map.getFn();
  ValueRange inputs = map.getInputs();
  DType dtype = dtypeOf(inputs.back());
  for (size_t side = 0; fn == Fn::Add && isFloat(dtype) && side < 2; ++side) {
    if (MapOp product = asFusedProduct(inputs[side])) {
      Value x = at(product.getInputs()[0], position), y = at(product.getInputs()[1], position);
      return arithmetic.multiplyAdd(x, y, at(inputs[1 - side], position));
    }
  }
  auto operands = llvm::map_to_vector(inputs, [&](Value input) {
    return isDiscontinuous(fn) ? rounded(input, position) : at(input, position);
  });
  // The fast tanh and erf have an absolute error, which only the rounding in a product outweighs.
  bool hasFastForm =
      fn == Fn::Exp || fn == Fn::Div ||
      ((fn == Fn::Tanh || fn == Fn::Erf) && job.fusion.getKind() == kernel::Kind::Gemm);
  bool approximate = target.isGpu() && hasFastForm && !followsEager(map) &&
                     computeType(dtype) == DType::F32 && endsInHalf(map);
  return arithmetic.apply(fn, dtype, operands, approximate);
}

DType Evaluator::accumulatorType(Combiner combiner, DType dtype, Expr count) const {
  bool drifts = isFloat(dtype) && combiner == Combiner::Sum && dtype >= DType::F32 &&
                count.range().max > (target.isGpu()             ? 64
                                     : followsEager(job.fusion) ? 0
                                                                : 9);
  return drifts ? DType::F64 : computeType(dtype);
}

Value Evaluator::accumulate(Combiner combiner, DType wide, Value total, Value source,
                            Expr position) {
  Value element = arithmetic.cast(at(source, position), computeType(dtypeOf(source)), wide);
  return arithmetic.combine(combiner, wide, total, element);
}

Value Evaluator::computeReduce(ReduceOp reduce, Expr position) {
  constexpr int64_t kMostUnrolled = 9;
  Expr count = shapeOf(reduce.getSource()).back();
  Combiner combiner = reduce.getCombiner();
  DType dtype = dtypeOf(reduce);
  DType wide = reduce->hasAttr(kLanesAttribute) ? computeType(dtype)
                                                : accumulatorType(combiner, dtype, count);
  auto step = [&](Expr k, Value total) {
    return accumulate(combiner, wide, total, reduce.getSource(), position * count + k);
  };
  Value total = arithmetic.broadcast(arithmetic.identity(combiner, wide), lanesAt(position));
  if (count.constant().value_or(kMostUnrolled + 1) > kMostUnrolled)
    total = loop(count, total, step);
  else
    for (int64_t k : llvm::seq(count.offset()))
      total = step(k, total);
  return arithmetic.cast(total, wide, dtype);
}

Value Evaluator::laneByLane(Value tensor, Expr position) {
  return arithmetic.join(llvm::map_to_vector(
      llvm::seq(width), [&](int64_t i) { return at(tensor, atLane(position, i)); }));
}

Value Evaluator::computeGather(GatherOp gather, Expr position) {
  auto chosen = llvm::map_to_vector(gather.getIndices(), [&](Value i) { return at(i, position); });
  if (llvm::any_of(chosen, [](Value value) { return Arithmetic::lanesOf(value) > 1; }))
    return laneByLane(gather, position);

  ArrayRef<Expr> shape = shapeOf(gather.getSource());
  Value inRange = areWithin(chosen, gather.getAxes(), shape);
  finallyWhen(arithmetic.apply(Fn::Not, DType::Bool, inRange),
              [this, gather] { reportFault(gather); });
  auto read = [&] {
    sym::Shape indices = mapPosition(gather.getMap(), position, shapeOf(gather));
    for (auto [value, axis] : llvm::zip(chosen, gather.getAxes()))
      indices[axis] =
          bind(arithmetic.apply(Fn::Select, DType::I64, {inRange, value, index(0)}), shape[axis]);
    return at(gather.getSource(), sym::linearize(indices, shape));
  };
  // A bad index reads the first element instead, which needs no branch where there is one.
  if (typeOf(gather.getSource()).getNumElements().range().min > 0)
    return read();
  DType dtype = dtypeOf(gather);
  Type type = Arithmetic::withLanes(registerType(builder.getContext(), dtype), lanesAt(position));
  return choose(inRange, type, read, [&] { return arithmetic.constant(dtype, 0); });
}

bool Evaluator::lanesAgree(ArrayRef<Expr> indices, ArrayRef<Expr> shape) const {
  return llvm::all_of(llvm::zip(indices, shape), [&](auto axis) {
    auto [place, size] = axis;
    return !place.mentions(lane()) || isWithin(place, size).isConstant() ||
           (!(place - lane()).mentions(lane()) && sym::provablyMultiple(place - lane(), width) &&
            sym::provablyMultiple(size, width));
  });
}

Value Evaluator::atOrElse(Value tensor, sym::Shape indices, int64_t lanes,
                          function_ref<Value()> otherwise) {
  ArrayRef<Expr> shape = shapeOf(tensor);
  SmallVector<size_t> doubtful;
  for (size_t axis : llvm::seq(shape.size())) {
    Expr inside = isWithin(indices[axis], shape[axis]);
    if (inside == 0)
      return otherwise();
    if (inside != 1)
      doubtful.push_back(axis);
  }
  if (doubtful.empty())
    return at(tensor, sym::linearize(indices, shape));

  // An axis that the lanes run along is tested in whole vectors.
  auto unitOf = [&](size_t axis) { return lanesAt(indices[axis]); };
  auto coarse = [&](size_t axis) { return index(sym::floorDiv(indices[axis], unitOf(axis))); };
  Value inside;
  for (size_t axis : doubtful) {
    Value place = coarse(axis);
    Value below = arithmetic.isBelow(place, index(sym::floorDiv(shape[axis], unitOf(axis))));
    inside = inside ? arithmetic.apply(Fn::And, DType::Bool, {inside, below}) : below;
  }
  Type type = Arithmetic::withLanes(registerType(builder.getContext(), dtypeOf(tensor)), lanes);
  auto read = [&] {
    for (size_t axis : doubtful) {
      int64_t unit = unitOf(axis);
      indices[axis] = bind(coarse(axis), sym::floorDiv(shape[axis], unit)) * unit +
                      (unit > 1 ? lane() : Expr(0));
    }
    return at(tensor, sym::linearize(indices, shape));
  };
  return choose(inside, type, read, otherwise);
}

Value Evaluator::computePad(PadOp pad, Expr position) {
  sym::Shape indices = mapPosition(pad.getMap(), position, shapeOf(pad));
  if (!lanesAgree(indices, shapeOf(pad.getSource())))
    return laneByLane(pad, position);
  return atOrElse(pad.getSource(), indices, lanesAt(position),
                  [&] { return at(pad.getFill(), position); });
}

Value Evaluator::computeConcat(ConcatOp concat, Expr position) {
  SmallVector<std::pair<Value, sym::Shape>> parts;
  sym::Shape indices = sym::delinearize(position, shapeOf(concat));
  for (Value part : concat.getInputs()) {
    if (!lanesAgree(indices, shapeOf(part)))
      return laneByLane(concat, position);
    parts.emplace_back(part, indices);
    indices[concat.getAxis()] = indices[concat.getAxis()] - shapeOf(part)[concat.getAxis()];
  }
  std::function<Value(size_t)> from = [&](size_t i) {
    if (i == parts.size())
      return arithmetic.constant(dtypeOf(concat), 0);
    return atOrElse(parts[i].first, parts[i].second, lanesAt(position),
                    [&] { return from(i + 1); });
  };
  return from(0);
}

} // namespace ingot::schedule
