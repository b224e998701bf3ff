// Places blocks of memory so that those that are live together do not overlap.

#ifndef INGOT_PASSES_PLAN_PACKING_H
#define INGOT_PASSES_PLAN_PACKING_H

#include "ingot/Dialect/Plan/Plan.h"

namespace ingot::plan {

struct Allocation {
  int64_t size;
  Lifetime lifetime;
};

/// An offset for each. Finding the best is NP-hard, so this places them greedily in several orders
/// and keeps the lowest result.
llvm::SmallVector<int64_t> pack(llvm::ArrayRef<Allocation> allocations);

} // namespace ingot::plan

#endif
