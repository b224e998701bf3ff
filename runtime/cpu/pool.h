// The thread pool as the rest of the CPU runtime sees it.

#ifndef INGOT_RUNTIME_CPU_POOL_H
#define INGOT_RUNTIME_CPU_POOL_H

#include "cpu.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(hidden)

/// Every thread has this much page-aligned memory to itself. Pages that it never touches are free.
enum { INGOT_CPU_SCRATCH_BYTES = 2 << 20 };

struct IngotCpu {
  int threads;
  bool avx512;
  /// The calling thread's scratch memory.
  void *scratch;
};

typedef void (*IngotCpuChunk)(const void *job, int64_t index, void *scratch);

/// Calls `chunk` for each index in [0, count) on at most `threads` threads, and waits.
void ingot_cpu_parallel(IngotCpu *cpu, int threads, int32_t count, IngotCpuChunk chunk,
                        const void *job);

static inline int64_t ingot_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ingot_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ingot_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Where part `index` begins when `total` items are cut into `parts` nearly equal runs.
static inline int64_t ingot_split_point(int64_t total, int64_t parts, int64_t index) {
  return total / parts * index + ingot_min(index, total % parts);
}

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif // INGOT_RUNTIME_CPU_POOL_H
