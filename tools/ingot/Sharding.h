// What the commands do differently for a sharded library.

#ifndef INGOT_TOOLS_INGOT_SHARDING_H
#define INGOT_TOOLS_INGOT_SHARDING_H

#include "Output.h"

namespace ingot::cli {

/// Prints the placements, collectives, memory and traffic of a library that has any. Unless `all`,
/// rows that differ only in a layer's number are one.
void printSharding(const Json &info, bool all);

/// Replaces each `{rank}` in a path.
std::string forRank(llvm::StringRef path, int rank);

/// Whether the ranks' results for `entry` are parts, rather than each the whole.
bool hasLocalResults(const Json &info, llvm::StringRef entry);

} // namespace ingot::cli

#endif
