// What the mock driver knows, and how its functions check a call.

#ifndef INGOT_TEST_MOCK_STATE_H
#define INGOT_TEST_MOCK_STATE_H

#include "mock.h"

#include <array>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace mock {

enum : CUresult {
  kInvalidValue = 1,
  kDeinitialized = 4,
  kCaptureImplicit = 906,
  kUpdateFailure = 910
};
constexpr int kMaxDevices = 2;

/// Work is numbered as it is queued. This has a number for each of some streams, by their IDs, and
/// stands for their work up to there.
using Clock = std::map<uint64_t, uint64_t>;

/// The device of the thread's current context, or -1.
int currentDevice();

struct Object {
  virtual ~Object() = default;
  int device = currentDevice();
};

struct Function {
  std::string name;
  std::vector<size_t> parameterSizes;
  unsigned maxThreads = 1024;
  unsigned staticSharedBytes = 0;
  std::optional<unsigned> maxDynamicSharedBytes; ///< By default, the rest of 48 KB
  int device = 0;
  Clock uses;
};

/// A launch, a copy or a collective, with its own copy of all that it was given.
struct Work {
  CUfunction function = nullptr; ///< Null for a copy
  std::array<unsigned, 3> grid{}, block{};
  unsigned sharedBytes = 0;
  unsigned cluster = 1;
  bool overlaps = false;
  std::vector<std::vector<char>> parameters;

  CUdeviceptr to = nullptr, from = nullptr;
  size_t bytes = 0;
  std::shared_ptr<void> communicator; ///< Makes a copy a collective.
};

struct Graph : Object {
  std::vector<Work> nodes;
  std::vector<std::unique_ptr<char>> handles;
  size_t edges = 0;
};

struct Stream : Object {
  Stream();

  uint64_t id;
  bool blocking = true; ///< It takes turns with the legacy stream.
  Clock clock;          ///< What its next work comes after
  std::optional<std::vector<Work>> capture;
};

/// Device addresses are mapped without access, so host code that follows one crashes.
struct Allocation {
  size_t bytes;
  char *contents;
  bool onHost;
  bool mapped;
  int device = currentDevice();
  bool filledByHost = false; ///< As weights are, which any number of streams may read at once
  Clock uses{};
};

struct State {
  ~State();

  std::mutex mutex;
  MockSettings settings;
  std::condition_variable_any changed; ///< A graph was destroyed, or a collective aborted.
  long failAfter = -1;
  bool initialized = false, shutDown = false;
  std::array<int, kMaxDevices> contextHolds{};
  bool stalled = false;  ///< A collective waits for a rank that will never come.
  int unqueuedCalls = 0; ///< Of NCCL's, which have returned but are still in progress
  int captures = 0;
  int violations = 0;
  double microseconds = 0;
  std::map<std::string, long, std::less<>> calls;
  std::map<const void *, std::unique_ptr<Object>> objects;
  std::map<CUfunction, Function *> functions;
  std::map<const char *, Allocation> allocations;
  std::string trace;
};

State &state();

template <typename T>
T *find(const void *handle) {
  const auto found = state().objects.find(handle);
  return found == state().objects.end() ? nullptr : dynamic_cast<T *>(found->second.get());
}

template <typename T, typename Handle>
T &make(Handle *handle) {
  auto object = std::make_unique<T>();
  T &result = *object;
  *handle = reinterpret_cast<Handle>(object.get());
  state().objects.emplace(*handle, std::move(object));
  return result;
}

/// Counts a call, and holds the lock through it.
std::unique_lock<std::mutex> enter(std::string_view function);
CUresult violation(const char *function, const std::string &rule);
void trace(const std::string &line);
/// Lets other threads in until `condition` holds. False if it seems that it never will.
bool awaitOthers(const std::function<bool()> &condition);

/// The error that a test has asked this call to return, if any.
CUresult injectedError();
/// Whether a call that may synchronize would invalidate a capture.
bool disturbsCapture();
unsigned maxSharedBytes();

/// Null unless the stream is live. The default streams are those of the current context.
Stream *streamOf(CUstream stream);
bool isCapturing(CUstream stream);
/// Gives the next work of a stream its number.
CUresult beginWork(Stream &stream);
/// Notes that the stream's latest work uses something. False if other work may be using it too.
bool noteUse(const Stream &stream, Clock &uses);
bool isFinished(const Clock &clock);
/// As when the host has waited for the whole device.
void finishAll();
/// Does something once the host has waited for the stream's latest work.
void whenFinished(const Stream &stream, std::function<void()> action);

/// Notes that the stream's latest work uses the allocation that holds `address`.
CUresult useMemory(const Stream &stream, const void *address);
/// The contents of a range that lies within one live allocation on the device, or null.
char *contentsOf(const void *address, size_t bytes);
bool looksLikeDeviceAddress(uint64_t value);

CUresult readLaunch(const CUDA_KERNEL_NODE_PARAMS &launch, Work &work);
/// Runs the work, or adds it to the stream's capture.
CUresult submit(const Work &work, CUstream stream);
CUresult runKernel(const Work &work, const Stream &stream);

} // namespace mock

#define RULE(condition, rule)                                                                      \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return mock::violation(__func__, rule);                                                      \
  } while (false)

#define TRY(expression)                                                                            \
  do {                                                                                             \
    if (const CUresult failure = (expression))                                                     \
      return failure;                                                                              \
  } while (false)

#define ENTER_WITHOUT_CONTEXT()                                                                    \
  const auto lock = mock::enter(__func__);                                                         \
  if (mock::state().shutDown)                                                                      \
  return mock::kDeinitialized

/// For calls that no test makes fail, as those that free something.
#define ENTER_RELIABLY()                                                                           \
  ENTER_WITHOUT_CONTEXT();                                                                         \
  RULE(mock::currentDevice() >= 0, "no context is current")

#define ENTER()                                                                                    \
  ENTER_RELIABLY();                                                                                \
  TRY(mock::injectedError())

#endif
