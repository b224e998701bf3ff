// What this machine offers: instruction sets, and processors that the process may use.

#ifndef INGOT_RUNTIME_CPU_PROCESSOR_H
#define INGOT_RUNTIME_CPU_PROCESSOR_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

enum { INGOT_CPU_MAX_THREADS = 256 };

bool ingot_cpu_has_avx512(void);

/// $INGOT_NUM_THREADS, or else what the affinity mask and the cgroup's quota allow.
int ingot_cpu_default_threads(void);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CPU_PROCESSOR_H
