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
  RULE(isFinished(found->second.uses), "work that uses this memory may still be running");
  munmap(found->second.contents, found->second.bytes);
  state().allocations.erase(found);
  return CUDA_SUCCESS;
}

/// The allocation that begins last at or before an address, which must exist.
Allocation &allocationAt(const void *address) {
  return std::prev(state().allocations.upper_bound(static_cast<const char *>(address)))->second;
}

/// A copy with pageable memory may wait for all that is ahead of it.
CUresult beginHostCopy(CUstream stream, const void *onDevice) {
  RULE(!state().stalled, "this may wait for ever for a collective");
  TRY(beginWork(*streamOf(stream)));
  return useMemory(*streamOf(stream), onDevice);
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

CUresult useMemory(const Stream &stream, const void *address) {
  Allocation &allocation = allocationAt(address);
  RULE(allocation.device == stream.device, "the memory is another device's");
  RULE(noteUse(stream, allocation.uses) || allocation.filledByHost,
       "two streams race for memory that the device writes");
  return CUDA_SUCCESS;
}

CUresult submit(const Work &work, CUstream stream) {
  RULE(streamOf(stream), "that is no live stream");
  RULE(state().unqueuedCalls == 0, "this overtakes a call of NCCL's that is in progress");
  if (isCapturing(stream)) {
    streamOf(stream)->capture->push_back(work);
    return CUDA_SUCCESS;
  }
  TRY(beginWork(*streamOf(stream)));
  if (work.function)
    return runKernel(work, *streamOf(stream));
  char *to = contentsOf(work.to, work.bytes);
  const char *from = contentsOf(work.from, work.bytes);
  RULE(to && from, "a copy leaves its allocations");
  TRY(useMemory(*streamOf(stream), work.from));
  TRY(useMemory(*streamOf(stream), work.to));
  std::memmove(to, from, work.bytes);
  state().stalled |= work.communicator && state().settings.peerAbsent;
  trace((work.communicator ? "collective " : "copy ") + std::to_string(work.bytes));
  return CUDA_SUCCESS;
}

} // namespace mock

void mockExcuse(const void *allocation) {
  const std::lock_guard lock(state().mutex);
  if (allocation)
    allocationAt(allocation).uses.clear();
}

CUresult cuMemAlloc_v2(void **address, size_t bytes) {
  ENTER();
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
  ENTER_RELIABLY();
  return release(address, false);
}

/// For tests that look for leaks.
extern "C" CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
  ENTER_RELIABLY();
  *available = *total = kDeviceBytes;
  for (const auto &[address, allocation] : state().allocations)
    *available -= allocation.onHost ? 0 : allocation.bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  ENTER();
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
  ENTER_RELIABLY();
  return release(address, true);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  ENTER();
  RULE(streamOf(stream) && !isCapturing(stream), "the stream is dead or capturing");
  RULE(contentsOf(to, bytes) && isHostAddress(from), "the copy is not from host to device");
  TRY(beginHostCopy(stream, to));
  allocationAt(to).filledByHost = true;
  std::memcpy(contentsOf(to, bytes), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER();
  RULE(streamOf(stream) && !isCapturing(stream), "the stream is dead or capturing");
  RULE(contentsOf(from, bytes) && isHostAddress(to), "the copy is not from device to host");
  TRY(beginHostCopy(stream, from));
  whenFinished(*streamOf(stream), [to, copy = std::string(contentsOf(from, bytes), bytes)] {
    std::memcpy(to, copy.data(), copy.size());
  });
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
  RULE(streamOf(stream), "that is no live stream");
  RULE(contentsOf(to, bytes), "the range leaves its allocation");
  if (!isCapturing(stream)) {
    TRY(beginWork(*streamOf(stream)));
    TRY(useMemory(*streamOf(stream), to));
  }
  std::memset(contentsOf(to, bytes), value, bytes);
  return CUDA_SUCCESS;
}
