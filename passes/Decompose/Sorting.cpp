// Sorting, order statistics, searching and histograms. Every sort is stable.

#include "Formulas.h"
#include "Lowering.h"
#include "Selection.h"

#include <bit>

namespace ingot::decompose {
namespace {

struct Sorted {
  /// The first `count` elements of each row of `rows`, once sorted.
  Sorted(Tensor rows, Expr count, bool descending = false) {
    indices = argsort(rows, count, descending);
    values = gatherAlong(rows, -1, indices);
  }
  explicit Sorted(Tensor rows) : Sorted(rows, rows.size(-1)) {}

  /// The value and the original position of one element of each row, in the call's shape.
  Tensors at(Call &c, Tensor rank) const {
    rank = rank.expand(replaced(values.shape(), values.rank() - 1, 1));
    return {gatherAlong(values, -1, rank).reshape(c.shape()),
            gatherAlong(indices, -1, rank).reshape(c.shape())};
  }

  Tensor values, indices;
};

/// The input with `dim` last, or flat if there is no `dim`.
Tensor rowsOf(Call &c) {
  Tensor x = atLeast1D(c.tensor(0));
  return c.has("dim") ? x.moveAxis(c.axis("dim", x.rank()), -1) : flatten(x);
}

Tensors sortAlong(Call &c, bool descending) {
  Tensor x = atLeast1D(c.tensor(0));
  int64_t axis = c.axis("dim", x.rank());
  Expr count = c.rank() ? c.size(axis) : 1;
  if (c.rank())
    c.confirmSize(c.expr("k", x.size(axis)), count);
  Sorted sorted(x.moveAxis(axis, -1), count, descending);
  return {sorted.values.moveAxis(-1, axis), sorted.indices.moveAxis(-1, axis)};
}

Tensors kthValue(Call &c) {
  expect(isLess(0, c.expr("k")), "'k' to be at least 1");
  return Sorted(rowsOf(c), c.expr("k")).at(c, c.as("k", DType::I64) - 1);
}

Tensor countNumbers(Tensor rows) { return sum((~isNan(rows)).to(DType::I64), {-1}, true); }

template <bool ignoreNan>
Tensors median(Call &c) {
  Tensor rows = rowsOf(c);
  const Expr length = rows.size(-1);
  auto ofNothing = [&](Sizes shape) {
    return c.full(shape, c.dtype(), isFloat(c.dtype()) ? kNaN : lowest(c.dtype()));
  };
  if (isEmpty(rows))
    return {ofNothing(c.shape())};
  // A whole tensor has a median even if a call finds it empty.
  if (!c.has("dim") && !provablyLessEqual(1, length))
    rows = concat({rows, ofNothing({isLess(length, 1)})}, 0);
  // NaN sorts last, so the count of numbers is also the rank of the first NaN.
  Tensor numbers = countNumbers(rows), middle = relu(numbers - 1) / 2;
  Tensor hasNan = numbers < sizeLike(numbers, rows.size(-1));
  return Sorted(rows).at(c, ignoreNan ? middle : where(hasNan, numbers, middle));
}

/// The end of the first of the longest runs of equal elements.
Tensors mode(Call &c) {
  Sorted sorted(rowsOf(c));
  Tensor values = sorted.values, at = positions(values, -1);
  Tensor previous = viewAlong(values, -1, values.size(-1), [](Expr i) { return max(i - 1, 0); });
  Tensor run = at - scan(Combiner::Max, where(ne(values, previous), at, 0), -1);
  Tensor longest = eq(run, reduce(Combiner::Max, run, {-1}, true));
  return sorted.at(c, reduce(Combiner::Min, where(longest, at, highest(DType::I64)), {-1}, true));
}

Tensor search(Call &c, Key sequence) {
  DType common = c.promoted({sequence, "self"});
  Tensor rows = c.as(sequence, common), wanted = c.as("self", common);
  if (c.has("sorter"))
    rows = gatherAlong(rows, -1, c.tensor("sorter"));
  return bisect(rows, wanted, c.flag("right") || c.string("side") == "right");
}

Tensor histc(Call &c) {
  Tensor x = flatten(c.tensor(0));
  if (isEmpty(x))
    return c.full(c.shape(), c.dtype(), 0);
  x = isFloat(x.dtype()) ? widen(x) : x.to(DType::F64);
  Tensor low = c.as("min", x.dtype()), high = c.as("max", x.dtype());
  if (c.constant("min") && c.constant("min") == c.constant("max")) {
    low = reduce(Combiner::Min, x, {0});
    high = reduce(Combiner::Max, x, {0});
    Tensor margin = eq(low, high).to(x.dtype());
    low = low - margin;
    high = high + margin;
  }
  Expr bins = c.size(0);
  Tensor inside = (x >= low) & (x <= high);
  Tensor bin = minimum((x - low) * sizeLike(x, bins) / (high - low), sizeLike(x, bins - 1));
  // Comparing every element with every bin is more work than a scatter, but runs in parallel.
  constexpr int64_t kFewBins = 1024;
  if (provablyLessEqual(bins, kFewBins)) {
    Tensor hits = eq(where(inside, bin, -1).to(DType::I32), c.range(bins, DType::I32).unsqueeze(1));
    return sum(hits.to(DType::I64), {1});
  }
  return scatterAlong(c.full({bins}, DType::I64, 0), 0, where(inside, bin, 0), inside,
                      Combiner::Sum);
}

/// The positions of the first `size` elements that are not zero.
Tensor nonzeroStatic(Call &c) {
  Tensor x = c.as(0, DType::Bool), found = flatten(x);
  Expr size = c.size(0);
  c.confirmSize(c.expr("size"), size);
  Tensor rank = scan(Combiner::Sum, found.to(DType::I64), 0) - 1, spare = sizeLike(rank, size);
  Tensor slot = where(found, minimum(rank, spare), spare);
  Tensors columns;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Tensor column = c.full({size + 1}, DType::I64, c.integer("fill_value"));
    columns.push_back(scatterAlong(column, 0, slot, flatten(positions(x, axis))).slice(0, 0, size));
  }
  return columns.empty() ? Tensor() : stack(columns, 1);
}

const Lowering kLowerings[] = {
    {"sort msort", [](Call &c) { return sortAlong(c, c.flag("descending")); }},
    {"argsort", [](Call &c) { return sortAlong(c, c.flag("descending"))[1]; }},
    {"topk", [](Call &c) { return sortAlong(c, c.flag("largest")); }},
    {"kthvalue", kthValue},
    {"median", median<false>},
    {"nanmedian", median<true>},
    {"mode", mode},
    {"searchsorted", [](Call &c) { return search(c, "sorted_sequence"); }},
    {"bucketize", [](Call &c) { return search(c, "boundaries"); }},
    {"histc", histc},
    {"nonzero_static", nonzeroStatic},
};

} // namespace

Tensor argsort(Tensor rows, Expr count, bool descending) {
  expect(isLessEqual(count, rows.size(-1)), count.str() + " <= " + rows.size(-1).str());
  TensorType type =
      rows.type().with(expectPossible(replaced(rows.shape(), rows.rank() - 1, count)));
  return rows.wrap(
      ArgsortOp::create(rows.getBuilder(), type.with(DType::I64), rows.value(), descending));
}

/// Eager's bisection, unrolled for the longest rows there can be.
Tensor bisect(Tensor rows, Tensor wanted, bool right) {
  Expr length = rows.size(-1);
  Tensor low = full(rows.getBuilder(), wanted.shape(), DType::I64, 0), high = sizeLike(low, length);
  // Even rows that turn out empty are probed.
  if (length.range().min == 0 && length != 0)
    rows = padAlong(rows, rows.rank() - 1, max(length, 1), [](Expr i) { return i; }, 0);
  constexpr uint64_t kLongest = uint64_t(1) << 40;
  for (int steps = std::bit_width(std::min<uint64_t>(length.range().max, kLongest)); steps--;) {
    Tensor middle = apply(Fn::Shr, {low + high, 1}),
           probe = minimum(middle, sizeLike(low, rows.size(-1) - 1));
    Tensor found = rows.rank() == 1 ? selectAlong(rows, 0, probe) : gatherAlong(rows, -1, probe);
    Tensor before = (right ? found > wanted : found >= wanted) | (low >= high);
    low = where(before, low, middle + 1);
    high = where(before, middle, high);
  }
  return low;
}

Lowerings sortingLowerings() { return kLowerings; }

} // namespace ingot::decompose
