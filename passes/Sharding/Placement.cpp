#include "Placement.h"

#include "ingot/Dialect/Prim/Access.h"

using namespace mlir;

namespace ingot::sharding {

std::string Placement::str() const { return Request{kind, split.axis}.str(); }

std::optional<Request> Request::parse(StringRef text) {
  if (text == "Replicate" || text == "Replicate()")
    return Request{};
  if (text == "Partial" || text == "Partial()")
    return Request{Placement::Partial};
  Request request{Placement::Shard, 0, text.consume_front("Blocks(")};
  if (!(request.flexible || text.consume_front("Shard(")) || !text.consume_back(")") ||
      text.getAsInteger(10, request.axis))
    return std::nullopt;
  return request;
}

std::optional<Request> Request::find(Attribute placements, MeshAxis mesh) {
  const auto list = dyn_cast_or_null<ArrayAttr>(placements);
  return list ? parse(cast<StringAttr>(list[mesh.index])) : std::nullopt;
}

std::string Request::str() const {
  if (kind != Placement::Shard)
    return kind == Placement::Partial ? "Partial" : "Replicate";
  return (flexible ? "Blocks(" : "Shard(") + std::to_string(axis) + ")";
}

Placement Request::on(Sizes shape, MeshAxis mesh) const {
  if (kind == Placement::Partial)
    return Combiner::Sum;
  if (kind == Placement::Replicate || sym::product(shape) == 0)
    return {};
  return Split{axis, shape[axis], sym::ceilDiv(shape[axis], mesh.size)};
}

Split splitInGranules(int64_t axis, int64_t period, int64_t granule, int64_t ranks) {
  const int64_t count = period / granule;
  if (count < ranks && ranks % count == 0)
    return {axis, period, granule, ranks / count};
  return {axis, period, sym::ceilDiv(count, ranks) * granule};
}

bool isEven(Split split, MeshAxis mesh) {
  return split.chunk * (mesh.size / split.copies) == split.period;
}

static std::optional<Expr> divide(Expr a, Expr b) {
  if (b == 0)
    return std::nullopt;
  return a == b ? Expr(1) : sym::exactDiv(a, b);
}

static Expr runsOf(Split split, Expr size) {
  return divide(size, split.period).value_or(sym::floorDiv(size, split.period));
}

Shape localShape(Sizes shape, Placement placement) {
  Shape local(shape);
  if (const Split &split = placement.split; placement.isShard())
    local[split.axis] = runsOf(split, shape[split.axis]) * split.chunk;
  return local;
}

/// The run that an index lies in, and its place there.
static std::pair<Expr, Expr> locate(Expr index, Expr runs, Expr length) {
  if (runs == 1)
    return {0, index};
  return {sym::floorDiv(index, length), sym::mod(index, length)};
}

WholeIndex toWholeIndex(Split split, Expr size, Expr part, Expr local, MeshAxis mesh) {
  const auto [run, within] = locate(local, runsOf(split, size), split.chunk);
  const Expr place = part * split.chunk + within;
  if (isEven(split, mesh))
    return {run * split.period + place, 1};
  return {run * split.period + sym::min(place, split.period - 1), sym::isLess(place, split.period)};
}

SmallVector<Slope, 2> slopesOf(Expr index, Expr variable) {
  SmallVector<Slope, 2> slopes;
  for (const sym::Term &term : index.terms()) {
    for (const sym::Atom *factor : term.factors) {
      if (term.coefficient < 0 || !factor->self.mentions(variable))
        continue;
      const Expr rest = divide(term.expr(), factor->self).value_or(0);
      if (rest.hasVariables())
        continue;
      if (factor->isLeaf())
        slopes.push_back({rest, 1});
      else if (factor->kind == sym::Atom::FloorDiv || factor->kind == sym::Atom::Mod)
        for (const Slope inner : slopesOf(factor->lhs, variable))
          slopes.push_back(
              {inner.rise * rest, inner.run * (factor->kind == sym::Atom::Mod ? 1 : factor->rhs)});
    }
  }
  return slopes;
}

// Slopes only suggest splits; `localize` proves them. Periods and chunks scale alike, so padding
// always maps to padding.
SmallVector<Split, 2> Access::lift(Split ofTensor) const {
  SmallVector<Split, 2> splits;
  for (auto [axis, variable] : llvm::enumerate(axisVariables(space))) {
    for (const auto [rise, run] : slopesOf(map[ofTensor.axis], variable)) {
      const std::optional<Expr> period = divide(ofTensor.period * run, rise);
      const std::optional<Expr> chunk = divide(ofTensor.chunk * run, rise);
      if (!period || !chunk || !divide(space[axis], *period))
        continue;
      const Split split{static_cast<int64_t>(axis), *period, *chunk, ofTensor.copies};
      if (localize(split, ofTensor))
        splits.push_back(split);
    }
  }
  return splits;
}

std::optional<Placement> Access::project(Split ofSpace) const {
  const Expr variable = axisVariables(space)[ofSpace.axis];
  for (auto [axis, index] : llvm::enumerate(map)) {
    for (const auto [rise, run] : slopesOf(index, variable)) {
      const std::optional<Expr> period = divide(ofSpace.period * rise, run);
      if (!period || !divide(shape[axis], *period))
        continue;
      Split split{static_cast<int64_t>(axis), *period, rise, ofSpace.copies};
      // Where several parts of the space read one element, their ranks each hold a copy.
      const std::optional<int64_t> sharing = divide(run, ofSpace.chunk).value_or(0).constant();
      if (sharing > 1)
        split.copies *= *sharing;
      else
        split.chunk = divide(ofSpace.chunk * rise, run).value_or(0);
      if (split.chunk != 0 && mesh.size % split.copies == 0 && localize(ofSpace, split))
        return split;
    }
  }
  // A variable of extent 1 is the constant 0, and cannot show where it went.
  const bool ignored = !variable.isConstant() &&
                       llvm::none_of(map, [&](Expr index) { return index.mentions(variable); });
  return ignored ? std::optional(Placement()) : std::nullopt;
}

std::optional<Shape> Access::localize(Split ofSpace, Placement ofTensor) const {
  if (!ofTensor.isShard())
    return Shape(map);
  const Split &target = ofTensor.split;
  const Expr runs = runsOf(ofSpace, space[ofSpace.axis]);
  const Expr run = Expr::variable("run", runs), place = Expr::variable("place", ofSpace.period);
  Shape indices = axisVariables(space);
  indices[ofSpace.axis] = run * ofSpace.period + place;
  Shape result = applyMap(map, indices);
  // Done before the place is cut into parts, where padding would widen its range.
  auto [targetRun, within] =
      locate(result[target.axis], runsOf(target, shape[target.axis]), target.period);
  result[target.axis] = targetRun;

  const int64_t sharing = target.copies / ofSpace.copies;
  const Expr part = Expr::variable("part", mesh.size / target.copies);
  const Expr sharer = Expr::variable("sharer", sharing);
  const Expr offset = Expr::variable("offset", ofSpace.chunk);
  const Expr cut = (part * sharing + sharer) * ofSpace.chunk + offset;
  within = within.substitute(place, cut) - part * target.chunk;
  for (Expr &index : result)
    index = index.substitute(place, cut);
  // The gradient of a slice of each head strays into the next head, but only where it pads anyway.
  auto straysOnlyWhileOutside = [&] {
    constexpr int64_t kMostTried = 1 << 14;
    const int64_t count = ofSpace.chunk.constant().value_or(kMostTried);
    return count < kMostTried &&
           llvm::all_of(
               llvm::seq(count),
               [&](int64_t at) {
                 auto isOutside = [&](int64_t axis) {
                   return axis != target.axis &&
                          isWithin(result[axis].substitute(offset, Expr(at)), shape[axis]) == 0;
                 };
                 return isWithin(within.substitute(offset, Expr(at)), target.chunk) == 1 ||
                        llvm::any_of(llvm::seq(std::ssize(shape)), isOutside);
               });
  };
  const bool stays = sym::provablyLessEqual(0, within) && sym::provablyLess(within, target.chunk);
  if (within.mentions(part) || !(stays || (mayLeave && straysOnlyWhileOutside())) ||
      llvm::any_of(result, [&](Expr at) { return at.mentions(part) || at.mentions(sharer); }))
    return std::nullopt;
  result[target.axis] = result[target.axis] * target.chunk + within;

  const Expr local = axisVariables(localShape(space, ofSpace))[ofSpace.axis];
  const auto [localRun, localOffset] = locate(local, runs, ofSpace.chunk);
  const Expr localSharer = sym::mod(sym::floorDiv(mesh.rank(), ofSpace.copies), sharing);
  for (Expr &index : result)
    index = index.substitute({run, offset, sharer}, {localRun, localOffset, localSharer});
  return result;
}

} // namespace ingot::sharding
