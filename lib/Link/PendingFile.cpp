#include "PendingFile.h"

#include "ingot/Support/Error.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <random>
#include <sys/stat.h>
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

void PendingFile::mapEarlier(mode_t mode) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
  if (file < 0)
    return;
  sys::fs::file_status status;
  if (!sys::fs::status(file, status) && status.getSize() > 0 &&
      status.permissions() == (mode & ~sys::fs::getUmask())) {
    std::error_code ignored;
    earlier = {file, sys::fs::mapped_file_region::readonly, status.getSize(), 0, ignored};
    earlierId = status.getUniqueID();
  }
  close(file);
}

StringRef PendingFile::earlierBytes(uint64_t offset, uint64_t size) const {
  return earlier ? StringRef(earlier.const_data(), earlier.size()).substr(offset, size) : "";
}

Error PendingFile::open(mode_t mode) {
  // Renaming over a device such as /dev/null would replace it.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path))
    return makeError(Fault::BadInput, "cannot write " + path + ": it is not a regular file");

  mapEarlier(mode);
  const std::string folder =
      sys::path::has_parent_path(path) ? sys::path::parent_path(path).str() : ".";
  if (sys::fs::exists("/proc/self/fd"))
    descriptor = ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor >= 0)
    return Error::success();

  const std::string named = makeTemporaryPath();
  descriptor = ::open(named.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0)
    return failure();
  temporaryPath = named;
  sys::RemoveFileOnSignal(temporaryPath);
  return Error::success();
}

Error PendingFile::put(uint64_t offset, StringRef bytes) {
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

Error PendingFile::putDeferred() {
  for (const auto [end, begin] : std::exchange(deferred, {}))
    if (Error error = put(begin, earlierBytes(begin, end - begin)))
      return error;
  return Error::success();
}

Error PendingFile::write(uint64_t offset, ArrayRef<char> bytes) {
  if (bytes.empty())
    return Error::success();
  const uint64_t end = offset + bytes.size();
  length = std::max(length, end);
  if (const auto next = deferred.upper_bound(offset); next != deferred.end() && next->second < end)
    if (Error error = putDeferred())
      return error;
  const StringRef text(bytes.data(), bytes.size());
  if (text != earlierBytes(offset, text.size()))
    return put(offset, text);
  deferred[end] = offset;
  return Error::success();
}

bool PendingFile::touchIfUnchanged() {
  sys::fs::UniqueID now;
  if (!earlier || earlier.size() != length || sys::fs::getUniqueID(path, now) || now != earlierId)
    return false;
  // What lies between the deferred ranges has been written, or is a hole.
  auto isSame = [&](uint64_t begin, uint64_t end) {
    constexpr uint64_t kPieceBytes = 1 << 20;
    for (; begin < end; begin += kPieceBytes) {
      std::string piece(std::min(end - begin, kPieceBytes), '\0');
      if (pread(descriptor, piece.data(), piece.size(), static_cast<off_t>(begin)) < 0 ||
          piece != earlierBytes(begin, piece.size()))
        return false;
    }
    return true;
  };
  uint64_t checked = 0;
  for (const auto [end, begin] : deferred)
    if (!isSame(std::exchange(checked, end), begin))
      return false;
  return isSame(checked, length) && utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0;
}

Error PendingFile::commit() {
  if (touchIfUnchanged())
    return Error::success();
  if (Error error = putDeferred())
    return error;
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
