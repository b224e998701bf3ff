#include "ingot/Dialect/Plan/Control.h"

#include "llvm/ADT/Sequence.h"

#include <set>

using namespace mlir;

namespace ingot::plan {

/// A buffer that is used both inside a loop and outside it holds something from one iteration to
/// the next, so it is live throughout.
static void extendAcrossLoops(EntryOp entry, DenseMap<Value, Lifetime> &lifetimes) {
  struct Loop {
    int64_t start, end;
    std::optional<size_t> outer;
  };
  SmallVector<Loop> loops;
  DenseMap<uint64_t, int64_t> labels;
  int64_t length = 0;
  for (Operation &op : *entry.getBody()) {
    if (auto label = dyn_cast<LabelOp>(op))
      labels[label.getNumber()] = length;
    if (auto jump = dyn_cast<JumpOp>(op); jump && labels.contains(jump.getLabel()))
      loops.push_back({labels[jump.getLabel()], length});
    ++length;
  }
  // A loop ends after those inside it.
  SmallVector<std::optional<size_t>> innermost(length);
  for (const size_t index : llvm::reverse(llvm::seq(loops.size()))) {
    Loop &loop = loops[index];
    loop.outer = innermost[loop.end];
    std::fill(innermost.begin() + loop.start, innermost.begin() + loop.end + 1, index);
  }

  for (auto &[first, last] : llvm::make_second_range(lifetimes)) {
    for (auto at = innermost[last]; at && loops[*at].start > first; at = loops[*at].outer)
      last = loops[*at].end;
    for (auto at = innermost[first]; at && loops[*at].end < last; at = loops[*at].outer)
      first = loops[*at].start;
  }
}

DenseMap<Value, Lifetime> computeLifetimes(EntryOp entry) {
  DenseMap<Value, Lifetime> lifetimes;
  for (auto [index, op] : llvm::enumerate(*entry.getBody())) {
    if (isa<TensorMapOp>(op))
      continue;
    const auto position = static_cast<int64_t>(index);
    for (Value buffer : op.getOperands()) {
      if (auto map = buffer.getDefiningOp<TensorMapOp>())
        buffer = map.getBuffer();
      lifetimes.try_emplace(buffer, Lifetime{position, position}).first->second.last = position;
    }
  }
  extendAcrossLoops(entry, lifetimes);
  return lifetimes;
}

SmallVector<std::pair<size_t, size_t>> findNeighbours(ArrayRef<Lifetime> lifetimes) {
  auto sortedBy = [&](int64_t Lifetime::*time) {
    auto order = llvm::to_vector(llvm::seq(lifetimes.size()));
    llvm::stable_sort(order,
                      [&](size_t a, size_t b) { return lifetimes[a].*time < lifetimes[b].*time; });
    return order;
  };
  const SmallVector<size_t> deaths = sortedBy(&Lifetime::last);
  const size_t *dying = deaths.begin();
  SmallVector<std::pair<size_t, size_t>> pairs;
  std::set<size_t> live;
  for (const size_t born : sortedBy(&Lifetime::first)) {
    while (lifetimes[*dying].last < lifetimes[born].first)
      live.erase(*dying++);
    const auto place = live.insert(born).first;
    if (place != live.begin())
      pairs.emplace_back(*std::prev(place), born);
    if (std::next(place) != live.end())
      pairs.emplace_back(*std::next(place), born);
  }
  return pairs;
}

} // namespace ingot::plan
