// The CPU runtime's thread pool.

#include "../../runtime/cpu/cpu.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <sched.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

using namespace std::chrono_literals;

namespace {

void countVisits(void *const *buffers, const int64_t *, int64_t begin, int64_t end) {
  for (int64_t task = begin; task < end; ++task)
    ++static_cast<int *>(buffers[0])[task];
}

bool visitsEachOnce(IngotCpu *cpu, int64_t tasks, int64_t grain) {
  std::vector<int> visits(tasks);
  void *buffers[] = {visits.data()};
  ingot_cpu_launch(cpu, countVisits, buffers, nullptr, tasks, grain);
  return std::ranges::count(visits, 1) == tasks;
}

/// Whether two tasks run at the same time: each waits for the other to start.
bool runsInParallel(IngotCpu *cpu) {
  struct Meeting {
    std::atomic<int> started = 0, met = 0;
  } meeting;
  void *buffers[] = {&meeting};
  auto meet = [](void *const *buffers, const int64_t *, int64_t, int64_t) {
    auto &meeting = *static_cast<Meeting *>(buffers[0]);
    ++meeting.started;
    for (int wait = 0; wait < 10000 && meeting.started < 2; ++wait)
      std::this_thread::sleep_for(1ms);
    meeting.met += meeting.started == 2;
  };
  ingot_cpu_launch(cpu, meet, buffers, nullptr, 2, 1);
  return meeting.met == 2;
}

ptrdiff_t liveThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

} // namespace

TEST_CASE("A launch runs each task once", "[cpu]") {
  IngotCpu *cpu = ingot_cpu_create(GENERATE(1, 2, 7));
  for (int64_t tasks : {0, 1, 2, 7, 27, 28, 29, 1009})
    for (int64_t grain : {0, 1, 3, 2000})
      CHECK(visitsEachOnce(cpu, tasks, grain));
  ingot_cpu_destroy(cpu);
}

TEST_CASE("Workers wake from sleep, and end with the last context", "[cpu]") {
  ptrdiff_t before = liveThreads();
  IngotCpu *first = ingot_cpu_create(3), *second = ingot_cpu_create(2);
  CHECK(liveThreads() <= before + 2);
  ingot_cpu_destroy(first);
  std::this_thread::sleep_for(20ms);
  CHECK(runsInParallel(second));
  ingot_cpu_destroy(second);
  // A joined thread may stay listed for a moment.
  for (int wait = 0; wait < 1000 && liveThreads() > before; ++wait)
    std::this_thread::sleep_for(1ms);
  CHECK(liveThreads() <= before);
}

TEST_CASE("Contexts come, launch and go on several threads at once", "[cpu]") {
  std::atomic<int> failures = 0;
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller)
    callers.emplace_back([&, caller] {
      for (int round = 0; round < 10; ++round) {
        IngotCpu *cpu = ingot_cpu_create(1 + (caller + round) % 4);
        for (int launch = 0; launch < 200; ++launch)
          failures += !visitsEachOnce(cpu, 1 + launch, 1);
        ingot_cpu_destroy(cpu);
      }
    });
  for (std::thread &caller : callers)
    caller.join();
  CHECK(failures == 0);
}

TEST_CASE("A forked child gets workers of its own", "[cpu]") {
  IngotCpu *cpu = ingot_cpu_create(2);
  pid_t child = fork();
  if (child == 0) {
    bool parallel = runsInParallel(cpu);
    ingot_cpu_destroy(cpu);
    _exit(parallel ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  ingot_cpu_destroy(cpu);
}

TEST_CASE("The default number of threads follows the affinity mask", "[cpu]") {
  unsetenv("INGOT_NUM_THREADS");
  int threads = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    IngotCpu *cpu = ingot_cpu_create(0);
    threads = ingot_cpu_threads(cpu);
    ingot_cpu_destroy(cpu);
  }).join();
  CHECK(threads == 1);
}
