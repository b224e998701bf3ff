// The mock's memory and copies.

#include "State.h"

#include <cstring>
#include <sys/mman.h>

using namespace mock;

namespace {

/// Device addresses are never reused, so a stale one is always noticed.
constexpr size_t kAddressSpaceBytes = size_t{1} << 40;
constexpr size_t kDeviceBytes = size_t{80} << 30;

char *mapZeros(size_t bytes, int access) {
  void *memory = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<char *>(memory);
}

char *addressSpace() {
  static char *const base = mapZeros(kAddressSpaceBytes, PROT_NONE);
  return base;
}

CUresult release(const void *address, bool onHost) {
  const auto found = state().allocations.find(static_cast<const char *>(address));
  RULE(found != state().allocations.end() && found->second.onHost == onHost,
       "that is no live allocation");
  RULE(!disturbsCapture(), "this invalidates a capture");
  munmap(found->second.contents, found->second.bytes);
  state().allocations.erase(found);
  return CUDA_SUCCESS;
}

bool isHostAddress(const void *address) {
  return address && !looksLikeDeviceAddress(reinterpret_cast<uintptr_t>(address));
}

} // namespace

namespace mock {

bool looksLikeDeviceAddress(uint64_t value) {
  return value - reinterpret_cast<uintptr_t>(addressSpace()) < kAddressSpaceBytes;
}

char *contentsOf(const void *address, size_t bytes) {
  const auto after = state().allocations.upper_bound(static_cast<const char *>(address));
  if (after == state().allocations.begin())
    return nullptr;
  const auto &[begin, allocation] = *std::prev(after);
  const size_t offset = static_cast<const char *>(address) - begin;
  if (allocation.onHost || offset > allocation.bytes || bytes > allocation.bytes - offset)
    return nullptr;
  return allocation.contents + offset;
}

CUresult submit(const Work &work, CUstream stream) {
  RULE(isStream(stream), "that is no live stream");
  if (isCapturing(stream)) {
    find<Stream>(stream)->capture->push_back(work);
    return CUDA_SUCCESS;
  }
  if (work.function)
    return runKernel(work);
  char *to = contentsOf(work.to, work.bytes);
  const char *from = contentsOf(work.from, work.bytes);
  RULE(to && from, "a copy leaves its allocations");
  std::memmove(to, from, work.bytes);
  trace("copy " + std::to_string(work.bytes));
  return CUDA_SUCCESS;
}

} // namespace mock

CUresult cuMemAlloc_v2(void **address, size_t bytes) {
  ENTER_TO_MAKE();
  RULE(bytes > 0, "the size must not be 0");
  RULE(!disturbsCapture(), "this invalidates a capture");
  static size_t used = 0;
  char *contents = bytes <= kDeviceBytes ? mapZeros(bytes, PROT_READ | PROT_WRITE) : nullptr;
  if (!contents)
    return CUDA_ERROR_OUT_OF_MEMORY;
  // Fresh memory is not zero. Marking its start is enough to catch code that thinks it is.
  std::memset(contents, 0xcd, std::min<size_t>(bytes, 4096));
  *address = addressSpace() + used;
  state().allocations[addressSpace() + used] = {bytes, contents, false, false};
  used += (bytes + 1023) / 512 * 512;
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER();
  return release(address, false);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  ENTER_TO_MAKE();
  RULE(!disturbsCapture(), "this invalidates a capture");
  char *contents = mapZeros(bytes, PROT_READ | PROT_WRITE);
  if (!contents)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = contents;
  state().allocations[contents] = {bytes, contents, true, (flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0};
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(void **address, void *host, unsigned flags) {
  ENTER();
  const auto found = state().allocations.find(static_cast<char *>(host));
  RULE(found != state().allocations.end() && found->second.mapped && flags == 0,
       "that is not mapped host memory");
  *address = host;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
  ENTER();
  return release(address, true);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER();
  RULE(isStream(stream) && !isCapturing(stream), "the stream is dead or capturing");
  RULE(contentsOf(to, bytes) && isHostAddress(from), "the copy is not from host to device");
  std::memcpy(contentsOf(to, bytes), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER();
  RULE(isStream(stream) && !isCapturing(stream), "the stream is dead or capturing");
  RULE(contentsOf(from, bytes) && isHostAddress(to), "the copy is not from device to host");
  std::memcpy(to, contentsOf(from, bytes), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER();
  Work copy;
  copy.to = to;
  copy.from = from;
  copy.bytes = bytes;
  return submit(copy, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  ENTER();
  RULE(isStream(stream), "that is no live stream");
  RULE(contentsOf(to, bytes), "the range leaves its allocation");
  std::memset(contentsOf(to, bytes), value, bytes);
  return CUDA_SUCCESS;
}
