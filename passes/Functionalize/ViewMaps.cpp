// The index map of each view operator.

#include "ViewMaps.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;

namespace ingot::functionalize {

using sym::Expr;
using sym::Shape;

/// Axes that both shapes begin or end with pass through, which spares their divisions.
static Shape reshapeIndices(Sizes from, Sizes to) {
  Shape at = prim::axisVariables(from), result(to.size());
  auto movingAxes = [](Sizes shape) {
    return llvm::filter_to_vector(llvm::seq(shape.size()), [&](size_t i) { return shape[i] != 1; });
  };
  SmallVector<size_t> fromAxes = movingAxes(from), toAxes = movingAxes(to);
  ArrayRef<size_t> a = fromAxes, b = toAxes;
  while (!a.empty() && !b.empty() && from[a.front()] == to[b.front()])
    result[b.consume_front()] = at[a.consume_front()];
  while (!a.empty() && !b.empty() && from[a.back()] == to[b.back()])
    result[b.consume_back()] = at[a.consume_back()];

  auto pick = [](Sizes values, ArrayRef<size_t> axes) {
    return llvm::map_to_vector(axes, [&](size_t axis) { return values[axis]; });
  };
  Expr position = sym::linearize(pick(at, a), pick(from, a));
  for (auto [axis, index] : llvm::zip(b, sym::delinearize(position, pick(to, b))))
    result[axis] = index;
  return result;
}

ViewMap ViewMap::reshape(Sizes source, Sizes shape) {
  return {Shape(shape), reshapeIndices(shape, source), reshapeIndices(source, shape)};
}

ViewMap ViewMap::permute(Sizes source, ArrayRef<int64_t> order) {
  Shape shape = llvm::map_to_vector<4>(order, [&](int64_t axis) { return source[axis]; });
  Shape at = prim::axisVariables(shape), sourceAt = prim::axisVariables(source);
  Shape map(order.size()), inverse(order.size());
  for (auto [axis, from] : llvm::enumerate(order)) {
    map[from] = at[axis];
    inverse[axis] = sourceAt[from];
  }
  return {shape, map, inverse};
}

ViewMap ViewMap::broadcast(Sizes source, Sizes shape) {
  if (sym::product(source) == sym::product(shape) && source.size() <= shape.size() &&
      source == shape.take_back(source.size()))
    return reshape(source, shape);
  Shape at = prim::axisVariables(shape), map(source.size());
  for (auto [index, size, variable] :
       llvm::zip(llvm::reverse(map), llvm::reverse(source), llvm::reverse(at)))
    index = size == 1 ? 0 : variable;
  return {Shape(shape), map};
}

static prim::Tensor offsetPositions(const ViewMap &view, prim::Tensor source) {
  auto within = [&](Sizes) { return view.map[view.offsetAxis]; };
  return prim::iota(source.getBuilder(), view.shape, within) + source.wrap(view.offset);
}

prim::Tensor ViewMap::read(prim::Tensor source) const {
  if (offset)
    return prim::gather(
        source, shape, [&](Sizes) { return map; }, offsetAxis, offsetPositions(*this, source));
  return source.view(shape, [&](Sizes) { return map; });
}

prim::Tensor ViewMap::write(prim::Tensor source, prim::Tensor updates) const {
  if (inverse)
    return updates.view(source.shape(), [&](Sizes) { return *inverse; });
  if (llvm::is_contained(shape, Expr(0)))
    return source;
  if (offset)
    return prim::scatter(
        source, updates, [&](Sizes) { return map; }, offsetAxis, offsetPositions(*this, source));
  return prim::scatter(source, updates, [&](Sizes) { return map; });
}

LogicalResult requireShape(aten::CallOp call, Sizes actual, Sizes traced) {
  if (actual == traced)
    return success();
  Expr holds = actual.size() == traced.size();
  for (auto [size, wanted] : llvm::zip(actual, traced))
    holds = sym::min(holds, sym::isEqual(size, wanted));
  return requireOfSizes(call, holds,
                        "the shape " + prim::spell(actual) + " to be " + prim::spell(traced));
}

namespace {

class MapBuilder {
public:
  MapBuilder(aten::CallOp call, unsigned result, Sizes source, Sizes shape, ValueOf valueOf)
      : call(call), name(call.getOperator().schema.baseName()), result(result), source(source),
        shape(shape), at(prim::axisVariables(shape)), valueOf(valueOf) {
    name.consume_back("_copy");
  }

  FailureOr<ViewMap> build();

private:
  ViewMap reshape();
  ViewMap expand();
  ViewMap slice();
  ViewMap sliceAtRunTime(int64_t dim);
  ViewMap selectAtRunTime(int64_t dim);
  prim::Tensor position(aten::Argument index, Expr size);
  ViewMap split();
  ViewMap select(int64_t dim, Expr index);
  ViewMap diagonal();
  ViewMap unfold();
  ViewMap meshgrid();
  ViewMap along(int64_t dim, Expr start, Expr step);
  SmallVector<int64_t> permutation();

  int64_t rank() const { return std::ssize(source); }
  int64_t axis(int64_t dim) {
    int64_t bound = std::max<int64_t>(rank(), 1);
    require(dim >= -bound && dim < bound ? 1 : 0, "an axis within the tensor's rank");
    return intact ? (dim + bound) % bound : 0;
  }
  int64_t axis(StringRef argument) { return axis(call.arg(argument).integer()); }
  /// Counts a negative index from the end.
  static Expr wrap(Expr index, Expr size) { return index + sym::isLess(index, 0) * size; }

  void require(Expr holds, const Twine &what) {
    intact = intact && succeeded(requireOfSizes(call, holds, what));
  }
  void requireEqual(Expr actual, Expr traced) {
    if (actual != traced)
      require(sym::isEqual(actual, traced), actual.str() + " == " + traced.str());
  }
  /// The view has the source's sizes, but on `dim`, where it has `sizes`.
  void requireOtherAxes(int64_t dim, Sizes sizes) {
    Shape expected(source);
    expected.insert(expected.erase(expected.begin() + dim), sizes.begin(), sizes.end());
    intact = intact && succeeded(requireShape(call, expected, shape));
  }

  aten::CallOp call;
  StringRef name;
  unsigned result;
  Sizes source, shape;
  Shape at;
  ValueOf valueOf;
  bool intact = true;
};

FailureOr<ViewMap> MapBuilder::build() {
  using enum aten::ViewKind;
  aten::ViewKind kind = call.getOperator().view;
  int64_t gained = std::ssize(shape) - rank();
  bool keepsRank = kind == Permute || kind == Slice || kind == Split;
  bool losesAxis = kind == Select || kind == Unbind || kind == Diagonal;
  if ((keepsRank && gained != 0) || (losesAxis && gained != -1) ||
      (kind == Unfold && gained != 1) || (kind == Expand && gained < 0) ||
      ((kind == Slice || kind == Split || kind == Diagonal) && shape.empty()))
    return emitError(call.getLoc())
           << call.getOperator().schema.qualifiedName() << " cannot turn a tensor of rank "
           << rank() << " into one of rank " << shape.size();

  ViewMap view;
  switch (kind) {
  case Reshape:
    view = reshape();
    break;
  case Permute:
    view = ViewMap::permute(source, permutation());
    intact = intact && succeeded(requireShape(call, view.shape, shape));
    break;
  case Expand:
    view = expand();
    break;
  case Meshgrid:
    view = meshgrid();
    break;
  case Slice:
    view = slice();
    break;
  case Split:
    view = split();
    break;
  case Select:
    view = call.arg("index").tensor() ? selectAtRunTime(axis("dim"))
                                      : select(axis("dim"), call.arg("index").expr());
    break;
  case Unbind:
    view = select(axis("dim"), static_cast<int64_t>(result));
    break;
  case Diagonal:
    view = diagonal();
    break;
  case Unfold:
    view = unfold();
    break;
  case Strided:
  case Bitcast:
    llvm_unreachable("these views have no map of their source's indices");
  }
  if (!intact)
    return failure();
  return view;
}

ViewMap MapBuilder::reshape() {
  requireEqual(sym::product(source), sym::product(shape));
  // Tracing kept every dynamic axis, which eager would drop when its size is 1.
  if (name == "squeeze" && rank() > 0) {
    std::optional<aten::Argument> dims = call.findArg("dim");
    for (int64_t dim : dims ? dims->integers() : llvm::to_vector(llvm::seq(rank())))
      if (Expr size = source[axis(dim)]; !size.isConstant())
        require(1 - sym::isEqual(size, 1), size.str() + " != 1");
  }
  return ViewMap::reshape(source, shape);
}

SmallVector<int64_t> MapBuilder::permutation() {
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(rank()));
  if (rank() < 2)
    return order;
  auto axesOf = [&](int position) {
    return llvm::map_to_vector(call.arg(position).integers(), [&](int64_t d) { return axis(d); });
  };
  SmallVector<int64_t> wanted = order;
  if (name == "permute") {
    wanted = axesOf(1);
  } else if (name.starts_with("move")) {
    SmallVector<int64_t> from = axesOf(1), to = axesOf(2);
    llvm::erase_if(wanted, [&](int64_t dim) { return llvm::is_contained(from, dim); });
    for (int64_t position : order)
      for (auto [dim, destination] : llvm::zip(from, to))
        if (destination == position && position <= std::ssize(wanted))
          wanted.insert(wanted.begin() + position, dim);
  } else if (name == "numpy_T") {
    std::reverse(wanted.begin(), wanted.end());
  } else if (call.getArgs().size() == 3) {
    std::swap(wanted[axesOf(1)[0]], wanted[axesOf(2)[0]]);
  } else {
    std::swap(wanted[rank() - 2], wanted[rank() - 1]);
  }
  require(std::ranges::is_permutation(wanted, order) ? 1 : 0, "each axis once");
  return intact ? wanted : order;
}

ViewMap MapBuilder::expand() {
  for (auto [size, wanted] : llvm::zip(llvm::reverse(source), llvm::reverse(shape)))
    if (size != 1)
      requireEqual(size, wanted);
  return ViewMap::broadcast(source, shape);
}

ViewMap MapBuilder::meshgrid() {
  std::optional<aten::Argument> indexing = call.findArg("indexing");
  bool swapped = indexing && indexing->string() == "xy" && shape.size() > 1 && result < 2;
  require(rank() <= 1 && result < shape.size() ? 1 : 0, "one vector for each axis");
  if (!intact)
    return {};
  unsigned dim = swapped ? 1 - result : result;
  requireEqual(sym::product(source), shape[dim]);
  return {Shape(shape), Shape(source.size(), at[dim])};
}

ViewMap MapBuilder::along(int64_t dim, Expr start, Expr step) {
  requireOtherAxes(dim, shape[dim]);
  // The end of so late a range could overflow, and so pass the callers' tests.
  if (start.range().min > prim::kMostElements)
    requireEqual(0, shape[dim]);
  if (source == shape && start == 0 && step == 1)
    return ViewMap::reshape(source, shape);
  Shape map = at;
  map[dim] = start + at[dim] * step;
  return {Shape(shape), map};
}

ViewMap MapBuilder::slice() {
  int64_t dim = axis("dim");
  Expr size = source[dim];
  if (name == "narrow")
    requireEqual(call.arg("length").expr(), shape[dim]);
  if (call.arg("start").tensor() || (name != "narrow" && call.arg("end").tensor()))
    return sliceAtRunTime(dim);
  if (name == "narrow") {
    Expr start = wrap(call.arg("start").expr(), size), end = start + shape[dim];
    require(sym::isLessEqual(0, start) * sym::isLessEqual(end, size),
            "elements " + start.str() + " to " + end.str() + " of " + size.str());
    return along(dim, start, 1);
  }

  // An open end is written as the largest integer, which has no room for arithmetic.
  auto bound = [&](StringRef argument, Expr ifNone) -> Expr {
    constexpr int64_t huge = int64_t{1} << 60;
    aten::Argument given = call.arg(argument);
    if (given.isNone())
      return ifNone;
    if (given.isStatic() && (given.integer() > huge || given.integer() < -huge))
      return given.integer() > 0 ? size : 0;
    return wrap(given.expr(), size);
  };
  Expr start = bound("start", 0), end = bound("end", size), step = call.arg("step").expr();
  // A start past the end needs no clamp, since it leaves no elements to index.
  start = sym::max(start, 0);
  if (shape[dim] == 1 && step.isConstant())
    step = std::min<int64_t>(*step.constant(), int64_t{1} << 40);
  requireEqual(sym::ceilDiv(sym::max(sym::min(end, size) - start, 0), step), shape[dim]);
  return along(dim, start, step);
}

/// An index that may depend on data, counted from the end if it is negative.
prim::Tensor MapBuilder::position(aten::Argument index, Expr size) {
  ImplicitLocOpBuilder &builder = valueOf(call.getInputs().back()).getBuilder();
  if (!index.tensor())
    return prim::scalar(builder, wrap(index.expr(), size));
  prim::Tensor value = valueOf(index.tensor());
  requireEqual(value.numel(), 1);
  value = value.reshape({}).to(DType::I64);
  return prim::where(value < 0, value + prim::scalar(builder, size), value);
}

/// Its length was traced under assertions of the model's, which are checked as well.
ViewMap MapBuilder::sliceAtRunTime(int64_t dim) {
  bool narrow = name == "narrow";
  ViewMap view{Shape(shape), at};
  Expr step = narrow ? 1 : call.arg("step").expr();
  view.map[dim] = at[dim] * step;
  requireOtherAxes(dim, shape[dim]);
  if (call.arg("start").isNone()) {
    require(sym::isLessEqual(shape[dim], sym::ceilDiv(source[dim], step)),
            "a size that gives " + shape[dim].str() + " elements");
    return view;
  }
  prim::Tensor start = position(call.arg("start"), source[dim]);
  view.offset = (narrow ? start : prim::maximum(start, 0)).value();
  view.offsetAxis = dim;
  return view;
}

ViewMap MapBuilder::selectAtRunTime(int64_t dim) {
  requireOtherAxes(dim, {});
  Shape map = at;
  map.insert(map.begin() + dim, 0);
  return {Shape(shape), map, std::nullopt, position(call.arg("index"), source[dim]).value(), dim};
}

ViewMap MapBuilder::split() {
  int64_t dim = name == "vsplit" ? 0 : std::min<int64_t>(name == "hsplit" ? 1 : 2, rank() - 1);
  if (call.findArg("dim"))
    dim = axis("dim");
  Expr size = source[dim], start = 0;
  if (std::optional<aten::Argument> cuts = call.findArg("indices")) {
    // Pieces between given indices may overlap, or be empty.
    Shape indices = cuts->exprs();
    if (result > 0 && result <= indices.size())
      start = sym::max(wrap(indices[result - 1], size), 0);
    require(sym::max(sym::isLessEqual(start + shape[dim], size), sym::isEqual(shape[dim], 0)),
            "a size of at least " + (start + shape[dim]).str());
    return along(dim, start, 1);
  }
  auto sizeOf = [&](Value piece) { return aten::referenceTypeOf(piece).getShape()[dim]; };
  for (Value piece : call->getResults().take_front(result))
    start = start + sizeOf(piece);
  if (result + 1 == call->getNumResults())
    requireEqual(start + shape[dim], size);
  return along(dim, start, 1);
}

ViewMap MapBuilder::select(int64_t dim, Expr index) {
  Expr size = source[dim], position = wrap(index, size);
  requireOtherAxes(dim, {});
  require(sym::isLessEqual(0, position) * sym::isLess(position, size),
          "index " + index.str() + " to lie within size " + size.str());
  if (size == 1)
    return ViewMap::reshape(source, shape);
  Shape map = at;
  map.insert(map.begin() + dim, position);
  return {Shape(shape), map};
}

ViewMap MapBuilder::diagonal() {
  int64_t rows = axis("dim1"), columns = axis("dim2"), offset = call.arg("offset").integer();
  require(rows != columns ? 1 : 0, "two different axes");
  offset = std::clamp(offset, -prim::kMostElements, prim::kMostElements);
  Expr down = std::max<int64_t>(-offset, 0), right = std::max<int64_t>(offset, 0);
  requireEqual(sym::max(sym::min(source[rows] - down, source[columns] - right), 0), shape.back());
  Shape map;
  const Expr *next = at.begin();
  for (int64_t dim : llvm::seq(rank())) {
    if (dim == rows || dim == columns) {
      map.push_back(at.back() + (dim == rows ? down : right));
      continue;
    }
    requireEqual(source[dim], shape[next - at.begin()]);
    map.push_back(*next++);
  }
  return {Shape(shape), map};
}

ViewMap MapBuilder::unfold() {
  if (rank() == 0)
    return {Shape(shape), {}};
  int64_t dim = axis("dimension");
  require(sym::isLessEqual(shape.back(), source[dim]), "a size of at least " + shape.back().str());
  Expr step = call.arg("step").expr();
  Shape expected(source), map(Sizes(at).drop_back());
  expected[dim] = sym::floorDiv(source[dim] - shape.back(), step) + 1;
  expected.push_back(call.arg("size").expr());
  intact = intact && succeeded(requireShape(call, expected, shape));
  map[dim] = at[dim] * step + at.back();
  return {Shape(shape), map};
}

} // namespace

FailureOr<ViewMap> getViewMap(aten::CallOp call, unsigned result, Sizes source, Sizes shape,
                              ValueOf valueOf) {
  return MapBuilder(call, result, source, shape, valueOf).build();
}

static DType integerOfWidth(int64_t bytes) {
  static constexpr DType types[] = {DType::U8, DType::I16, DType::I32, DType::I64};
  return types[llvm::Log2_64(bytes)];
}

/// Wider elements are put together from, or taken apart into, their little-endian pieces.
prim::Tensor reinterpret(prim::Tensor source, Sizes shape, DType dtype) {
  int64_t from = byteSize(source.dtype()), to = byteSize(dtype);
  auto toBits = [](prim::Tensor x, DType bits) {
    return x.dtype() == DType::Bool ? x.to(bits) : x.bitcast(bits);
  };
  auto fromBits = [&](prim::Tensor x) {
    return dtype == DType::Bool ? x.to(dtype) : x.bitcast(dtype);
  };
  if (from == to)
    return dtype == DType::Bool || source.dtype() == DType::Bool
               ? fromBits(toBits(source, DType::U8))
               : source.bitcast(dtype);

  prim::Tensor bits = toBits(source, integerOfWidth(from)).to(DType::I64);
  int64_t narrow = std::min(from, to), count = std::max(from, to) / narrow;
  Shape pieces(from > to ? source.shape() : shape);
  pieces.push_back(count);
  prim::Tensor shifts =
      prim::iota(source.getBuilder(), pieces, [&](Sizes at) { return at.back() * (8 * narrow); });
  if (from > to) {
    prim::Tensor split = prim::apply(prim::Fn::Shr, {bits.unsqueeze(bits.rank()), shifts});
    return fromBits(split.to(integerOfWidth(to)).reshape(shape));
  }
  prim::Tensor parts = bits.reshape(pieces) & ((int64_t{1} << (8 * narrow)) - 1);
  prim::Tensor placed = prim::apply(prim::Fn::Shl, {parts, shifts});
  return fromBits(
      prim::reduce(prim::Combiner::Sum, placed, {placed.rank() - 1}).to(integerOfWidth(to)));
}

} // namespace ingot::functionalize
