// What the mock driver knows, and how its functions check a call.

#ifndef INGOT_TEST_MOCK_STATE_H
#define INGOT_TEST_MOCK_STATE_H

#include "mock.h"

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace mock {

enum : CUresult { kInvalidValue = 1, kInvalidImage = 200, kNotFound = 500, kUpdateFailure = 910 };

struct Object {
  virtual ~Object() = default;
};

struct Function {
  std::string name;
  std::vector<size_t> parameterSizes;
  unsigned maxThreads = 1024;
  unsigned staticSharedBytes = 0;
  unsigned maxDynamicSharedBytes = 48 << 10;
};

/// A launch or a copy, with its own copy of all that it was given.
struct Work {
  CUfunction function = nullptr; ///< Null for a copy
  std::array<unsigned, 3> grid{}, block{};
  unsigned sharedBytes = 0;
  unsigned cluster = 1;
  bool overlaps = false;
  std::vector<std::vector<char>> parameters;

  CUdeviceptr to = nullptr, from = nullptr;
  size_t bytes = 0;
};

struct Graph : Object {
  std::vector<Work> nodes;
  std::vector<std::unique_ptr<char>> handles;
  size_t edges = 0;
};

struct Stream : Object {
  std::optional<std::vector<Work>> capture;
};

/// Device addresses are mapped without access, so host code that follows one crashes.
struct Allocation {
  size_t bytes;
  char *contents;
  bool onHost;
  bool mapped;
};

struct State {
  ~State();

  std::mutex mutex;
  MockSettings settings;
  bool initialized = false;
  int contextHolds = 0;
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

bool hasContext();
bool shouldFail();
/// Whether a call that may synchronize would invalidate a capture.
bool disturbsCapture();
bool isStream(CUstream stream);
bool isCapturing(CUstream stream);

/// The contents of a range that lies within one live allocation on the device, or null.
char *contentsOf(const void *address, size_t bytes);
bool looksLikeDeviceAddress(uint64_t value);

CUresult readLaunch(const CUDA_KERNEL_NODE_PARAMS &launch, Work &work);
/// Runs the work, or adds it to the stream's capture.
CUresult submit(const Work &work, CUstream stream);
CUresult runKernel(const Work &work);

} // namespace mock

#define RULE(condition, rule)                                                                      \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return mock::violation(__func__, rule);                                                      \
  } while (false)

#define ENTER_WITHOUT_CONTEXT() const auto lock = mock::enter(__func__)

#define ENTER()                                                                                    \
  ENTER_WITHOUT_CONTEXT();                                                                         \
  RULE(mock::hasContext(), "no context is current")

#define ENTER_TO_MAKE()                                                                            \
  ENTER();                                                                                         \
  if (mock::shouldFail())                                                                          \
  return CUDA_ERROR_OUT_OF_MEMORY

#endif
