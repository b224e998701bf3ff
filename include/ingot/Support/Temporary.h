// Files and folders that do not outlast ingot, however it ends.

#ifndef INGOT_SUPPORT_TEMPORARY_H
#define INGOT_SUPPORT_TEMPORARY_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>
#include <sys/types.h>

namespace ingot {

/// An absolute path that nothing has yet. Whatever is put there is removed along with this object
/// or, if ingot is killed first, by a small process that waits for that.
class TemporaryPath {
public:
  /// The path is `prefix` and some random digits.
  explicit TemporaryPath(const llvm::Twine &prefix);
  TemporaryPath(const TemporaryPath &) = delete;
  ~TemporaryPath();

  const std::string &str() const { return path; }

private:
  std::string path;
  pid_t janitor = -1;
};

/// An empty folder in $TMPDIR that only this user can enter.
llvm::Expected<std::unique_ptr<TemporaryPath>> makeTemporaryFolder();

} // namespace ingot

#endif
