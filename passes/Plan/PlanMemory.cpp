#include "Packing.h"

#include "ingot/Passes/Plan.h"

using namespace mlir;
using namespace ingot::plan;

namespace ingot {

#define GEN_PASS_DEF_PLANMEMORY
#include "ingot/Passes/Plan.h.inc"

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

void planEntry(EntryOp entry) {
  for (TensorMapOp map : llvm::make_early_inc_range(entry.getOps<TensorMapOp>()))
    if (map->use_empty())
      map.erase();

  SmallVector<AllocOp> allocs;
  SmallVector<Allocation> allocations;
  const DenseMap<Value, Lifetime> lifetimes = computeLifetimes(entry);
  for (AllocOp alloc : llvm::make_early_inc_range(entry.getOps<AllocOp>())) {
    if (alloc->use_empty()) {
      alloc.erase();
      continue;
    }
    allocs.push_back(alloc);
    allocations.push_back({typicalBytes(alloc.getBytes()), lifetimes.at(alloc)});
  }

  for (auto [alloc, offset] : llvm::zip_equal(allocs, pack(allocations))) {
    OpBuilder builder(alloc);
    const sym::Expr bytes = alloc.getBytes();
    alloc.replaceAllUsesWith(SliceOp::create(builder, alloc.getLoc(), offset,
                                             offset + typicalBytes(bytes),
                                             bytes.isConstant() ? nullptr : alloc.getBytesAttr())
                                 .getResult());
    alloc.erase();
  }
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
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
} // namespace ingot
