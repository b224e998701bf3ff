#include "ingot/Support/PendingFile.h"

#include "ingot/Support/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

using namespace llvm;

namespace ingot {
namespace {

constexpr uint64_t kPieceBytes = 256 << 10;
constexpr StringLiteral kDraftPrefix = "/.ingot-";

/// The bytes that lie past the file's end stay as they are.
ssize_t readAt(int descriptor, uint64_t offset, std::string &bytes) {
  return sys::RetryAfterSignal(-1, pread, descriptor, bytes.data(), bytes.size(),
                               static_cast<off_t>(offset));
}

/// Gives the descriptor that holds the lock. It is for the time of a few renames, so one who has
/// it for long is something else, such as `flock FOLDER make`, and is not waited for.
int lockFolder(const std::string &folder) {
  using namespace std::chrono_literals;
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  for (auto waited = 0ms;
       flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && waited < 10s;
       waited += 10ms)
    std::this_thread::sleep_for(10ms);
  return descriptor;
}

class PendingStream : public raw_ostream {
public:
  explicit PendingStream(PendingFile &file) : file(file) {}

  Error finish() {
    flush();
    return std::move(error);
  }

private:
  void write_impl(const char *bytes, size_t size) override {
    if (!error)
      error = file.write(position, {bytes, size});
    position += size;
  }
  uint64_t current_pos() const override { return position; }

  PendingFile &file;
  uint64_t position = 0;
  Error error = Error::success();
};

} // namespace

PendingFile::~PendingFile() {
  for (const int file : {descriptor, earlier})
    if (file >= 0)
      close(file);
}

std::string PendingFile::folder() const {
  return sys::path::has_parent_path(path) ? sys::path::parent_path(path).str() : ".";
}

Error PendingFile::failure() const {
  const int code = errno;
  const bool badPath = code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG;
  return makeError(badPath ? Fault::BadInput : Fault::Environment,
                   "cannot write " + path + ": " + sys::StrError(code));
}

void PendingFile::openEarlier() {
  earlier = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
  struct stat theirs{}, ours{};
  if (earlier >= 0 && (fstat(earlier, &theirs) != 0 || fstat(descriptor, &ours) != 0 ||
                       theirs.st_mode != ours.st_mode))
    close(std::exchange(earlier, -1));
}

Error PendingFile::open(mode_t mode) {
  // Renaming over a device such as /dev/null would replace it.
  if (sys::fs::exists(path) && !sys::fs::is_regular_file(path))
    return makeError(Fault::BadInput, "cannot write " + path + ": it is not a regular file");

  if (sys::fs::exists("/proc/self/fd"))
    descriptor = ::open(folder().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor < 0) {
    draft.emplace(folder() + kDraftPrefix);
    descriptor = ::open(draft->str().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  }
  if (descriptor < 0)
    return failure();
  openEarlier();
  return Error::success();
}

bool PendingFile::earlierHas(uint64_t offset, StringRef bytes) const {
  std::string piece;
  for (; !bytes.empty(); bytes = bytes.drop_front(piece.size()), offset += piece.size()) {
    piece.resize(std::min(bytes.size(), kPieceBytes));
    if (earlier < 0 || readAt(earlier, offset, piece) != std::ssize(piece) ||
        !bytes.starts_with(piece))
      return false;
  }
  return true;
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
  std::string piece;
  for (auto [end, begin] : std::exchange(deferred, {}))
    for (; begin < end; begin += piece.size()) {
      piece.resize(std::min(end - begin, kPieceBytes));
      if (readAt(earlier, begin, piece) != std::ssize(piece))
        return makeError(Fault::Environment,
                         "cannot write " + path + ": another program is writing it too");
      if (Error error = put(begin, piece))
        return error;
    }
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
  if (!earlierHas(offset, text))
    return put(offset, text);
  deferred[end] = offset;
  return Error::success();
}

/// Whether the earlier file is still at the path, and has what this one would.
bool PendingFile::isUnchanged() const {
  sys::fs::file_status opened, now;
  if (earlier < 0 || descriptor < 0 || sys::fs::status(earlier, opened) ||
      sys::fs::status(path, now) || !sys::fs::equivalent(opened, now) || now.getSize() != length)
    return false;
  // What lies between the deferred ranges has been written, or is a hole.
  auto isSame = [&](uint64_t begin, uint64_t end) {
    for (; begin < end; begin += kPieceBytes) {
      std::string piece(std::min(end - begin, kPieceBytes), '\0');
      if (readAt(descriptor, begin, piece) < 0 || !earlierHas(begin, piece))
        return false;
    }
    return true;
  };
  uint64_t checked = 0;
  for (const auto [end, begin] : deferred)
    if (!isSame(std::exchange(checked, end), begin))
      return false;
  return isSame(checked, length);
}

bool PendingFile::linkTo(const std::string &name) const {
  const std::string self = "/proc/self/fd/" + std::to_string(descriptor);
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Does all that needs room on the disk, and leaves only a rename.
Error PendingFile::finish() {
  if (descriptor < 0)
    return Error::success();
  if (Error error = putDeferred())
    return error;
  if (!draft && !linkTo(draft.emplace(folder() + kDraftPrefix).str()))
    return failure();
  // Some file systems report a full disk only on closing.
  return close(std::exchange(descriptor, -1)) == 0 ? Error::success() : failure();
}

Error PendingFile::publish() {
  if (isUnchanged() && utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0)
    return Error::success();
  // A link needs no draft, but cannot replace a file.
  if (!draft && deferred.empty() && linkTo(path))
    return Error::success();
  if (Error error = finish())
    return error;
  return rename(draft->str().c_str(), path.c_str()) == 0 ? Error::success() : failure();
}

Error PendingFile::commit(ArrayRef<PendingFile *> files) {
  if (files.size() == 1)
    return files.front()->publish();
  auto finishAll = [&]() -> Error {
    for (PendingFile *file : files)
      if (Error error = file->isUnchanged() ? Error::success() : file->finish())
        return error;
    return Error::success();
  };
  if (Error error = finishAll())
    return error;
  const int lock = lockFolder(files.front()->folder());
  const scope_exit unlock([&] { close(lock); });
  // Whoever had the lock may have replaced a file that was unchanged.
  if (Error error = finishAll())
    return error;
  for (PendingFile *file : files)
    if (Error error = file->publish())
      return error;
  return Error::success();
}

Error writeAtomically(StringRef path, function_ref<Error(raw_ostream &)> write) {
  PendingFile file(path);
  if (Error error = file.open(0666))
    return error;
  PendingStream os(file);
  Error error = write(os);
  if ((error = joinErrors(std::move(error), os.finish())))
    return error;
  return PendingFile::commit(&file);
}

} // namespace ingot
