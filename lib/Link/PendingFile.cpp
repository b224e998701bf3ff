#include "PendingFile.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <random>
#include <unistd.h>

using namespace llvm;

namespace ingot {

PendingFile::~PendingFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporaryPath.empty()) {
    unlink(temporaryPath.c_str());
    sys::DontRemoveFileOnSignal(temporaryPath);
  }
}

Error PendingFile::failure() const {
  const int code = errno;
  const bool badPath = code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG;
  return makeError(badPath ? Fault::BadInput : Fault::Environment,
                   "cannot write " + path + ": " + sys::StrError(code));
}

std::string PendingFile::makeTemporaryPath() const {
  std::random_device random;
  SmallString<128> result = sys::path::parent_path(path);
  sys::path::append(result, ".ingot-" + Twine(random()) + "-" + Twine(random()));
  return result.str().str();
}

Error PendingFile::open(mode_t mode) {
  // Renaming over a device such as /dev/null would replace it.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path))
    return makeError(Fault::BadInput, "cannot write " + path + ": it is not a regular file");

  const std::string folder =
      sys::path::has_parent_path(path) ? sys::path::parent_path(path).str() : ".";
  if (sys::fs::exists("/proc/self/fd"))
    descriptor = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor >= 0)
    return Error::success();

  const std::string named = makeTemporaryPath();
  descriptor = ::open(named.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0)
    return failure();
  temporaryPath = named;
  sys::RemoveFileOnSignal(temporaryPath);
  return Error::success();
}

Error PendingFile::write(uint64_t offset, ArrayRef<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = sys::RetryAfterSignal(-1, pwrite, descriptor, bytes.data(),
                                                  bytes.size(), static_cast<off_t>(offset));
    if (written < 0)
      return failure();
    bytes = bytes.drop_front(written);
    offset += written;
  }
  return Error::success();
}

Error PendingFile::commit() {
  // A link cannot replace a file, so an unnamed one gets a temporary name first.
  if (temporaryPath.empty()) {
    const std::string self = "/proc/self/fd/" + std::to_string(descriptor);
    const std::string named = makeTemporaryPath();
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, named.c_str(), AT_SYMLINK_FOLLOW) != 0)
      return failure();
    temporaryPath = named;
  }
  // Some file systems report a full disk only on closing.
  if (close(std::exchange(descriptor, -1)) != 0 || rename(temporaryPath.c_str(), path.c_str()) != 0)
    return failure();
  sys::DontRemoveFileOnSignal(std::exchange(temporaryPath, {}));
  return Error::success();
}

} // namespace ingot
