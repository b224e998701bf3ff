#include "ingot/Dialect/Plan/Plan.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;

namespace ingot::plan {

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
