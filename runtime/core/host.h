// What the shim of a CPU library calls. Each launch runs to its end before the call returns.

#ifndef INGOT_RUNTIME_CORE_HOST_H
#define INGOT_RUNTIME_CORE_HOST_H

#include "core/shim.h"
#include "cpu/cpu.h"

#include <stdbool.h>

#pragma GCC visibility push(hidden)

extern const IngotBackend ingot_host_backend;

// The types of generated functions, for declaring them.
typedef __typeof__(*(IngotCpuKernel)0) IngotHostKernel;
typedef __typeof__(*(IngotCpuEpilogue)0) IngotHostEpilogue;

// The variadic arguments are the buffers as char *, then the sizes as int64_t. A list costs the C
// compiler far less time and stack than two array literals for each launch.
void ingot_host_launch(IngotCall *call, IngotCpuKernel kernel, int64_t tasks, int64_t grain,
                       int num_buffers, int num_sizes, ...);
void ingot_host_gemm(IngotCall *call, const IngotCpuGemm *gemm, IngotCpuEpilogue epilogue,
                     int num_buffers, int num_sizes, ...);
void ingot_host_copy(IngotCall *call, char *to, const char *from, int64_t bytes);
/// core/external.h describes the words.
void ingot_host_external(IngotCall *call, const int64_t *words, size_t num_words);

/// Runs a body that belongs to no context, such as a fold's. False if a kernel met bad data.
bool ingot_host_run_body(IngotCpu *cpu, void (*body)(IngotCall *), IngotCall *call);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_HOST_H
