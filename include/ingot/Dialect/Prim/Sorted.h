// Scatters whose colliding updates lie together.

#ifndef INGOT_DIALECT_PRIM_SORTED_H
#define INGOT_DIALECT_PRIM_SORTED_H

#include "llvm/ADT/StringRef.h"

namespace ingot::prim {

/// A unit attribute on a `prim.scatter` that sums. Its one index depends only on the first axis of
/// the updates, along which it never falls. From its first multiple of `kSortedChunk` on, a run of
/// equal indices has zeros at all but such multiples. A run is summed before it is added.
constexpr llvm::StringLiteral kSortedAttribute = "sorted";
constexpr int64_t kSortedChunk = 64;

} // namespace ingot::prim

#endif
