// NCCL, for rank 0 of 2. A collective only copies this rank's part, and there is no all-to-all.

#include "State.h"

#include <utility>

using namespace mock;

namespace {

enum { kInvalidUsage = 5, kInProgress = 7 };

struct Communicator : Object {
  bool nonblocking = state().settings.nonblocking;
  bool aborted = false;
  /// Every graph that has captured a collective holds a copy.
  std::shared_ptr<void> token = std::make_shared<char>();
  std::function<void()> unfinished; ///< The rest of a nonblocking call, which a poll does
};

struct UniqueId {
  std::array<char, 128> bytes;
};

/// Does a call's work now, or leaves it in progress.
int perform(Communicator &communicator, std::function<void()> work) {
  RULE(!communicator.unfinished, "the communicator's last call is still in progress");
  if (!communicator.nonblocking) {
    work();
    return 0;
  }
  ++state().unqueuedCalls;
  communicator.unfinished = std::move(work);
  return kInProgress;
}

int collective(const void *from, void *to, size_t count, int type, void *handle, CUstream stream) {
  ENTER();
  auto *communicator = find<Communicator>(handle);
  RULE(communicator && !communicator->aborted, "that is no live communicator");
  RULE(communicator->device == currentDevice(), "the communicator is another device's");
  constexpr std::array<size_t, 10> kWidths = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  Work work;
  work.from = from;
  work.to = to;
  work.bytes = count * kWidths.at(type);
  work.communicator = communicator->token;
  return perform(*communicator, [=] { submit(work, stream); });
}

/// Since NCCL 2.26, neither way to end a communicator returns while a graph holds it.
int destroy(void *handle, bool abort) {
  ENTER_WITHOUT_CONTEXT();
  auto *communicator = find<Communicator>(handle);
  RULE(communicator && !communicator->aborted, "that is no live communicator");
  RULE(abort || !state().stalled, "this waits for ever for a collective");
  communicator->aborted = true;
  state().stalled = false;
  state().changed.notify_all();
  const bool released = awaitOthers([&] { return communicator->token.use_count() == 1; });
  state().objects.erase(handle);
  RULE(released, "this waits for ever for a graph to be destroyed");
  return 0;
}

} // namespace

// NOLINTBEGIN: NCCL's names.
extern "C" {

const char *ncclGetErrorString(int) { return "refused by the mock"; }
int ncclGetUniqueId(UniqueId *id) { return *id = {}, 0; }
int ncclCommCount(void *, int *count) { return *count = 2, 0; }
int ncclCommUserRank(void *, int *rank) { return *rank = 0, 0; }
int ncclCommDestroy(void *communicator) { return destroy(communicator, false); }
int ncclCommAbort(void *communicator) { return destroy(communicator, true); }

int ncclCommCuDevice(void *communicator, int *device) {
  ENTER_WITHOUT_CONTEXT();
  RULE(find<Communicator>(communicator), "that is no live communicator");
  *device = find<Communicator>(communicator)->device;
  return 0;
}

int ncclCommInitAll(void **communicator, int, const int *) {
  ENTER();
  make<Communicator>(communicator);
  return 0;
}

int ncclCommInitRank(void **communicator, int, UniqueId, int) {
  ENTER();
  return perform(make<Communicator>(communicator), [] {});
}

/// Some versions of NCCL return success from a nonblocking split that has yet to give its result.
int ncclCommSplit(void *parent, int, int, void **child, void *) {
  ENTER();
  RULE(find<Communicator>(parent), "that is no live communicator");
  *child = nullptr;
  const int result = perform(*find<Communicator>(parent), [=] { make<Communicator>(child); });
  return result == kInProgress ? 0 : result;
}

int ncclCommGetAsyncError(void *handle, int *result) {
  ENTER_WITHOUT_CONTEXT();
  auto *communicator = find<Communicator>(handle);
  RULE(communicator && !communicator->aborted, "that is no live communicator");
  *result = communicator->unfinished ? kInProgress : 0;
  if (const auto rest = std::exchange(communicator->unfinished, nullptr)) {
    --state().unqueuedCalls;
    rest();
  }
  return 0;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int, void *communicator,
                  CUstream stream) {
  return collective(from, to, count, type, communicator, stream);
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int, void *communicator,
                      CUstream stream) {
  return collective(from, to, count, type, communicator, stream);
}

int ncclAllGather(const void *from, void *to, size_t count, int type, void *communicator,
                  CUstream stream) {
  return collective(from, to, count, type, communicator, stream);
}

int ncclGroupStart() { return kInvalidUsage; }
int ncclGroupEnd() { return kInvalidUsage; }
int ncclSend() { return kInvalidUsage; }
int ncclRecv() { return kInvalidUsage; }
}
// NOLINTEND
