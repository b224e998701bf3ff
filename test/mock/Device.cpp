// The mock's controls, and its devices and contexts.

#include "State.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <utility>

using namespace mock;

namespace {

std::array<char, kMaxDevices> primaries;
CUcontext primaryContext(int device) { return reinterpret_cast<CUcontext>(&primaries.at(device)); }

/// The devices of the thread's stack of contexts. It has no destructor, since a program may call
/// the driver from one of its own.
thread_local std::array<int, 16> contexts;
thread_local size_t contextDepth = 0;
thread_local int captureMode = 0;

long liveObjects(const State &state) {
  return std::ssize(state.objects) + std::ssize(state.allocations) +
         std::reduce(state.contextHolds.begin(), state.contextHolds.end());
}

bool isDevice(int device) {
  return state().initialized && device >= 0 && device < state().settings.devices;
}

} // namespace

namespace mock {

State::~State() {
  if (const long live = liveObjects(*this))
    std::fprintf(stderr, "mock driver: %ld objects were never freed\n", live);
}

State &state() {
  static State instance;
  return instance;
}

std::unique_lock<std::mutex> enter(std::string_view function) {
  std::unique_lock lock(state().mutex);
  ++state().calls[std::string(function.substr(0, function.find('_')))];
  return lock;
}

CUresult violation(const char *function, const std::string &rule) {
  ++state().violations;
  std::fprintf(stderr, "mock driver: %s: %s\n", function, rule.c_str());
  return kInvalidValue;
}

void trace(const std::string &line) {
  if (const char *path = std::getenv("INGOT_MOCK_TRACE"))
    std::ofstream(path, std::ios::app) << line << "\n";
  constexpr size_t kMaxBytes = 16 << 20;
  if (state().trace.size() < kMaxBytes)
    state().trace += line + "\n";
}

bool awaitOthers(const std::function<bool()> &condition) {
  return state().changed.wait_for(state().mutex, std::chrono::seconds(20), condition);
}

int currentDevice() {
  const int device = contextDepth > 0 ? contexts.at(contextDepth - 1) : -1;
  return device >= 0 && state().contextHolds.at(device) > 0 ? device : -1;
}

CUresult injectedError() {
  if (const CUresult error = state().settings.stickyError) {
    finishAll();
    return error;
  }
  const bool fails = state().failAfter >= 0 && state().failAfter-- == 0;
  return fails ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

bool disturbsCapture() {
  return state().captures > 0 && captureMode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

unsigned maxSharedBytes() {
  const int arch = (10 * state().settings.major) + state().settings.minor;
  if (arch == 80 || arch == 87)
    return 163 << 10;
  return arch >= 90 && arch < 120 ? 227 << 10 : 99 << 10;
}

} // namespace mock

MockSettings *mockSettings() { return &state().settings; }

long mockFailAfter(long calls) {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().failAfter, calls);
}

void mockShutDown() {
  const std::lock_guard lock(state().mutex);
  finishAll();
  state().shutDown = true;
  state().contextHolds = {};
  state().functions.clear();
  state().objects.clear();
  state().allocations.clear();
}

const char *mockTakeTrace() {
  const std::lock_guard lock(state().mutex);
  static std::string taken;
  taken = std::exchange(state().trace, {});
  return taken.c_str();
}

int mockTakeViolations() {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().violations, 0);
}

long mockCalls(const char *function) {
  const std::lock_guard lock(state().mutex);
  return state().calls[function];
}

long mockLiveObjects() {
  const std::lock_guard lock(state().mutex);
  return liveObjects(state());
}

//===- The device and its context ------------------------------------------------------------===//

CUresult cuInit(unsigned flags) {
  const auto lock = enter(__func__);
  RULE(flags == 0, "flags must be 0");
  state().shutDown = false;
  state().initialized = true;
  if (const char *arch = std::getenv("INGOT_MOCK_ARCH")) {
    state().settings.major = std::atoi(arch) / 10;
    state().settings.minor = std::atoi(arch) % 10;
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = state().settings.version;
  return CUDA_SUCCESS;
}

/// NVRTC calls this on any driver that it finds loaded, to share its cache.
extern "C" CUresult cuGetExportTable(const void **table, const void *) {
  *table = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetErrorName(CUresult result, const char **name) {
  *name = result == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_MOCK";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
  *text = result == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the mock";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER_WITHOUT_CONTEXT();
  RULE(state().initialized, "cuInit comes first");
  TRY(injectedError());
  *count = state().settings.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER_WITHOUT_CONTEXT();
  RULE(isDevice(ordinal), "there is no such device");
  TRY(injectedError());
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  std::snprintf(name, length, "Mock GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice) {
  ENTER_WITHOUT_CONTEXT();
  const std::map<int, int> known = {
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, maxSharedBytes()},
      {13, 1'980'000}, // The clock, in kHz
      {36, 2'619'000}, // The memory's
      {37, 5120},      // The bits of its bus
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, state().settings.major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, state().settings.minor}};
  RULE(known.contains(attribute), "the mock does not know this attribute");
  TRY(injectedError());
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER_WITHOUT_CONTEXT();
  RULE(isDevice(device), "there is no such device");
  TRY(injectedError());
  ++state().contextHolds.at(device);
  *context = primaryContext(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  ENTER_WITHOUT_CONTEXT();
  RULE(isDevice(device) && state().contextHolds.at(device) > 0, "the context is not retained");
  --state().contextHolds.at(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER_WITHOUT_CONTEXT();
  *context = contextDepth > 0 ? primaryContext(contexts.at(contextDepth - 1)) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER_WITHOUT_CONTEXT();
  const int device = context == primaryContext(1);
  RULE(context == primaryContext(device) && state().contextHolds.at(device) > 0,
       "that is no live context");
  contexts.at(contextDepth++) = device;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER_RELIABLY();
  *context = primaryContext(contexts.at(--contextDepth));
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return CUDA_SUCCESS;
}
