// A rank of a sharded GPU library, against the mock's NCCL.

#include "MockFixtures.h"

using namespace ingot::test;
using Catch::Contains;

namespace {

constexpr const char *kPlan = R"(
module attributes {ingot.faults = ["an index is out of range"], ingot.local_tensors = [],
                   ingot.mesh = [{name = "tp", size = 2 : i64}]} {
  prim.global @counter : !prim.tensor<[1], f32> {state, file = "counter"}

  plan.entry @forward {
    %x = plan.input 0 "x" : !prim.tensor<[4, 64], f32>
    %out = plan.output 0 : !prim.tensor<[4, 64], f32>
    %fault = plan.fault
    plan.launch "loop" "update" = "update"(%x, %fault : !plan.buffer, !plan.buffer) sizes <[]>
        over #plan.grid<[1, 1, 1] threads 32>
    plan.copy %x to %out bytes <1024>
    plan.extern "all_reduce" = "ingot_mesh_all_reduce"(%out) [{input = 0 : i64}, 0] outputs 0
        {ingot.cause = "a test"} : [!prim.tensor<[4, 64], f32>]
    plan.launch "loop" "update" = "update"(%out, %fault : !plan.buffer, !plan.buffer) sizes <[]>
        over #plan.grid<[1, 1, 1] threads 32>
  }
})";

TestLibrary &library() {
  static const std::vector<float> counter = {7};
  static TestLibrary library({.plan = kPlan,
                              .target = "sm_90a",
                              .globals = {{"counter", counter}},
                              .images = {"mock 8 8"}});
  return library;
}

/// A program that has a communicator of NCCL's.
struct Rank : Mock {
  Rank() {
    setenv("INGOT_NCCL", "libcuda.so.1", 1);
    setenv("INGOT_TIMEOUT", "1", 1);
  }
  Rank(const Rank &) = delete;
  Rank &operator=(const Rank &) = delete;
  ~Rank() { ncclCommDestroy(communicator); }

  ingot_model_options connect() {
    if (!communicator)
      ncclCommInitAll(&communicator, 1, nullptr);
    return {.communicator = communicator};
  }

  CallerStream caller;
  void *communicator = nullptr;
};

} // namespace

TEST_CASE_METHOD(Rank,
                 "a collective is queued before the next kernel, even if NCCL does not block") {
  mockSettings()->nonblocking = GENERATE(false, true);
  Loaded loaded(library(), connect());
  REQUIRE(loaded.status == INGOT_OK);
  Rows x(loaded.model, 4), out(loaded.model, 4);
  REQUIRE(loaded.run(x, out) == INGOT_OK);
  CHECK_THAT(takeTrace(), Contains("copy 1024 collective 1024 update"));
}

TEST_CASE_METHOD(Rank,
                 "a rank that stays away is given up, although a graph holds the collective") {
  const bool copies = GENERATE(false, true);
  Loaded loaded(library(), connect());
  Rows x(loaded.model, 4), out(loaded.model, 4);
  mockSettings()->peerAbsent = true;
  CUgraph graph = nullptr;
  cuStreamBeginCapture_v2(caller.stream, 0);
  CHECK(loaded.run(x, out, caller.stream) == INGOT_OK);
  cuStreamEndCapture(caller.stream, &graph);
  CHECK(loaded.run(x, out) == INGOT_OK);
  CHECK((copies ? ingot_state_reset(loaded.context, nullptr, nullptr, &loaded.error)
                : ingot_synchronize(loaded.context, &loaded.error)) == INGOT_DEVICE_ERROR);
  CHECK_THAT(loaded.error.message, Contains("rank 0 has waited 1 s for the others"));
  CHECK(loaded.run(x, out) == INGOT_DEVICE_ERROR);
  cuGraphDestroy(graph);
}

TEST_CASE_METHOD(Rank, "a rank captures no collective by itself, and replays all around it") {
  Loaded loaded(library(), connect());
  const long captures = mockCalls("cuStreamBeginCapture"), builds = mockCalls("cuGraphCreate"),
             launches = mockCalls("cuLaunchKernelEx");
  for (int call = 0; call < 5; ++call) {
    Rows x(loaded.model, 4), out(loaded.model, 4);
    std::ostringstream order;
    order << "update .* " << x.data << " fault\ncopy 1024\ncollective 1024\nupdate .* " << out.data
          << " fault\n";
    for (int turn = 0; turn < 2; ++turn) {
      REQUIRE(loaded.run(x, out) == INGOT_OK);
      CHECK_THAT(mockTakeTrace(), Catch::Matches(order.str()));
    }
  }
  CHECK(mockCalls("cuStreamBeginCapture") == captures);
  CHECK(mockCalls("cuLaunchKernelEx") == launches);
  // Two pieces for each of two sets of addresses. The rest are patched.
  CHECK(mockCalls("cuGraphCreate") == builds + 4);
}

TEST_CASE_METHOD(Rank, "a rank never leaves a call out and goes on to the next") {
  Loaded loaded(library(), connect());
  Rows x(loaded.model, 4), out(loaded.model, 4);
  mockSettings()->fault = 1;
  CHECK(loaded.run(x, out) == INGOT_FAULT);
  CHECK_THAT(takeTrace(), Contains("collective"));
  CHECK(loaded.run(x, out) == INGOT_OK);

  mockFailAfter(0);
  CHECK(loaded.run(x, out) == INGOT_OUT_OF_MEMORY);
  CHECK(loaded.run(x, out) == INGOT_DEVICE_ERROR);
  CHECK_THAT(loaded.error.message, Contains("load the model again"));
}

TEST_CASE_METHOD(Rank, "a rank that fails at any point leaks nothing") {
  const ingot_model_options options = connect();
  const long before = mockLiveObjects();
  for (long allowed = 0, left = -1; left < 0; ++allowed) {
    CAPTURE(allowed);
    {
      mockFailAfter(allowed);
      Loaded loaded(library(), options);
      left = mockFailAfter(-1);
      if (loaded.status == INGOT_OK) {
        Rows x(loaded.model, 4), out(loaded.model, 4);
        takeTrace();
        mockFailAfter(left);
        const ingot_status status = loaded.run(x, out);
        left = mockFailAfter(-1);
        // A call whose end cannot be recorded waits for its work instead, and still succeeds.
        if (status == INGOT_OK)
          CHECK_THAT(takeTrace(), Contains("copy 1024 collective 1024 update"));
        else
          CHECK(left < 0);
      }
    }
    REQUIRE(mockLiveObjects() == before);
  }
}
