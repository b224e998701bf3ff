// Turns the packing of an entry's slices into offsets that hold at every size.

#include "Printers.h"

#include "ingot/Dialect/Plan/Control.h"

#include <map>
#include <numeric>

using namespace mlir;

namespace ingot::shim {
namespace {

/// A number of bytes, as how many it has of some of the entry's units, by their indices. Each layer
/// may have units of its own, if its sizes depend on data.
using Sum = std::map<size_t, int64_t>;

/// The expressions that the sizes of an entry's slices are multiples of. None is negative, so sums
/// of them can be compared term by term, where their polynomials often cannot.
class Units {
public:
  /// The slice's size, rounded up to the alignment.
  Sum measure(plan::SliceOp slice) {
    const int64_t typical = slice.getEndAttr().getInt() - slice.getBeginAttr().getInt();
    const auto [count, unit] = factorize(slice.getBytes().value_or(typical));
    const double typicalUnit = count == 0 ? 1 : static_cast<double>(typical) / count;
    const auto *known = units.insert({unit, typicalUnit}).first;
    return {{static_cast<size_t>(known - units.begin()), count}};
  }

  double typical(const Sum &sum) const {
    double bytes = 0;
    for (auto [unit, count] : sum)
      bytes += static_cast<double>(count) * units.getArrayRef()[unit].second;
    return bytes;
  }

  sym::Expr exact(const Sum &sum) const {
    sym::Expr bytes = 0;
    for (auto [unit, count] : sum)
      bytes = bytes + count * sym::max(units.getArrayRef()[unit].first, 0);
    return bytes;
  }

private:
  static std::pair<int64_t, sym::Expr> factorize(sym::Expr bytes) {
    if (bytes.isConstant())
      return {bytes.offset(), 1};
    int64_t factor = bytes.offset();
    for (const sym::Term &term : bytes.terms())
      factor = std::gcd(factor, term.coefficient);
    // Padding the factor wastes memory in proportion to the size, which is worth it only in small
    // measure. Padding the whole size wastes next to none, but needs a unit of its own.
    const auto padded = static_cast<int64_t>(llvm::alignTo(factor, plan::kAlignment));
    if (padded - factor <= factor / 16)
      return {padded, *sym::exactDiv(bytes, factor)};
    return {plan::kAlignment, sym::ceilDiv(bytes, plan::kAlignment)};
  }

  llvm::MapVector<sym::Expr, double> units; ///< With their typical values
};

Sum combine(Sum a, const Sum &b, function_ref<int64_t(int64_t, int64_t)> function) {
  for (auto [unit, count] : b)
    a[unit] = function(a[unit], count);
  return a;
}

Sum greater(const Sum &a, const Sum &b) {
  return combine(a, b, [](int64_t x, int64_t y) { return std::max(x, y); });
}

bool covers(const Sum &a, const Sum &b) {
  return llvm::all_of(b, [&](const auto &part) {
    const auto mine = a.find(part.first);
    return part.second <= (mine == a.end() ? 0 : mine->second);
  });
}

/// The largest of a few sums.
class Height {
public:
  /// Afterwards it is at least `other` at every size.
  void raiseTo(const Height &other, const Units &units) {
    for (const Sum &sum : other.sums)
      include(sum);
    while (sums.size() > kMostSums)
      include(cheapestCover(units));
  }

  Height plus(const Sum &size) const {
    Height result = *this;
    for (Sum &sum : result.sums)
      sum = combine(sum, size, std::plus<>());
    return result;
  }

  sym::Expr exact(const Units &units) const {
    sym::Expr bytes = units.exact(sums.front());
    for (const Sum &sum : llvm::drop_begin(sums))
      bytes = sym::max(bytes, units.exact(sum));
    return bytes;
  }

private:
  static constexpr size_t kMostSums = 4;

  void include(const Sum &sum) {
    if (llvm::any_of(sums, [&](const Sum &mine) { return covers(mine, sum); }))
      return;
    llvm::erase_if(sums, [&](const Sum &mine) { return covers(sum, mine); });
    sums.push_back(sum);
  }

  /// One sum that can stand for two.
  Sum cheapestCover(const Units &units) const {
    SmallVector<Sum> pairs;
    for (auto [index, a] : llvm::enumerate(sums))
      for (const Sum &b : ArrayRef(sums).take_front(index))
        pairs.push_back(greater(a, b));
    return std::ranges::min(pairs, {}, [&](const Sum &sum) { return units.typical(sum); });
  }

  SmallVector<Sum> sums = {Sum()};
};

/// By halves, since the result may have a term for each of them.
Height highest(ArrayRef<Height> heights, const Units &units) {
  if (heights.size() <= 1)
    return heights.empty() ? Height() : heights.front();
  Height top = highest(heights.take_front(heights.size() / 2), units);
  top.raiseTo(highest(heights.drop_front(heights.size() / 2), units), units);
  return top;
}

} // namespace

Workspace::Workspace(plan::EntryOp entry) {
  SmallVector<plan::SliceOp> slices;
  entry.walk([&](plan::SliceOp slice) { slices.push_back(slice); });
  // A slice must not move when the data decides a size, so it lies beneath those decided later.
  const plan::DataSizes sizes(entry);
  auto key = [&](plan::SliceOp slice) {
    return std::tuple(sizes.epochOf(slice.getBytes().value_or(0)), slice.getBegin(),
                      slice.getEnd());
  };
  llvm::stable_sort(slices, [&](plan::SliceOp a, plan::SliceOp b) { return key(a) < key(b); });
  const DenseMap<Value, plan::Lifetime> lifetimes = plan::computeLifetimes(entry);
  SmallVector<SmallVector<size_t>> beneath(slices.size());
  for (auto [a, b] : plan::findNeighbours(llvm::map_to_vector(
           slices, [&](plan::SliceOp slice) { return lifetimes.lookup(slice); })))
    beneath[std::max(a, b)].push_back(std::min(a, b));

  Units units;
  SmallVector<Height> ends;
  for (auto [slice, lower] : llvm::zip_equal(slices, beneath)) {
    Height begin;
    for (const size_t other : lower)
      begin.raiseTo(ends[other], units);
    offsets.try_emplace(slice, begin.exact(units));
    ends.push_back(begin.plus(units.measure(slice)));
  }
  bytes = highest(ends, units).exact(units);
}

} // namespace ingot::shim
