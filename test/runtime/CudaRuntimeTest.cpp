// The CUDA backend, against the mock driver.

#include "MockFixtures.h"

#include <atomic>
#include <numeric>
#include <thread>

using namespace ingot::test;
using Catch::Contains;
using Values = std::vector<float>;

namespace {

constexpr const char *kPlan = R"(
module attributes {ingot.faults = ["an index is out of range"]} {
  prim.global @weight : !prim.tensor<[64, 64], f32>
  prim.global @cache : !prim.tensor<[4], f32> {state, file = "cache"}
  prim.global @counter : !prim.tensor<[1], f32> {state, file = "counter"}

  plan.entry @forward {
    %x = plan.input 0 "x" : !prim.tensor<["s0{0..}", 64], f32>
    %out = plan.output 0 : !prim.tensor<["s0{0..}", 64], f32>
    %weight = plan.global @weight
    %cache = plan.global @cache
    %fault = plan.fault
    %hidden = plan.alloc <"256*s0{0..}">
    %a = plan.tensor_map %x at <0> sizes <[64, "s0{0..}"]> strides <[256]> box [32, 128] swizzle 128 : f32
    %b = plan.tensor_map %weight at <0> sizes <[64, 64]> strides <[256]> box [32, 64] swizzle 128 : f32
    plan.launch "gemm" "gemm" = "gemm"(%hidden, %a, %b : !plan.buffer, !plan.descriptor, !plan.descriptor)
        sizes <["s0{0..}"]>
        over #plan.grid<["2*s0{0..}", 1, 1] threads 384 shared 200000 cluster 2 per_processor 1>
    plan.launch "loop" "update" = "update"(%cache, %fault : !plan.buffer, !plan.buffer) sizes <[]>
        over #plan.grid<[1, "(s0{0..} + 63) // 64", 1] threads 32>
    plan.copy %hidden to %out bytes <"256*s0{0..}">
  }

  plan.entry @weights {
    %out = plan.output 0 : !prim.tensor<[64, 64], f32>
    %weight = plan.global @weight
    plan.copy %weight to %out bytes <16384>
  }
})";

Values iota(size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TestLibrary &library() {
  static const Values weight = iota(4096), cache(4), counter = {7};
  static TestLibrary library(
      {.plan = kPlan,
       .target = "sm_90a",
       .globals = {{"weight", weight}, {"cache", cache}, {"counter", counter}},
       .images = {"mock 8 128 128 8", "mock 8 8"}});
  return library;
}

ingot_status forward(Session &session, int64_t rows, void *stream = nullptr) {
  return session.run({Rows(session, rows)}, {Rows(session, rows)}, "forward", stream);
}

/// Counts calls of a driver function from now on.
auto counter(const char *function) {
  return [function, start = mockCalls(function)] { return mockCalls(function) - start; };
}

} // namespace

TEST_CASE_METHOD(Mock, "a run launches what the plan says") {
  Session session(library());
  REQUIRE(forward(session, 100) == INGOT_OK);
  CHECK_THAT(takeTrace(),
             Catch::Matches("gemm grid=132,1,1 threads=384 shared=200000 cluster=2 overlaps=0 "
                            R"(map\[\w+ 64:4 100:256\] map\[\w+ 64:4 64:256\] 100 )"
                            "update grid=1,2,1 threads=32 shared=0 cluster=1 overlaps=1 fault "
                            "copy 25600 "));
  REQUIRE(forward(session, 0) == INGOT_OK);
  CHECK(takeTrace().empty());

  Session serial(library(), INGOT_CONTEXT_NO_OVERLAP);
  REQUIRE(forward(serial, 1) == INGOT_OK);
  CHECK_THAT(takeTrace(), Contains("grid=2,1,1") && !Contains("overlaps=1"));
}

TEST_CASE_METHOD(Mock, "graphs do what direct launches do, as addresses and sizes change") {
  mockSettings()->refuseUpdates = GENERATE(false, true);
  Session session(library());
  const ingot_context_options options = {sizeof options, 0, INGOT_CONTEXT_NO_GRAPHS};
  ingot_context *direct = nullptr;
  REQUIRE(ingot_context_create(session.model, &options, &direct, nullptr) == INGOT_OK);
  const long before = mockLiveObjects();

  for (int call = 0; call < 300; ++call) {
    const int64_t rows = call * call % (call < 100 ? 3 : 211);
    Rows x(session, rows), out(session, rows);
    REQUIRE(session.run({x}, {out}, "forward") == INGOT_OK);
    const std::string replayed = takeTrace();
    DLTensor input = x, output = out;
    REQUIRE(ingot_run(direct, "forward", &input, 1, &output, 1, nullptr, nullptr) == INGOT_OK);
    REQUIRE(replayed == takeTrace());
  }
  // Two workspaces, and 16 graphs with their executables.
  CHECK(mockLiveObjects() - before <= 2 + (2 * 16));
  ingot_context_free(direct);
}

TEST_CASE_METHOD(Mock, "ever-changing sizes take no more memory once the cache is full") {
  Session session(library());
  Rows x(session, 5000), out(session, 5000);
  size_t heap = 0;
  long objects = 0;
  int failures = 0;
  for (int call = 0; call < 20000; ++call) {
    if (call == 100) {
      heap = heapInUse();
      objects = mockLiveObjects();
    }
    x.shape[0] = out.shape[0] = 5000 - (call * 37 % 5000);
    failures += session.run({x}, {out}, "forward") != INGOT_OK;
    mockTakeTrace();
  }
  CHECK(heapInUse() < heap + 8000);
  CHECK(mockLiveObjects() == objects);
  CHECK(failures == 0);
}

TEST_CASE_METHOD(Mock, "a warm call only launches its graph, and a moved tensor patches one node") {
  Session session(library());
  Rows x(session, 8), out(session, 8), otherOut(session, 8), moved(session, 8);
  REQUIRE(session.run({x}, {out}, "forward") == INGOT_OK);
  REQUIRE(session.run({x}, {otherOut}, "forward") == INGOT_OK);
  const auto builds = counter("cuGraphCreate"), patches = counter("cuGraphExecKernelNodeSetParams"),
             encodings = counter("cuTensorMapEncodeTiled"), allocations = counter("cuMemAlloc"),
             waits = counter("cuEventSynchronize"), launches = counter("cuGraphLaunch");
  for (int i = 0; i < 10; ++i)
    REQUIRE(session.run({x}, {i % 2 ? otherOut : out}, "forward") == INGOT_OK);
  CHECK(launches() == 10);
  CHECK(patches() + encodings() == 0);
  REQUIRE(session.run({moved}, {out}, "forward") == INGOT_OK);
  CHECK(patches() == 1);
  CHECK(builds() + allocations() + waits() == 0);
}

TEST_CASE_METHOD(Mock, "a full cache patches a graph of the same kernels, unless that is in use") {
  Session session(library());
  Rows x(session, 64), out(session, 64), weights(session, 64), others(session, 64);
  auto call = [&](int64_t rows) {
    x.shape[0] = out.shape[0] = rows;
    REQUIRE(session.run({x}, {out}, "forward") == INGOT_OK);
  };
  REQUIRE(session.run({}, {weights}, "weights") == INGOT_OK);
  for (int64_t rows = 64; rows > 49; --rows)
    call(rows);
  const auto builds = counter("cuGraphCreate"), patches = counter("cuGraphExecMemcpyNodeSetParams");
  call(1);
  REQUIRE(session.run({}, {weights}, "weights") == INGOT_OK);
  CHECK(builds() == 0);

  // An entry that has become busy gets its second graph, in place of a stale one.
  for (int turn = 0; turn < 10; ++turn)
    REQUIRE(session.run({}, {turn % 2 ? weights : others}, "weights") == INGOT_OK);
  CHECK(builds() == 1);
  CHECK(patches() == 1);
}

TEST_CASE_METHOD(Mock, "a captured call launches directly, and its workspace stays alive") {
  Session session(library());
  const CallerStream caller;
  Rows x(session, 8), out(session, 8);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  REQUIRE(cuStreamBeginCapture_v2(caller.stream, 0) == CUDA_SUCCESS);
  CHECK(session.run({x}, {out}, "forward", caller.stream) == INGOT_OK);
  CHECK(ingot_state_reset(session.context, "counter", caller.stream, nullptr) ==
        INGOT_INVALID_ARGUMENT);
  REQUIRE(cuStreamEndCapture(caller.stream, &graph) == CUDA_SUCCESS);
  CHECK(takeTrace().empty());

  REQUIRE(forward(session, 1000) == INGOT_OK);
  REQUIRE(cuGraphInstantiateWithFlags(&executable, graph, 0) == CUDA_SUCCESS);
  REQUIRE(ingot_synchronize(session.context, nullptr) == INGOT_OK);
  CHECK(cuGraphLaunch(executable, caller.stream) == CUDA_SUCCESS);
  CHECK_THAT(takeTrace(), Contains("copy 2048"));
  cuGraphExecDestroy(executable);
  cuGraphDestroy(graph);
}

TEST_CASE_METHOD(Mock, "a call on another stream waits for the one before, even if that is gone") {
  Session session(library());
  const auto waits = counter("cuStreamWaitEvent");
  CUstream handle = nullptr;
  for (int turn = 1; turn <= 2; ++turn) {
    const CallerStream caller;
    CHECK((std::exchange(handle, caller.stream) == caller.stream) == (turn == 2));
    REQUIRE(forward(session, 1, caller.stream) == INGOT_OK);
    REQUIRE(forward(session, 1, caller.stream) == INGOT_OK);
    CHECK(waits() == turn);
  }
  REQUIRE(forward(session, 1) == INGOT_OK);
  REQUIRE(forward(session, 1, CU_STREAM_PER_THREAD) == INGOT_OK);
  std::jthread([&] { forward(session, 1, CU_STREAM_PER_THREAD); }).join();
  CHECK(waits() == 5);
}

TEST_CASE_METHOD(Mock, "the mock notices a race, and memory that is freed too early") {
  const CallerStream first, second;
  void *memory = nullptr;
  cuMemAlloc_v2(&memory, 8);
  CHECK(cuMemsetD8Async(memory, 0, 8, first.stream) == CUDA_SUCCESS);
  CHECK(cuMemsetD8Async(memory, 0, 8, second.stream) != CUDA_SUCCESS);
  CHECK(cuMemFree_v2(memory) != CUDA_SUCCESS);
  CHECK(mockTakeViolations() == 2);
  cuCtxSynchronize();
  cuMemFree_v2(memory);
}

TEST_CASE_METHOD(Mock, "a model on one GPU leaves the caller's use of another alone") {
  mockSettings()->devices = 2;
  const CallerStream caller(0);
  {
    Loaded loaded(library(), {.device_id = 1});
    REQUIRE(loaded.status == INGOT_OK);
    Rows x(loaded.model, 8), out(loaded.model, 8);
    CHECK(loaded.run(x, out, caller.stream) == INGOT_INVALID_ARGUMENT);
    CHECK_THAT(loaded.error.message, Contains("does not belong to the primary context of GPU 1"));
    CHECK(takeTrace().empty());
    CHECK(loaded.run(x, out) == INGOT_OK);
  }
  CUcontext current = nullptr;
  int mode = 0;
  cuCtxGetCurrent(&current);
  cuThreadExchangeStreamCaptureMode(&mode);
  CHECK(current == caller.context);
  CHECK(mode == 0);
}

TEST_CASE_METHOD(Mock, "a model's whole life disturbs no capture of the caller's") {
  const CallerStream capturing(0, 0), other;
  CUgraph graph = nullptr;
  REQUIRE(cuStreamBeginCapture_v2(capturing.stream, 0) == CUDA_SUCCESS);
  {
    Session session(library());
    CHECK(forward(session, 1, other.stream) == INGOT_OK);
    CHECK(forward(session, 100, other.stream) == INGOT_OK);
    CHECK(ingot_state_reset(session.context, nullptr, other.stream, nullptr) == INGOT_OK);
    CHECK(forward(session, 1) == INGOT_DEVICE_ERROR);
  }
  cuStreamEndCapture(capturing.stream, &graph);
  cuGraphDestroy(graph);
}

TEST_CASE_METHOD(Mock, "a fault is returned once, by synchronize or by the next run") {
  Session session(library());
  mockSettings()->fault = 1;
  REQUIRE(forward(session, 1) == INGOT_OK);
  CHECK(ingot_synchronize(session.context, &session.error) == INGOT_FAULT);
  CHECK(session.message() == "an index is out of range");

  mockSettings()->fault = 1;
  REQUIRE(forward(session, 1) == INGOT_OK);
  takeTrace();
  CHECK(forward(session, 1) == INGOT_FAULT);
  CHECK(takeTrace().empty());
  CHECK(forward(session, 1) == INGOT_OK);
}

TEST_CASE_METHOD(Mock, "a refused call launches nothing") {
  Session session(library(), GENERATE(0, INGOT_CONTEXT_NO_GRAPHS));
  Rows x(session, 2), out(session, 1);
  x.shape[0] = 1;
  DLTensor misaligned = x;
  misaligned.byte_offset = 8;
  CHECK(session.run({misaligned}, {out}, "forward") == INGOT_INVALID_ARGUMENT);
  CHECK_THAT(session.message(), Contains("not 16-byte aligned"));
  CHECK(session.run({Floats({1, 64})}, {out}, "forward") == INGOT_INVALID_ARGUMENT);
  CHECK(session.message() == "input 'x' is on the CPU, but the model is on cuda:0");
  CHECK(forward(session, int64_t{64} * 65536) == INGOT_INVALID_ARGUMENT);
  CHECK_THAT(session.message(), Contains("kernel update would need a grid of 1 x 65536 x 1"));
  CHECK(takeTrace().empty());
}

TEST_CASE_METHOD(Mock, "an axis is refused before a kernel's coordinates would overflow") {
  TestLibrary wide({.plan = R"(
    plan.entry @forward {
      %x = plan.input 0 "x" : !prim.tensor<["s0{0..}"], f32>
      %map = plan.tensor_map %x at <0> sizes <["s0{0..}"]> strides <[]> box [32] swizzle 128 : f32
      plan.launch "gemm" "gemm" = "gemm"(%map : !plan.descriptor) sizes <[]>
          over #plan.grid<[1, 1, 1] threads 32>
    })",
                    .target = "sm_90a",
                    .images = {"mock 128"}});
  Session session(wide);
  Rows memory(session, (1 << 24) + 1);
  DLTensor x = memory;
  x.ndim = 1;
  x.shape[0] = 1 << 30;
  CHECK(session.run({x}, {}) == INGOT_OK);
  ++x.shape[0];
  CHECK(session.run({x}, {}) == INGOT_INVALID_ARGUMENT);
  CHECK_THAT(session.message(), Contains("would get an axis of 1073741825 elements"));
}

TEST_CASE_METHOD(Mock, "weights and state reach the device") {
  Session session(library());
  Rows out(session, 64);
  Values weights(4096);
  REQUIRE(session.run({}, {out}, "weights") == INGOT_OK);
  REQUIRE(ingot_device_copy(session.model, weights.data(), out.data, 16384, INGOT_COPY_TO_HOST,
                            nullptr) == INGOT_OK);
  CHECK(weights == iota(4096));

  Floats cache({4}, Values(4, 1)), count({1});
  const DLTensor hostCache = cache, hostCount = count;
  const DLTensor deviceCount = {out.data,        {kDLCUDA, 0}, 1, hostCount.dtype,
                                hostCount.shape, nullptr,      12};
  auto read = [&](const char *name, const DLTensor &to) {
    REQUIRE(ingot_state_read(session.context, name, &to, nullptr, nullptr) == INGOT_OK);
    return *static_cast<float *>(to.data);
  };
  CHECK(read("cache", hostCache) == 0);
  CHECK(read("counter", hostCount) == 7);
  REQUIRE(ingot_state_write(session.context, "counter", &deviceCount, nullptr, nullptr) ==
          INGOT_OK);
  CHECK(read("counter", hostCount) == 3);
  REQUIRE(ingot_state_reset(session.context, nullptr, nullptr, nullptr) == INGOT_OK);
  CHECK(read("counter", hostCount) == 7);
}

TEST_CASE_METHOD(Mock, "large weights arrive whole") {
  const Values weight = iota((size_t{17} << 20) + 3);
  const std::string type = "!prim.tensor<[" + std::to_string(weight.size()) + "], f32>\n";
  const size_t bytes = weight.size() * sizeof(float);
  TestLibrary large({.plan = "prim.global @w : " + type + "plan.entry @forward {\n" +
                             "%w = plan.global @w\n%out = plan.output 0 : " + type +
                             "plan.copy %w to %out bytes <" + std::to_string(bytes) + ">\n}",
                     .target = "sm_90a",
                     .globals = {{"w", weight}}});
  // The second load reads pages that the first let go of.
  for (int load = 0; load < 2; ++load) {
    Session session(large);
    Floats result({std::ssize(weight)});
    const Rows memory(session, (std::ssize(weight) / 64) + 1);
    DLTensor out = result;
    out.data = memory.data;
    out.device.device_type = kDLCUDA;
    REQUIRE(session.run({}, {out}) == INGOT_OK);
    ingot_device_copy(session.model, result.values.data(), out.data, bytes, INGOT_COPY_TO_HOST,
                      nullptr);
    CHECK((result.values == weight));
  }
}

TEST_CASE_METHOD(Mock, "the wrong GPU is named") {
  *mockSettings() = {.major = 8, .minor = 9};
  const Session session(library());
  CHECK(session.status == INGOT_UNAVAILABLE);
  CHECK(session.message() == "this library was compiled for sm_90a, but GPU 0 (Mock GPU) is sm_89; "
                             "compile with --target sm_89");

  const ingot_model_options options = {sizeof options, nullptr, 3};
  ingot_model *model = nullptr;
  ingot_error error;
  CHECK(library().api().model_load(&options, &model, &error) == INGOT_UNAVAILABLE);
  CHECK_THAT(error.message, Contains("there is no GPU 3"));
}

TEST_CASE_METHOD(Mock, "an old driver is named") {
  mockSettings()->version = 12080;
  const Session session(library());
  CHECK(session.status == INGOT_UNAVAILABLE);
  CHECK_THAT(session.message(), Contains("driver is for CUDA 12.8, so install version 580"));
}

TEST_CASE_METHOD(Mock, "an error that lasts says so, and the handles can still be freed") {
  Session session(library());
  Rows x(session, 4), out(session, 4);
  REQUIRE(session.run({x}, {out}, "forward") == INGOT_OK);
  mockSettings()->stickyError = CUDA_ERROR_ILLEGAL_ADDRESS;
  CHECK(session.run({x}, {out}, "forward") == INGOT_DEVICE_ERROR);
  CHECK(ingot_synchronize(session.context, &session.error) == INGOT_DEVICE_ERROR);
  CHECK_THAT(session.message(), Contains("the process must restart"));
}

TEST_CASE_METHOD(Mock, "handles can be freed after the driver has shut down") {
  Session session(library());
  REQUIRE(forward(session, 4) == INGOT_OK);
  mockShutDown();
  CHECK(ingot_synchronize(session.context, nullptr) == INGOT_DEVICE_ERROR);
}

TEST_CASE_METHOD(Mock, "a failure at any point returns a status, and leaks nothing") {
  const uint32_t flags = GENERATE(0, INGOT_CONTEXT_NO_GRAPHS);
  const CallerStream caller;
  const long before = mockLiveObjects();
  for (long allowed = 0, left = -1; left < 0; ++allowed) {
    CAPTURE(allowed);
    mockFailAfter(allowed);
    {
      Session session(library(), flags);
      left = mockFailAfter(-1);
      CHECK(session.status == (left < 0 ? INGOT_OUT_OF_MEMORY : INGOT_OK));
      // The calls build a graph, grow the workspace, change streams, and at last patch a graph.
      for (int call = 0; call < 5 && session.status == INGOT_OK; ++call) {
        Rows x(session, call ? 40 : 4), out(session, call ? 40 : 4);
        void *stream = call == 2 ? nullptr : caller.stream;
        mockFailAfter(left);
        const ingot_status status = session.run({x}, {out}, "forward", stream);
        left = mockFailAfter(-1);
        if (status != INGOT_OK) {
          CHECK(status == INGOT_OUT_OF_MEMORY);
          CHECK((takeTrace().empty() || session.message().ends_with("call may have run)")));
          CHECK(session.run({x}, {out}, "forward", stream) == INGOT_OK);
        }
        CHECK_THAT(takeTrace(), Catch::Matches("gemm .* update .* copy [0-9]+ "));
      }
    }
    REQUIRE(mockLiveObjects() == before);
  }
}

TEST_CASE_METHOD(Mock, "threads share a model on the GPU") {
  Session session(library());
  std::atomic<int> succeeded = 0;
  {
    std::vector<std::jthread> threads;
    for (int id = 0; id < 8; ++id)
      threads.emplace_back([&] {
        ingot_context *context = nullptr;
        ingot_context_create(session.model, nullptr, &context, nullptr);
        for (int64_t rows = 1; rows <= 50; ++rows) {
          Rows x(session, rows), out(session, rows);
          DLTensor input = x, output = out;
          succeeded += ingot_run(context, "forward", &input, 1, &output, 1, CU_STREAM_PER_THREAD,
                                 nullptr) == INGOT_OK;
        }
        ingot_context_free(context);
      });
  }
  CHECK(succeeded == 8 * 50);
}
