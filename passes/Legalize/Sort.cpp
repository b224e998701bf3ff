// Sorting as merges in which every element finds its own place, so that each step is parallel and
// is made of ordinary operations.

#include "Expansions.h"

using ingot::sym::Expr;

namespace ingot::prim {
namespace {

class MergeSort {
public:
  MergeSort(Tensor keys, bool descending)
      : keys(keys), length(keys.size(-1)), descending(descending),
        order(iota(keys.getBuilder(), keys.shape(), [](Sizes at) { return at.back(); })) {}

  Tensor run() {
    // Comparing all pairs suits short runs. Later, a search costs more than a comparison.
    constexpr int64_t kFirstRun = 256, kMostRuns = 64, kLastRun = kFirstRun * kMostRuns * kMostRuns;
    for (int64_t run = 1, runs = kFirstRun;; run *= std::exchange(runs, kMostRuns)) {
      bool last = length.range().max <= run * runs || run * runs >= kLastRun;
      Expr all = sym::ceilDiv(length, run);
      Tensor places = placesAfterMerging(run, last ? all : sym::min(all, runs), last);
      order = move(order, places);
      if (last)
        return order;
      keys = move(keys, places);
    }
  }

private:
  Tensor isBefore(Tensor a, Tensor b) const {
    if (descending)
      std::swap(a, b);
    return isFloat(a.dtype()) ? ~(b <= a) & eq(a, a) : a < b;
  }

  /// Where each element goes when every `runs` sorted runs of `run` elements become one.
  Tensor placesAfterMerging(int64_t run, Expr runs, bool whole) const {
    sym::Shape shape = join(keys.shape(), runs);
    auto each = [&](llvm::function_ref<Expr(Expr, Expr)> value) {
      return iota(keys.getBuilder(), shape,
                  [&](Sizes at) { return value(at[at.size() - 2], at.back()); });
    };
    auto firstOf = [&](Expr i) { return whole ? Expr(0) : i - sym::mod(i, runs * run); };
    Tensor mine = keys.unsqueeze(-1), me = each([](Expr i, Expr) { return i; });
    Tensor start = each([&](Expr i, Expr other) { return firstOf(i) + other * run; });
    Tensor end = scalar(keys.getBuilder(), length);

    // A binary search for how many elements of each run go first. Ties keep their order.
    Tensor count = full(keys.getBuilder(), shape, DType::I64, 0);
    for (int64_t step = run; step > 0; step /= 2) {
      Tensor probe = start + count + (step - 1), inside = probe < end;
      if (step < run)
        inside = inside & (count < run);
      Tensor other = gather(keys, shape, [](Sizes at) { return sym::Shape(at.drop_back()); }, {-1},
                            {minimum(probe, end - 1)});
      Tensor first = where(probe < me, ~isBefore(mine, other), isBefore(other, mine));
      count = count + where(inside & first, full(keys.getBuilder(), shape, DType::I64, step), 0);
    }
    return reduce(Combiner::Sum, count.to(DType::I32), {-1}).to(DType::I64) +
           iota(keys.getBuilder(), keys.shape(), [&](Sizes at) { return firstOf(at.back()); });
  }

  static Tensor move(Tensor values, Tensor places) {
    Tensor empty = values.wrap(EmptyOp::create(values.getBuilder(), values.type()));
    return scatter(empty, values, sameIndices, {-1}, {places});
  }

  Tensor keys;
  Expr length;
  bool descending;
  Tensor order;
};

} // namespace

Tensor expandArgsort(ArgsortOp op, Tensor result) {
  return MergeSort(result.wrap(op.getSource()), op.getDescending())
      .run()
      .slice(-1, 0, result.size(-1));
}

} // namespace ingot::prim
