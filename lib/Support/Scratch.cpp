#include "ingot/Support/Scratch.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/Temporary.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Process.h"

#include <atomic>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace llvm;

namespace ingot {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMostHeapBytes = size_t{256} << 20;
/// A process can have only so many mappings.
constexpr size_t kLeastFileBytes = size_t{64} << 10;

std::atomic<size_t> heapBytes;

/// Vector loads may look a little past the end.
size_t padded(size_t bytes) { return alignTo(bytes, kAlignment) + kAlignment; }

class Scratch final : public WritableMemoryBuffer {
public:
  Scratch(void *memory, size_t bytes, BufferKind kind) : kind(kind) {
    const char *begin = static_cast<char *>(memory);
    init(begin, begin + bytes, /*RequiresNullTerminator=*/false);
  }

  ~Scratch() override {
    if (kind == MemoryBuffer_MMap) {
      munmap(getBufferStart(), padded(getBufferSize()));
    } else {
      std::free(getBufferStart());
      heapBytes -= getBufferSize();
    }
  }

  BufferKind getBufferKind() const override { return kind; }

private:
  BufferKind kind;
};

/// /tmp is often kept in memory.
std::string findFolder() {
  if (std::string chosen = sys::Process::GetEnv("TMPDIR").value_or(""); !chosen.empty())
    return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Expected<void *> mapNewFile(size_t bytes) {
  const std::string folder = findFolder();
  auto failure = [&](int code) {
    return makeError(Fault::Environment, "cannot keep " + Twine(bytes) + " bytes in " + folder +
                                             " (see TMPDIR): " + sys::StrError(code));
  };
  int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  int code = 0;
  if (file < 0) {
    const TemporaryPath name(folder + "/ingot-");
    file = open(name.str().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    code = errno;
  }
  if (file < 0)
    return failure(code);
  const scope_exit closeFile([&] { close(file); });
  // Otherwise a full disk would show only as SIGBUS.
  code = posix_fallocate(file, 0, static_cast<off_t>(bytes));
  if (code != 0)
    return failure(code);
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED)
    return failure(errno);
  return memory;
}

} // namespace

Expected<std::unique_ptr<WritableMemoryBuffer>> allocateScratch(size_t bytes) {
  if ((heapBytes += bytes) <= kMostHeapBytes || bytes < kLeastFileBytes)
    if (void *memory = std::aligned_alloc(kAlignment, padded(bytes)))
      return std::make_unique<Scratch>(memory, bytes, MemoryBuffer::MemoryBuffer_Malloc);
  heapBytes -= bytes;
  Expected<void *> memory = mapNewFile(padded(bytes));
  if (!memory)
    return memory.takeError();
  return std::make_unique<Scratch>(*memory, bytes, MemoryBuffer::MemoryBuffer_MMap);
}

} // namespace ingot
