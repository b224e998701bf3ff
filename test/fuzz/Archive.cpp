// Fuzzes the opening of an archive: its zip container, its layouts and its lists of weights. Each
// weight of one that opens must lie within its storage. The seeds have no checksums, which the
// reader allows, so that mutations reach what the files hold.

#include "lib/Archive/Contents.h"

#include <sys/mman.h>
#include <unistd.h>

using namespace ingot::archive;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const int file = memfd_create("archive", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    llvm::reportFatalInternalError("cannot write the archive");
  const auto archive = expectedToOptional(Archive::open("/proc/self/fd/" + std::to_string(file)));
  if (!archive)
    return 0;
  for (const auto &[name, tensor] : (*archive)->getContents().tensors) {
    const auto bytes = expectedToOptional((*archive)->getBytes(tensor.file));
    if (!bytes || tensor.isEmpty() || tensor.pickled)
      continue;
    __int128 last = tensor.offset;
    for (auto [count, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
      last += static_cast<__int128>(count - 1) * stride;
    if (last < 0 || (last + 1) * tensor.type.bytes > bytes->size())
      llvm::reportFatalInternalError(name + " reaches past its storage");
  }
  return 0;
}
