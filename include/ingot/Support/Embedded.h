// Files that the build places inside the ingot binary (`ingot_embed` in CMake).

#ifndef INGOT_SUPPORT_EMBEDDED_H
#define INGOT_SUPPORT_EMBEDDED_H

#include "llvm/ADT/StringRef.h"

namespace ingot {

/// A row of an embedded table, which ends with a null `name`. A zero byte follows the contents.
struct EmbeddedFile {
  const char *name;
  const char *begin;
  const char *end;

  llvm::StringRef contents() const { return {begin, static_cast<size_t>(end - begin)}; }
};

} // namespace ingot

#endif
