// Compiled code that earlier runs of ingot left on disk, addressed by all that decides it.

#ifndef INGOT_SUPPORT_CACHE_H
#define INGOT_SUPPORT_CACHE_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/Error.h"

#include <string>

namespace ingot {

class CacheKey {
public:
  /// `kind` keeps the keys of different tools apart.
  explicit CacheKey(llvm::StringRef kind) { add(kind); }

  CacheKey &add(llvm::StringRef bytes);
  /// Stands for a program too large to read each time, by its size and the time it was written.
  CacheKey &addTool(llvm::StringRef path);
  /// The same for this ingot.
  CacheKey &addSelf();

  std::string str() const;

private:
  llvm::BLAKE3 hasher;
};

/// What `compute` gives, or gave earlier for this key. Threads and processes may share the cache.
/// One that is damaged, full or read-only only costs time.
llvm::Expected<std::string> cached(const CacheKey &key,
                                   llvm::function_ref<llvm::Expected<std::string>()> compute);

} // namespace ingot

#endif
