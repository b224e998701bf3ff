// The Python stack that an archive records for each node, with the text of its lines.

#ifndef INGOT_ARCHIVE_STACKS_H
#define INGOT_ARCHIVE_STACKS_H

#include "ingot/Archive/Archive.h"

#include <map>
#include <vector>

namespace ingot::archive {

/// The strings live as long as the archive.
struct Frame {
  llvm::StringRef file; ///< As in an origin
  unsigned line;
  llvm::StringRef text;
};

/// By an origin's node and source. Each stack goes from the outermost frame to that source.
using Stacks = std::map<std::pair<std::string, std::string>, std::vector<Frame>>;

Stacks readStacks(const Archive &archive);

} // namespace ingot::archive

#endif
