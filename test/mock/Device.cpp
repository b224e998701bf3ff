// The mock's controls, and its device, context, streams and events.

#include "State.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <utility>

using namespace mock;

namespace {

struct Event : Object {
  bool timed = false;
  std::optional<double> microseconds;
};

char primary;
CUcontext primaryContext() { return reinterpret_cast<CUcontext>(&primary); }

thread_local int contextDepth = 0;
thread_local int captureMode = 0;

long liveObjects(const State &state) {
  return std::ssize(state.objects) + std::ssize(state.allocations) + state.contextHolds;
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

bool hasContext() { return contextDepth > 0 && state().contextHolds > 0; }
bool shouldFail() { return state().settings.failAfter >= 0 && state().settings.failAfter-- == 0; }

bool disturbsCapture() {
  return state().captures > 0 && captureMode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

bool isStream(CUstream stream) {
  return !stream || stream == CU_STREAM_PER_THREAD || find<Stream>(stream);
}

bool isCapturing(CUstream stream) { return find<Stream>(stream) && find<Stream>(stream)->capture; }

} // namespace mock

MockSettings *mockSettings() { return &state().settings; }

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

//===- The device and its context
//--------------------------------------------------------------===//

CUresult cuInit(unsigned flags) {
  ENTER_WITHOUT_CONTEXT();
  RULE(flags == 0, "flags must be 0");
  state().initialized = true;
  if (const char *arch = std::getenv("INGOT_MOCK_ARCH")) {
    state().settings.major = std::atoi(arch) / 10;
    state().settings.minor = std::atoi(arch) % 10;
  }
  return CUDA_SUCCESS;
}

/// NVRTC calls this on any driver that it finds loaded, to share its cache.
extern "C" CUresult cuGetExportTable(const void **table, const void *) {
  *table = nullptr;
  return kNotFound;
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
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER_WITHOUT_CONTEXT();
  RULE(state().initialized && ordinal == 0, "there is no such device");
  *device = 0;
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
      {13, 1'980'000}, // The clock, in kHz
      {36, 2'619'000}, // The memory's
      {37, 5120},      // The bits of its bus
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, state().settings.major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, state().settings.minor}};
  RULE(known.contains(attribute), "the mock does not know this attribute");
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  ENTER_WITHOUT_CONTEXT();
  if (shouldFail())
    return CUDA_ERROR_OUT_OF_MEMORY;
  ++state().contextHolds;
  *context = primaryContext();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) {
  ENTER_WITHOUT_CONTEXT();
  RULE(state().contextHolds > 0, "the context is not retained");
  --state().contextHolds;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = contextDepth > 0 ? primaryContext() : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER_WITHOUT_CONTEXT();
  RULE(context == primaryContext() && state().contextHolds > 0, "that is no live context");
  ++contextDepth;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER();
  --contextDepth;
  *context = primaryContext();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  ENTER();
  RULE(state().captures == 0, "a stream is capturing");
  return CUDA_SUCCESS;
}

//===- Streams and events
//----------------------------------------------------------------------===//

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  ENTER_TO_MAKE();
  make<Stream>(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER();
  RULE(find<Stream>(stream), "that is no live stream");
  state().objects.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  RULE(isStream(stream) && !isCapturing(stream), "the stream is dead or capturing");
  RULE(!disturbsCapture(), "this invalidates a capture");
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER();
  RULE(isStream(stream) && find<Event>(event), "the stream or the event is dead");
  RULE(!isCapturing(stream), "a capture cannot wait for an event from outside it");
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
  ENTER();
  RULE(isStream(stream), "that is no live stream");
  *status = isCapturing(stream) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER_TO_MAKE();
  make<Event>(event).timed = !(flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER();
  RULE(find<Event>(event), "that is no live event");
  state().objects.erase(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  RULE(isStream(stream) && find<Event>(event), "the stream or the event is dead");
  RULE(!isCapturing(stream), "an event recorded in a capture cannot be waited for outside it");
  find<Event>(event)->microseconds = state().microseconds;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  RULE(find<Event>(event), "that is no live event");
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  RULE(find<Event>(event), "that is no live event");
  RULE(!disturbsCapture(), "this invalidates a capture");
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent stop) {
  ENTER();
  for (const Event *event : {find<Event>(start), find<Event>(stop)})
    RULE(event && event->timed && event->microseconds, "an event is dead, untimed or unrecorded");
  *milliseconds = static_cast<float>(
      (*find<Event>(stop)->microseconds - *find<Event>(start)->microseconds) / 1000);
  return CUDA_SUCCESS;
}
