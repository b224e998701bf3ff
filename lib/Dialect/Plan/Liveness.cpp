#include "ingot/Dialect/Plan/Control.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;

namespace ingot::plan {

/// What a loop's first iteration finds in a buffer, the later ones need too.
static void extendAcrossLoops(EntryOp entry, DenseMap<Value, Lifetime> &lifetimes) {
  DenseMap<uint64_t, int64_t> labels;
  for (auto [index, op] : llvm::enumerate(*entry.getBody())) {
    const auto position = static_cast<int64_t>(index);
    if (auto label = dyn_cast<LabelOp>(op))
      labels[label.getNumber()] = position;
    auto jump = dyn_cast<JumpOp>(op);
    if (!jump || !labels.contains(jump.getLabel()))
      continue;
    const int64_t start = labels[jump.getLabel()];
    for (Lifetime &lifetime : llvm::make_second_range(lifetimes))
      if (lifetime.first < start && lifetime.last > start)
        lifetime.last = std::max(lifetime.last, position);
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

SmallVector<std::pair<size_t, size_t>> findLiveTogether(ArrayRef<Lifetime> lifetimes) {
  auto order = llvm::to_vector(llvm::seq(lifetimes.size()));
  llvm::stable_sort(order,
                    [&](size_t a, size_t b) { return lifetimes[a].first < lifetimes[b].first; });

  SmallVector<std::pair<size_t, size_t>> pairs;
  SmallVector<size_t> live;
  for (size_t next : order) {
    llvm::erase_if(live, [&](size_t i) { return lifetimes[i].last < lifetimes[next].first; });
    for (size_t earlier : live)
      pairs.emplace_back(earlier, next);
    live.push_back(next);
  }
  return pairs;
}

} // namespace ingot::plan
