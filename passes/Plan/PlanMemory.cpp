#include "ingot/Passes/Plan.h"

#include "llvm/ADT/Sequence.h"

namespace ingot {
#define GEN_PASS_DEF_PLANMEMORY
#include "ingot/Passes/Plan.h.inc"
} // namespace ingot

using namespace mlir;
using namespace ingot;
using namespace ingot::plan;

namespace {

/// Memory matters most in large calls, so dynamic sizes count as fairly large.
int64_t typicalBytes(sym::Expr bytes) {
  constexpr int64_t kGuess = 256, kMost = int64_t(1) << 48;
  const int64_t typical = bytes.evaluate([&](const sym::Atom &symbol) {
    return std::clamp(kGuess, symbol.range.min, symbol.range.max);
  });
  return static_cast<int64_t>(llvm::alignTo(
      bytes.isConstant() ? typical : std::clamp<int64_t>(typical, 1, kMost), kAlignment));
}

/// Gives offsets to allocations. Finding the best is NP-hard, so this places them
/// greedily in several orders and keeps the lowest result.
class Packer {
public:
  void add(int64_t size, Lifetime lifetime) {
    sizes.push_back(size);
    lifetimes.push_back(lifetime);
  }

  SmallVector<int64_t> pack() {
    if (sizes.empty())
      return {};
    neighbours.resize(sizes.size());
    for (auto [a, b] : findLiveTogether(lifetimes)) {
      neighbours[a].push_back(b);
      neighbours[b].push_back(a);
    }
    const SmallVector<int64_t> crowding = computeCrowding();
    const int64_t peak = *llvm::max_element(crowding);
    auto duration = [&](size_t i) { return lifetimes[i].last - lifetimes[i].first + 1; };

    SmallVector<Order> orders = {
        descending([&](size_t i) { return std::pair(sizes[i], duration(i)); }),
        descending([&](size_t i) { return std::pair(crowding[i], sizes[i]); }),
        descending([&](size_t i) { return std::pair(duration(i), sizes[i]); }),
        descending([&](size_t i) { return std::pair(crowding[i], duration(i)); }),
        descending([&](size_t i) { return std::pair(-lifetimes[i].first, sizes[i]); })};
    Packing best;
    for (int round = 0; round < kRounds; ++round) {
      for (Order &order : orders) {
        const Packing packing = place(order);
        if (packing.height < best.height)
          best = packing;
        if (best.height <= peak)
          return best.offsets;
        // What stuck out above the peak goes first next time.
        std::ranges::stable_partition(
            order, [&](size_t i) { return packing.offsets[i] + sizes[i] > peak; });
      }
    }
    return best.offsets;
  }

private:
  static constexpr int kRounds = 8;
  static constexpr int64_t kUnplaced = -1;
  using Order = SmallVector<size_t>;

  struct Packing {
    SmallVector<int64_t> offsets;
    int64_t height = std::numeric_limits<int64_t>::max();
  };

  template <typename Key>
  Order descending(Key key) const {
    Order order = llvm::to_vector(llvm::seq(sizes.size()));
    llvm::stable_sort(order, [&](size_t a, size_t b) { return key(a) > key(b); });
    return order;
  }

  /// For each allocation, the most bytes that are live at any one time in its life.
  SmallVector<int64_t> computeCrowding() const {
    SmallVector<int64_t> atBirth = sizes;
    for (size_t i : llvm::seq(sizes.size()))
      for (size_t j : neighbours[i])
        if (lifetimes[j].first <= lifetimes[i].first)
          atBirth[i] += sizes[j];
    SmallVector<int64_t> crowding = atBirth;
    for (size_t i : llvm::seq(sizes.size()))
      for (size_t j : neighbours[i])
        if (lifetimes[j].first > lifetimes[i].first)
          crowding[i] = std::max(crowding[i], atBirth[j]);
    return crowding;
  }

  /// Puts each allocation in the lowest gap that its placed neighbours leave.
  Packing place(const Order &order) const {
    Packing packing{SmallVector<int64_t>(sizes.size(), kUnplaced), 0};
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (size_t i : order) {
      taken.clear();
      for (size_t j : neighbours[i])
        if (packing.offsets[j] != kUnplaced)
          taken.emplace_back(packing.offsets[j], packing.offsets[j] + sizes[j]);
      llvm::sort(taken);
      int64_t offset = 0;
      for (auto [begin, end] : taken) {
        if (offset + sizes[i] <= begin)
          break;
        offset = std::max(offset, end);
      }
      packing.offsets[i] = offset;
      packing.height = std::max(packing.height, offset + sizes[i]);
    }
    return packing;
  }

  SmallVector<int64_t> sizes;
  SmallVector<Lifetime> lifetimes;
  SmallVector<SmallVector<size_t>> neighbours;
};

void planEntry(EntryOp entry) {
  for (TensorMapOp map : llvm::make_early_inc_range(entry.getOps<TensorMapOp>()))
    if (map->use_empty())
      map.erase();

  Packer packer;
  SmallVector<AllocOp> allocations;
  const DenseMap<Value, Lifetime> lifetimes = computeLifetimes(entry);
  for (AllocOp alloc : llvm::make_early_inc_range(entry.getOps<AllocOp>())) {
    if (alloc->use_empty()) {
      alloc.erase();
      continue;
    }
    packer.add(typicalBytes(alloc.getBytes()), lifetimes.at(alloc));
    allocations.push_back(alloc);
  }

  for (auto [alloc, offset] : llvm::zip_equal(allocations, packer.pack())) {
    OpBuilder builder(alloc);
    const sym::Expr bytes = alloc.getBytes();
    alloc.replaceAllUsesWith(SliceOp::create(builder, alloc.getLoc(), offset,
                                             offset + typicalBytes(bytes),
                                             bytes.isConstant() ? nullptr : alloc.getBytesAttr())
                                 .getResult());
    alloc.erase();
  }
}

struct PlanMemory : ingot::impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    for (EntryOp entry : getOperation().getOps<EntryOp>()) {
      if (!entry.getOps<SliceOp>().empty()) {
        entry.emitError("memory is already planned");
        return signalPassFailure();
      }
      planEntry(entry);
    }
  }
};

} // namespace
