// The file of `--shard`; see docs/sharding.md.

#ifndef INGOT_LIB_DRIVER_SHARDPLAN_H
#define INGOT_LIB_DRIVER_SHARDPLAN_H

#include "llvm/Support/JSON.h"

namespace ingot {

struct ShardPlan {
  /// `axes` are the names of the mesh's axes. An error gives only the cause.
  static llvm::Expected<ShardPlan> parse(const llvm::json::Object &root,
                                         llvm::ArrayRef<llvm::StringRef> axes);

  /// By pattern: for each axis a placement, a style, or an empty string.
  std::map<std::string, std::vector<std::string>> placements;
  std::vector<std::string> local;
  /// The axis of each process group.
  std::map<std::string, std::string> groups;
};

} // namespace ingot

#endif
