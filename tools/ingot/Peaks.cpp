#include "Peaks.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/TargetParser/Host.h"

#include <barrier>
#include <bit>
#include <chrono>
#include <dlfcn.h>
#include <thread>

using namespace llvm;

namespace ingot::cli {
namespace {

/// The shortest of a few rounds in which every thread does `work`.
double bestSeconds(unsigned count, function_ref<void(unsigned)> work) {
  using Clock = std::chrono::steady_clock;
  constexpr int kRounds = 7;
  std::vector<Clock::time_point> ticks;
  ticks.reserve(kRounds + 1);
  std::barrier together(count, [&]() noexcept { ticks.push_back(Clock::now()); });
  std::vector<std::thread> threads;
  for (unsigned index = 0; index < count; ++index)
    threads.emplace_back([&, index] {
      together.arrive_and_wait();
      for (int round = 0; round < kRounds; ++round) {
        work(index);
        together.arrive_and_wait();
      }
    });
  for (std::thread &thread : threads)
    thread.join();
  std::chrono::duration<double> best = ticks[1] - ticks[0];
  for (int round = 1; round < kRounds; ++round)
    best = std::min<std::chrono::duration<double>>(best, ticks[round + 1] - ticks[round]);
  return best.count();
}

// Independent chains, enough to hide the latency. In assembly, they do not depend on how ingot
// itself was optimized.
constexpr int kChains = 12;
#define INGOT_MULTIPLY_ADD(REGISTER, steps)                                                        \
  asm volatile("vzeroall\n1:\n"                                                                    \
               ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"                                    \
               "vfmadd231ps %%" REGISTER "14, %%" REGISTER "15, %%" REGISTER "\\n\n"               \
               ".endr\ndec %0\njnz 1b\nvzeroupper"                                                 \
               : "+r"(steps)::"cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",        \
                 "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

[[gnu::target("avx2,fma")]] void multiplyAdd8(int64_t steps) { INGOT_MULTIPLY_ADD("ymm", steps); }
[[gnu::target("avx512f")]] void multiplyAdd16(int64_t steps) { INGOT_MULTIPLY_ADD("zmm", steps); }

/// Dense operations of one SM in one clock.
struct Rates {
  int capability;
  double half, single, wide;
};
constexpr Rates kRates[] = {{80, 2048, 128, 64},
                            {86, 1024, 256, 4},
                            {90, 4096, 256, 128},
                            {100, 8192, 256, 128},
                            {120, 1024, 256, 4}};

} // namespace

Peaks Peaks::ofCpu(unsigned threads) {
  Peaks peaks{
      formatv("{0} thread{1} of {2}", threads, threads == 1 ? "" : "s", sys::getHostCPUName())};
  constexpr int64_t kSteps = 1'000'000;
  const bool wide = __builtin_cpu_supports("avx512f");
  const double seconds =
      bestSeconds(threads, [&](unsigned) { (wide ? multiplyAdd16 : multiplyAdd8)(kSteps); });
  peaks.singleFlops = 2.0 * kSteps * kChains * (wide ? 16 : 8) * threads / seconds;
  peaks.halfFlops = peaks.singleFlops;
  peaks.doubleFlops = peaks.singleFlops / 2;
  peaks.threads = threads;
  return peaks;
}

double Peaks::bandwidthAt(double footprint) {
  if (threads == 0)
    return bandwidths[0];
  constexpr double kLeastShare = 16 << 10, kMostBytes = 512 << 20;
  constexpr size_t kBytesInARound = 32 << 20;
  const size_t share =
      std::bit_floor(size_t(std::max(std::min(footprint, kMostBytes) / threads, kLeastShare)));
  double &bandwidth = bandwidths[share];
  if (bandwidth == 0) {
    const size_t passes = (kBytesInARound / share) + 1;
    const std::vector<char> memory(share * threads, 1);
    const double seconds = bestSeconds(threads, [&](unsigned index) {
      // A search for a byte that is not there reads as fast as the C library can.
      const char *volatile start = &memory[index * share];
      for (size_t pass = 0; pass < passes; ++pass)
        start = std::memchr(start, 0, share) ? nullptr : start;
    });
    bandwidth = double(memory.size() * passes) / seconds;
  }
  return bandwidth;
}

Peaks Peaks::ofGpu(int ordinal) {
  enum { Clock = 13, Processors = 16, MemoryClock = 36, BusWidth = 37, Major = 75, Minor = 76 };
  // The library under test has loaded and initialized the driver.
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver)
    return {};
  auto getDevice = reinterpret_cast<int (*)(int *, int)>(dlsym(driver, "cuDeviceGet"));
  auto getName = reinterpret_cast<int (*)(char *, int, int)>(dlsym(driver, "cuDeviceGetName"));
  auto get = reinterpret_cast<int (*)(int *, int, int)>(dlsym(driver, "cuDeviceGetAttribute"));
  int device = 0;
  std::array<char, 256> name{};
  if (getDevice(&device, ordinal) != 0 || getName(name.data(), name.size() - 1, device) != 0)
    return {};
  auto attribute = [&](int which) {
    int value = 0;
    return get(&value, which, device) == 0 ? double(value) : 0;
  };

  Rates rates = kRates[0];
  for (const Rates &row : kRates)
    if (row.capability <= (10 * attribute(Major)) + attribute(Minor))
      rates = row;
  // Clocks are in kHz, and the bus moves data on both edges.
  const double clocks = 1e3 * attribute(Clock) * attribute(Processors);
  Peaks peaks{name.data(), rates.single * clocks, rates.wide * clocks, rates.half * clocks};
  peaks.bandwidths[0] = 2e3 * attribute(MemoryClock) * attribute(BusWidth) / 8;
  return peaks;
}

double Peaks::flopsFor(StringRef dtype) const {
  if (dtype == "float16" || dtype == "bfloat16")
    return halfFlops;
  if (dtype == "tf32")
    return std::max(halfFlops / 2, singleFlops);
  if (dtype.ends_with("int8") || dtype.starts_with("float8"))
    return 2 * halfFlops;
  return dtype == "float64" ? doubleFlops : singleFlops;
}

} // namespace ingot::cli
