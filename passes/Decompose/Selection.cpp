// Operators whose results have sizes that depend on the data. Each works out its size first, and
// is then an ordinary formula at that size.

#include "Selection.h"

#include "Formulas.h"
#include "Lowering.h"

#include "ingot/Dialect/Prim/Control.h"

#include "mlir/IR/BuiltinOps.h"

namespace ingot::decompose {
namespace {

bool isNewSymbol(const sym::Atom &symbol, mlir::ModuleOp module) {
  auto defines = [&](mlir::Operation *op) {
    auto size = mlir::dyn_cast<SizeOp>(op);
    auto hasIt = [&](mlir::Value value) { return llvm::is_contained(shapeOf(value), symbol.self); };
    bool found = size ? size.getSymbol() == symbol.self
                      : mlir::isa<IfOp>(op) && llvm::any_of(op->getResults(), hasIt);
    return found ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  };
  return dependsOnData(symbol.self) && !module.walk(defines).wasInterrupted();
}

/// The places of the true elements of a vector. One more place holds the vector's length.
Tensor placesOfTrue(Tensor mask, Expr count) {
  Tensor ones = mask.to(DType::I64), ranks = scan(Combiner::Sum, ones, 0) - 1;
  defineSize(sumAll(ones), count, mask.numel());
  Tensor spare = sizeLike(ranks, count), length = sizeLike(ranks, mask.numel());
  return scatterAlong(length.expand({count + 1}), 0, where(mask, minimum(ranks, spare), spare),
                      where(mask, positions(mask, 0), length));
}

Tensor nonzero(Call &c) {
  Tensor x = c.as(0, DType::Bool);
  Tensors columns = indicesOfTrue(atLeast1D(x), c.size(0));
  return x.rank() ? stack(columns, 1) : Tensor();
}

Tensors nonzeroColumns(Call &c) {
  return indicesOfTrue(atLeast1D(c.as(0, DType::Bool)), c.size(0));
}

Tensor maskedSelect(Call &c) {
  Tensor x = c.tensor(0), mask = c.as("mask", DType::Bool);
  Shape shape = broadcastShapes(x.shape(), mask.shape());
  return selectAlong(flatten(x.expand(shape)), 0,
                     indicesOfTrue(flatten(mask.expand(shape)), c.size(0))[0]);
}

/// The order of a matrix's rows in a dictionary, by a stable sort on each column from the last.
Tensor dictionaryOrder(Tensor rows, int64_t columns) {
  Tensor order;
  for (int64_t column = columns; column-- > 0;) {
    Tensor keys = rows.select(1, column);
    Tensor next = argsort(order ? selectAlong(keys, 0, order) : keys, keys.size(0));
    order = order ? selectAlong(order, 0, next) : next;
  }
  return order;
}

/// The distinct elements, or slices along `dim`; which of them each one is; and their counts.
template <bool consecutive>
Tensors unique(Call &c) {
  constexpr int64_t kMostColumns = 128;
  Tensor x = c.has("dim") ? atLeast1D(c.tensor(0)) : flatten(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  Tensor rows = flatten(x.moveAxis(axis, 0), 1, x.rank()), order = c.range(rows.size(0));
  if (!consecutive && !isEmpty(rows)) {
    if (rows.size(1).constant().value_or(kMostColumns + 1) > kMostColumns)
      return {c.refuse("along a dim whose slices have a dynamic size, or more than " +
                       llvm::Twine(kMostColumns) + " elements")};
    order = dictionaryOrder(rows, rows.size(1).offset());
    rows = selectAlong(rows, 0, order);
  }
  Tensor previous = viewAlong(rows, 0, rows.size(0), [](Expr i) { return max(i - 1, 0); });
  Tensor isFirst = reduce(Combiner::Max, ne(rows, previous), {1}) | eq(positions(order, 0), 0);

  Expr count = c.size(axis);
  Tensor places = placesOfTrue(isFirst, count), starts = places.slice(0, 0, count);
  Tensor groups = scan(Combiner::Sum, isFirst.to(DType::I64), 0) - 1;
  Tensor inverse = consecutive ? groups : scatterAlong(fullLike(order, 0), 0, order, groups);
  return {selectAlong(x, axis, selectAlong(order, 0, starts)),
          c.has("dim") ? inverse : inverse.reshape(c.tensor(0).shape()),
          places.slice(0, 1, count) - starts};
}

Tensor bincount(Call &c) {
  Tensor bins = c.as(0, DType::I64);
  Tensor needed = maximum(reduce(Combiner::Max, bins, {0}), -1) + 1;
  defineSize(maximum(needed, c.tensor("minlength")), c.size(0), std::nullopt);
  DType dtype = c.has("weights") ? DType::F64 : DType::I64;
  return scatterAlong(c.full(c.shape(), dtype, 0), 0, bins,
                      c.has("weights") ? c.as("weights", dtype) : fullLike(bins, 1), Combiner::Sum);
}

const Lowering kLowerings[] = {
    {"nonzero argwhere", nonzero},
    {"nonzero_numpy where.default", nonzeroColumns},
    {"masked_select", maskedSelect},
    {"_unique _unique2 unique_dim", unique<false>},
    {"unique_consecutive unique_dim_consecutive", unique<true>},
    {"bincount", bincount},
};

} // namespace

void defineSize(Tensor value, Expr size, std::optional<Expr> bound) {
  mlir::ImplicitLocOpBuilder &builder = value.getBuilder();
  auto module = builder.getBlock()->getParentOp()->getParentOfType<mlir::ModuleOp>();
  for (const sym::Atom *leaf : size.leaves()) {
    if (sym::coefficientOf(size, leaf->self) != Expr(1) || !isNewSymbol(*leaf, module))
      continue;
    Expr rest = size - leaf->self;
    SizeOp::create(builder, (value - sizeLike(value, rest)).value(), leaf->self,
                   bound ? builder.getAttr<ExprAttr>(*bound - rest) : nullptr);
    return;
  }
  require(eq(value, sizeLike(value, size)),
          "the data gives a size that the model was not exported for");
}

Tensors indicesOfTrue(Tensor mask, Expr count) {
  Tensor places = placesOfTrue(flatten(mask), count).slice(0, 0, count);
  Tensors indices(mask.rank());
  for (int64_t axis = mask.rank() - 1; axis > 0; --axis) {
    Tensor size = sizeLike(places, mask.size(axis));
    indices[axis] = fmod(places, size);
    places = places / size;
  }
  indices[0] = places;
  return indices;
}

Lowerings selectionLowerings() { return kLowerings; }

} // namespace ingot::decompose
