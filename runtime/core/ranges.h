// NVTX ranges named after the model's modules, for profilers such as Nsight Systems.

#ifndef INGOT_RUNTIME_CORE_RANGES_H
#define INGOT_RUNTIME_CORE_RANGES_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/// Whether a profiler that takes NVTX ranges started this process, and $INGOT_NVTX is not 0.
bool ingot_ranges_wanted(void);

/// Closes the thread's ranges of the modules around `from`, and opens those around `to`. Both are
/// paths such as "layers.0.mlp". NULL lies outside the range of the whole model.
void ingot_ranges_move(const char *from, const char *to);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_RANGES_H
