// What the tests against the mock driver share.

#ifndef INGOT_TEST_RUNTIME_MOCKFIXTURES_H
#define INGOT_TEST_RUNTIME_MOCKFIXTURES_H

#include "TestLibrary.h"
#include "mock.h"

#include <catch2/catch.hpp>

#include <sstream>

namespace ingot::test {

/// Every test must break no rule of the driver's, and free all that it made.
struct Mock {
  Mock() { mockTakeTrace(); }
  Mock(const Mock &) = delete;
  Mock &operator=(const Mock &) = delete;
  ~Mock() {
    *mockSettings() = {};
    mockFailAfter(-1);
    CHECK(mockTakeViolations() == 0);
    CHECK(mockLiveObjects() == 0);
  }
};

/// Rows of 64 floats on the device. Tests let go of them without waiting for their calls.
struct Rows {
  Rows(ingot_model *model, int64_t rows) : model(model), shape{rows, 64} {
    ingot_device_allocate(model, rows * 256, &data, nullptr);
  }
  Rows(Session &session, int64_t rows) : Rows(session.model, rows) {}
  Rows(const Rows &) = delete;
  Rows &operator=(const Rows &) = delete;
  ~Rows() {
    mockExcuse(data);
    ingot_device_free(model, data);
  }

  operator DLTensor() {
    int32_t rank = 0;
    DLDevice device{};
    ingot_model_rank(model, &rank, &rank, &device, nullptr);
    return {data, device, 2, {kDLFloat, 32, 1}, shape};
  }

  ingot_model *model;
  int64_t shape[2];
  void *data = nullptr;
};

/// The caller's own use of the driver.
struct CallerStream {
  explicit CallerStream(int device = 0, unsigned flags = CU_STREAM_NON_BLOCKING) : device(device) {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, device);
    cuCtxPushCurrent_v2(context);
    cuStreamCreate(&stream, flags);
  }
  CallerStream(const CallerStream &) = delete;
  CallerStream &operator=(const CallerStream &) = delete;
  ~CallerStream() {
    cuStreamDestroy_v2(stream);
    cuCtxPopCurrent_v2(&context);
    cuDevicePrimaryCtxRelease_v2(device);
  }

  int device;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

/// Like a Session, for any options.
struct Loaded {
  Loaded(TestLibrary &library, ingot_model_options options) {
    options.struct_size = sizeof options;
    status = library.api().model_load(&options, &model, &error);
    if (status == INGOT_OK)
      status = ingot_context_create(model, nullptr, &context, &error);
  }
  Loaded(const Loaded &) = delete;
  Loaded &operator=(const Loaded &) = delete;
  ~Loaded() {
    ingot_context_free(context);
    ingot_model_free(model);
  }

  ingot_status run(DLTensor x, DLTensor out, void *stream = nullptr) {
    return ingot_run(context, "forward", &x, 1, &out, 1, stream, &error);
  }

  ingot_status status;
  ingot_error error{};
  ingot_model *model = nullptr;
  ingot_context *context = nullptr;
};

/// The trace without the addresses of a context's own memory, which follow "overlaps=N".
inline std::string takeTrace() {
  std::istringstream words(mockTakeTrace());
  std::string result, previous;
  for (std::string word; words >> word; previous = word)
    result += previous.starts_with("overlaps=") ? "" : word + " ";
  return result;
}

} // namespace ingot::test

#endif
