// A model may keep a tensor of each layer alive, so nothing here lists the pairs that are live
// together. A tree over time answers for a whole lifetime in logarithmic time instead.

#include "Packing.h"

#include "llvm/ADT/Sequence.h"

#include <numeric>

using namespace mlir;

namespace ingot::plan {
namespace {

/// A complete binary tree whose leaves are the moments. Node i has the children 2i and 2i + 1.
class Timeline {
public:
  explicit Timeline(int64_t moments) : leaves(llvm::bit_ceil<size_t>(moments)) {}

  size_t numNodes() const { return 2 * leaves; }
  size_t leafAt(int64_t moment) const { return leaves + moment; }

  /// Visits the fewest nodes that make up `lifetime`.
  void forEachPart(Lifetime lifetime, function_ref<void(size_t)> visit) const {
    for (size_t low = leafAt(lifetime.first), high = leafAt(lifetime.last) + 1; low < high;
         low /= 2, high /= 2) {
      if (low % 2 != 0)
        visit(low++);
      if (high % 2 != 0)
        visit(--high);
    }
  }

  /// Visits the nodes that hold `moment`.
  void forEachAbove(int64_t moment, function_ref<void(size_t)> visit) const {
    for (size_t node = leafAt(moment); node > 0; node /= 2)
      visit(node);
  }

private:
  size_t leaves;
};

struct Extent {
  int64_t begin, end;
  auto operator<=>(const Extent &) const = default;
};

/// Sorted, and joined where they touch.
using Extents = SmallVector<Extent, 1>;

void include(Extents &extents, Extent added) {
  auto *first = llvm::partition_point(extents, [&](Extent e) { return e.end < added.begin; });
  auto *last = first;
  for (; last != extents.end() && last->begin <= added.end; ++last)
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  extents.insert(extents.erase(first, last), added);
}

/// The memory that is taken at each moment. Two lifetimes meet if one begins during the other.
class Occupancy {
public:
  explicit Occupancy(Timeline time)
      : time(time), throughout(time.numNodes()), beginning(time.numNodes()) {}

  /// Takes the lowest gap that is free for all of the allocation's life.
  int64_t place(Allocation allocation) {
    const auto [size, lifetime] = allocation;
    taken.clear();
    time.forEachAbove(lifetime.first, [&](size_t node) { taken.append(throughout[node]); });
    time.forEachPart(lifetime, [&](size_t node) { taken.append(beginning[node]); });
    llvm::sort(taken);
    int64_t offset = 0;
    for (const Extent &extent : taken) {
      if (offset + size <= extent.begin)
        break;
      offset = std::max(offset, extent.end);
    }
    const Extent own{offset, offset + size};
    time.forEachPart(lifetime, [&](size_t node) { include(throughout[node], own); });
    time.forEachAbove(lifetime.first, [&](size_t node) { include(beginning[node], own); });
    return offset;
  }

private:
  Timeline time;
  /// By node: what is live for all of its time, and what becomes live in it.
  std::vector<Extents> throughout, beginning;
  Extents taken;
};

/// For each allocation, the most bytes that are live at any one time in its life.
SmallVector<int64_t> computeCrowding(ArrayRef<Allocation> allocations, Timeline time) {
  std::vector<int64_t> most(time.numNodes() + 1);
  for (const auto &[size, lifetime] : allocations) {
    most[time.leafAt(lifetime.first)] += size;
    most[time.leafAt(lifetime.last + 1)] -= size;
  }
  const auto leaves = MutableArrayRef(most).drop_front(time.leafAt(0));
  std::partial_sum(leaves.begin(), leaves.end(), leaves.begin());
  for (size_t node = time.leafAt(0) - 1; node > 0; --node)
    most[node] = std::max(most[2 * node], most[2 * node + 1]);
  return llvm::map_to_vector(allocations, [&](const Allocation &allocation) {
    int64_t bytes = 0;
    time.forEachPart(allocation.lifetime,
                     [&](size_t node) { bytes = std::max(bytes, most[node]); });
    return bytes;
  });
}

} // namespace

SmallVector<int64_t> pack(ArrayRef<Allocation> allocations) {
  constexpr int kRounds = 8;
  if (allocations.empty())
    return {};
  int64_t moments = 0;
  for (const Allocation &allocation : allocations)
    moments = std::max(moments, allocation.lifetime.last + 1);
  const Timeline time(moments);
  const SmallVector<int64_t> crowding = computeCrowding(allocations, time);
  const int64_t peak = *llvm::max_element(crowding);

  auto size = [&](size_t i) { return allocations[i].size; };
  auto birth = [&](size_t i) { return allocations[i].lifetime.first; };
  auto duration = [&](size_t i) { return allocations[i].lifetime.last - birth(i); };
  auto descending = [&](auto key) {
    auto order = llvm::to_vector(llvm::seq(allocations.size()));
    llvm::stable_sort(order, [&](size_t a, size_t b) { return key(a) > key(b); });
    return order;
  };
  std::array orders{descending([&](size_t i) { return std::pair(size(i), duration(i)); }),
                    descending([&](size_t i) { return std::pair(crowding[i], size(i)); }),
                    descending([&](size_t i) { return std::pair(duration(i), size(i)); }),
                    descending([&](size_t i) { return std::pair(crowding[i], duration(i)); }),
                    descending([&](size_t i) { return std::pair(-birth(i), size(i)); })};

  SmallVector<int64_t> best, offsets(allocations.size());
  int64_t lowest = std::numeric_limits<int64_t>::max();
  for (int round = 0; round < kRounds; ++round) {
    for (auto &order : orders) {
      Occupancy occupancy(time);
      int64_t height = 0;
      for (const size_t i : order) {
        offsets[i] = occupancy.place(allocations[i]);
        height = std::max(height, offsets[i] + size(i));
      }
      if (height <= peak)
        return offsets;
      if (height < lowest) {
        lowest = height;
        best = offsets;
      }
      // What stuck out above the peak goes first next time.
      std::ranges::stable_partition(order, [&](size_t i) { return offsets[i] + size(i) > peak; });
    }
  }
  return best;
}

} // namespace ingot::plan
