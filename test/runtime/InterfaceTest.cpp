// The C interface, on a CPU library. test/e2e/clients has failed allocations, threads and long use.

#include "TestLibrary.h"

#include <catch2/catch.hpp>

#include <atomic>
#include <cstdlib>
#include <thread>

using namespace ingot::test;
using Catch::Contains;
using Values = std::vector<float>;

namespace {

constexpr const char *kPlan = R"(
module attributes {ingot.faults = ["unused", "a value is negative"]} {
  prim.global @bias : !prim.tensor<[2], f32>
  prim.global @total : !prim.tensor<[2], f32> {state, file = "total", tensors = [
      {name = "net.total", sizes = array<i64: 1, 2>, strides = array<i64: 2, 1>, offset = 0}]}
  prim.global @zeros : !prim.tensor<[3], f32> {state}

  // output = x + bias + y
  plan.entry @forward attributes {guards = [
      {holds = #prim.expr<"s0{0..64} - 7">, text = "x.size(0) != 7"}]} {
    %x = plan.input 0 "x" : !prim.tensor<["s0{0..64}", 2], f32>
    %y = plan.input 1 "y" : !prim.tensor<["s0{0..64}", 2], f32>
    %out = plan.output 0 : !prim.tensor<["s0{0..64}", 2], f32>
    %bias = plan.global @bias
    %sum = plan.alloc <"8*s0{0..64}">
    plan.launch "loop" "add" = "k_add"(%x, %bias, %sum : !plan.buffer, !plan.buffer, !plan.buffer)
        sizes <[2]> over #plan.tasks<"2*s0{0..64}" grain 1>
    plan.launch "loop" "add" = "k_add"(%sum, %y, %out : !plan.buffer, !plan.buffer, !plan.buffer)
        sizes <["2*s0{0..64}"]> over #plan.tasks<"2*s0{0..64}" grain 1>
  }

  // total += x, unless x is negative; x = total
  plan.entry @step {
    %x = plan.input 0 "x" written : !prim.tensor<[2], f32>
    %total = plan.global @total
    %fault = plan.fault
    plan.launch "loop" "check" = "k_check"(%x, %fault : !plan.buffer, !plan.buffer)
        sizes <[]> over #plan.tasks<2 grain 2>
    plan.launch "loop" "add" = "k_add"(%total, %x, %total : !plan.buffer, !plan.buffer, !plan.buffer)
        sizes <[2]> over #plan.tasks<2 grain 2>
    plan.copy %total to %x bytes <8>
  }

  // The input is transposed in memory.
  plan.entry @gram {
    %x = plan.input 0 "x" order [1, 0] : !prim.tensor<["2*s1{1..} + 1", 2], f32>
    %out = plan.output 0 : !prim.tensor<[2, 2], f32>
    plan.gemm "gram" <[2, 2, "2*s1{1..} + 1"]>
        %x <f32 at 0 strides ["2*s1{1..} + 1", 1]>, %x <f32 at 0 strides ["2*s1{1..} + 1", 1]>
        then "k_store"(%out) sizes <[2, 2]>
  }

  plan.entry @wait {
    %word = plan.input 0 "word" written : !prim.tensor<[], i32>
    plan.launch "loop" "wait" = "k_wait"(%word : !plan.buffer) sizes <[]> over #plan.tasks<1 grain 1>
  }
})";

TestLibrary &library() {
  static const Values bias = {10, 20}, total = {1, 2}, zeros(3);
  static TestLibrary library(
      {.plan = kPlan, .globals = {{"bias", bias}, {"total", total}, {"zeros", zeros}}});
  return library;
}

Values readTotal(Session &session) {
  Floats total({1, 2});
  const DLTensor tensor = total;
  REQUIRE(ingot_state_read(session.context, "net.total", &tensor, nullptr, nullptr) == INGOT_OK);
  return total.values;
}

struct CountingAllocator {
  ingot_allocator table = {sizeof table, this,
                           [](void *user, DLDevice, size_t bytes, size_t alignment) -> void * {
                             auto &self = *static_cast<CountingAllocator *>(user);
                             if (self.made == self.limit)
                               return nullptr;
                             ++self.made;
                             return std::aligned_alloc(alignment, bytes);
                           },
                           [](void *user, DLDevice, void *data) {
                             ++static_cast<CountingAllocator *>(user)->released;
                             std::free(data);
                           }};
  int made = 0, released = 0, limit = -1;
};

} // namespace

TEST_CASE("a library describes itself before it is loaded") {
  const ingot_api &api = library().api();
  CHECK(api.api_version == INGOT_API_VERSION);
  CHECK(INGOT_API_HAS(&api, device_copy));
  const ingot_model_info &info = *api.info;
  CHECK(info.name == std::string("test"));
  CHECK_THAT(info.metadata, Contains(R"("target":"cpu")"));
  REQUIRE(info.num_entries == 4);
  CHECK(info.entries[0]->inputs[1]->shape[0] == -1);
  CHECK(info.entries[0]->inputs[1]->shape[1] == 2);
  CHECK(info.entries[0]->outputs[0]->name == std::string("output_0"));
  CHECK(info.entries[1]->inputs[0]->flags == INGOT_TENSOR_WRITTEN);
  CHECK(info.entries[2]->inputs[0]->order[0] == 1);
  REQUIRE(info.num_states == 2);
  CHECK(info.states[0]->name == std::string("net.total"));
}

TEST_CASE("a run takes every size in range") {
  Session session(library());
  for (const int64_t rows : {2, 64, 0, 1}) {
    Floats x({rows, 2}, Values(2 * rows, 1)), y({rows, 2}, Values(2 * rows, 2)), out({rows, 2});
    REQUIRE(session.run({x, y}, {out}, "forward") == INGOT_OK);
    for (size_t i = 0; i < out.values.size(); ++i)
      REQUIRE(out.values[i] == (i % 2 ? 23 : 13));
  }
}

TEST_CASE("output shapes need no data") {
  Session session(library());
  Floats x({5, 2});
  DLTensor inputs[] = {x, x};
  inputs[0].data = inputs[1].data = nullptr;
  int64_t shape[2] = {}, strides[2] = {};
  DLTensor output = {.shape = shape, .strides = strides};
  REQUIRE(ingot_output_shapes(session.model, "forward", inputs, 2, &output, 1, nullptr) ==
          INGOT_OK);
  CHECK((output.ndim == 2 && shape[0] == 5 && shape[1] == 2 && strides[0] == 2 && strides[1] == 1));
  CHECK((output.dtype.bits == 32 && output.device.device_type == kDLCPU));
}

TEST_CASE("a bad call is refused, says why, and writes nothing") {
  Session session(library());
  Floats x({3, 2}), y({3, 2}), out({3, 2}, Values(6, -1));
  auto refused = [&](std::vector<DLTensor> inputs, std::vector<DLTensor> outputs) {
    ingot_status status = session.run(std::move(inputs), std::move(outputs), "forward");
    CHECK(status == INGOT_INVALID_ARGUMENT);
    CHECK(out.values == Values(6, -1));
    return session.message();
  };
  auto refusedWith = [&](auto change) {
    DLTensor changed = x;
    change(changed);
    return refused({changed, y}, {out});
  };
  int64_t strides[] = {4, 1};

  CHECK(refused({x}, {out}) == "'forward' has 2 inputs, but the call gave 1");
  CHECK(refusedWith([](DLTensor &t) { t.dtype = {kDLBfloat, 16, 1}; }) ==
        "input 'x' has dtype bfloat16, expected float32");
  CHECK(refusedWith([](DLTensor &t) { t.device = {kDLCUDA, 1}; }) ==
        "input 'x' is on cuda:1, but the model is on the CPU");
  CHECK(refusedWith([](DLTensor &t) { t.ndim = 1; }) ==
        "input 'x' has rank 1, expected rank 2 and shape [*, 2]");
  CHECK(refusedWith([&](DLTensor &t) { t.strides = strides; }) ==
        "input 'x' has strides [4, 1], expected [2, 1]");
  CHECK(refusedWith([](DLTensor &t) { t.data = nullptr; }) == "input 'x' has NULL data");
  CHECK(refusedWith([](DLTensor &t) { t.shape = nullptr; }) == "input 'x' has a NULL shape");
  CHECK_THAT(refusedWith([](DLTensor &t) { t.byte_offset = 2; }), Contains("not 4-byte aligned"));
  CHECK(refused({Floats({3, 3}), y}, {out}) == "input 'x' has shape [3, 3], expected [*, 2]");
  CHECK(refused({Floats({65, 2}), y}, {out}) ==
        "input 'x' has size 65 on axis 0, expected 0 to 64");
  CHECK(refused({x, Floats({4, 2})}, {out}) ==
        "input 'y' has size 4 on axis 0, expected 3 (s0, where s0 is axis 0 of 'x')");
  CHECK_THAT(refused({Floats({7, 2}), Floats({7, 2})}, {out}),
             Contains("x.size(0) != 7 ('x' has shape [7, 2], 'y' has shape [7, 2])"));
  CHECK(refused({x, y}, {Floats({2, 2})}) == "output 'output_0' has shape [2, 2], expected [3, 2]");
  CHECK(refused({x, out}, {out}) ==
        "output 'output_0' is written, so it must not overlap input 'y'");

  CHECK(session.run({x, y}, {out}, "backward") == INGOT_NOT_FOUND);
  CHECK_THAT(session.message(), Contains("'forward', 'step'"));
  CHECK(session.run({x, y}, {out}) == INGOT_NOT_FOUND);
  CHECK(ingot_run(nullptr, "forward", nullptr, 0, nullptr, 0, nullptr, nullptr) != INGOT_OK);
  // Inputs that are only read may be one tensor.
  CHECK(session.run({x, x}, {out}, "forward") == INGOT_OK);
}

TEST_CASE("derived sizes and memory orders are checked") {
  Session session(library());
  Floats x({3, 2}, {1, 2, 3, 4, 5, 6}), out({2, 2});
  CHECK(session.run({x}, {out}, "gram") == INGOT_INVALID_ARGUMENT);
  CHECK(session.message() == "input 'x' has strides [2, 1], expected [1, 3]");
  CHECK(session.run({Floats({4, 2})}, {out}, "gram") == INGOT_INVALID_ARGUMENT);
  CHECK(session.message() ==
        "input 'x' has size 4 on axis 0, expected a size of the form 2*s1 + 1");
  CHECK(session.run({Floats({1, 2})}, {out}, "gram") == INGOT_INVALID_ARGUMENT);
  CHECK(session.message() == "input 'x' has size 1 on axis 0, expected at least 3");

  int64_t strides[] = {1, 3};
  DLTensor transposed = x;
  transposed.strides = strides;
  REQUIRE(session.run({transposed}, {out}, "gram") == INGOT_OK);
  CHECK(out.values == Values{14, 32, 32, 77});
}

TEST_CASE("state belongs to a context, and can be read, written and reset") {
  Session session(library()), other(library());
  Floats x({2}, {5, 5});
  REQUIRE(session.run({x}, {}, "step") == INGOT_OK);
  CHECK(x.values == Values{6, 7});
  CHECK(readTotal(session) == Values{6, 7});
  CHECK(readTotal(other) == Values{1, 2});

  Floats replacement({1, 2}, {8, 9}), three({3}, {1, 1, 1});
  const DLTensor tensor = replacement, zeros = three;
  REQUIRE(ingot_state_write(session.context, "net.total", &tensor, nullptr, nullptr) == INGOT_OK);
  CHECK(readTotal(session) == Values{8, 9});
  CHECK(ingot_state_write(session.context, "net.total", &zeros, nullptr, nullptr) ==
        INGOT_INVALID_ARGUMENT);
  CHECK(ingot_state_reset(session.context, "total", nullptr, &session.error) == INGOT_NOT_FOUND);

  REQUIRE(ingot_state_write(session.context, "zeros", &zeros, nullptr, nullptr) == INGOT_OK);
  REQUIRE(ingot_state_reset(session.context, "zeros", nullptr, nullptr) == INGOT_OK);
  REQUIRE(ingot_state_read(session.context, "zeros", &zeros, nullptr, nullptr) == INGOT_OK);
  CHECK(three.values == Values(3));
  CHECK(readTotal(session) == Values{8, 9});
  REQUIRE(ingot_state_reset(session.context, nullptr, nullptr, nullptr) == INGOT_OK);
  CHECK(readTotal(session) == Values{1, 2});
}

TEST_CASE("a fault ends its run, and only that run") {
  Session session(library());
  CHECK(session.run({Floats({2}, {1, -1})}, {}, "step") == INGOT_FAULT);
  CHECK(session.message() == "a value is negative");
  CHECK(readTotal(session) == Values{1, 2});
  CHECK(session.run({Floats({2})}, {}, "step") == INGOT_OK);
}

TEST_CASE("a warm run does not allocate, and a failed allocation leaks nothing") {
  CountingAllocator allocator;
  Floats x({64, 2}), out({64, 2}), small({2, 2}), smallOut({2, 2});
  allocator.limit = 0;
  CHECK(Session(library(), 0, &allocator.table).status == INGOT_OUT_OF_MEMORY);
  {
    allocator.limit = 1;
    Session session(library(), 0, &allocator.table);
    CHECK(session.run({x, x}, {out}, "forward") == INGOT_OUT_OF_MEMORY);
    CHECK_THAT(session.message(), Contains("the workspace"));
    allocator.limit = 2;
    for (int i = 0; i < 3; ++i) {
      CHECK(session.run({x, x}, {out}, "forward") == INGOT_OK);
      CHECK(session.run({small, small}, {smallOut}, "forward") == INGOT_OK);
    }
  }
  CHECK(allocator.released == allocator.made);
}

TEST_CASE("a context that is in use refuses a second call") {
  Session session(library());
  std::atomic<int32_t> word = 0;
  const DLTensor tensor = {.data = &word, .device = {kDLCPU, 0}, .dtype = {kDLInt, 32, 1}};
  std::jthread first([&] { session.run({tensor}, {}, "wait"); });
  while (word != 1)
    std::this_thread::yield();
  CHECK(ingot_synchronize(session.context, nullptr) == INGOT_BUSY);
  word = 2;
  first.join();
  CHECK(ingot_synchronize(session.context, nullptr) == INGOT_OK);
}
