// What a CPU library's shim calls: threads for generated kernels, and a blocked GEMM.
//
// This file and its neighbours compile for baseline x86-64 with no -m flags. Vector code is
// confined to functions with a target attribute, so ingot_cpu_missing_feature is safe anywhere.

#ifndef INGOT_RUNTIME_CPU_CPU_H
#define INGOT_RUNTIME_CPU_CPU_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Two models in one process each keep their own copy of this runtime.
#pragma GCC visibility push(hidden)

/// The first feature of x86-64-v3 that this processor lacks, such as "AVX2", or NULL.
const char *ingot_cpu_missing_feature(void);

/// One context's share of the processor. It serves one call at a time.
typedef struct IngotCpu IngotCpu;

/// Makes every allocation that later calls need; NULL means out of memory. A `threads` of 0 asks
/// for $INGOT_NUM_THREADS, or else for the processors that the affinity mask and cgroup allow.
///
/// All IngotCpus of a library share one set of worker threads, which ends with the last of them.
/// A call that finds the workers taken runs on its own thread, and gives the same bits.
IngotCpu *ingot_cpu_create(int threads);
void ingot_cpu_destroy(IngotCpu *cpu);

/// The most threads that a call uses, the caller's included.
int ingot_cpu_threads(const IngotCpu *cpu);

/// A generated kernel, which does the tasks in [begin, end).
typedef void (*IngotCpuKernel)(void *const *buffers, const int64_t *sizes, int64_t begin,
                               int64_t end);

/// Runs tasks [0, tasks) and waits for them. `grain` is the fewest tasks worth a thread.
void ingot_cpu_launch(IngotCpu *cpu, IngotCpuKernel kernel, void *const *buffers,
                      const int64_t *sizes, int64_t tasks, int64_t grain);

/// F32, BF16 and F16 accumulate in float and may be mixed in one product. F64 accumulates in
/// double. The rest accumulate in int64_t, wrapping, and may be mixed too. Booleans are U8.
///
/// The packed types are quantized weights, which count as floats and can only be B. Such a matrix
/// is dense, whatever its strides say: see elements.h.
typedef enum {
  INGOT_CPU_F32,
  INGOT_CPU_BF16,
  INGOT_CPU_F16,
  INGOT_CPU_F64,
  INGOT_CPU_I8,
  INGOT_CPU_U8,
  INGOT_CPU_I16,
  INGOT_CPU_I32,
  INGOT_CPU_I64,
  INGOT_CPU_PACKED_INT8,
  INGOT_CPU_PACKED_INT4,
  INGOT_CPU_PACKED_FP8,
} IngotCpuType;

enum { INGOT_CPU_MAX_BATCH_RANK = 4 };

/// A GEMM operand, indexed [batch..., row, k]. Strides count elements and may be zero.
typedef struct {
  const void *data;
  IngotCpuType type;
  int64_t row_stride;
  int64_t k_stride;
  int64_t batch_strides[INGOT_CPU_MAX_BATCH_RANK];
} IngotCpuMatrix;

/// C[batch..., m, n] = sum over k of a[batch..., m, k] * b[batch..., n, k].
typedef struct {
  int64_t m, n, k;
  int batch_rank;
  int64_t batch_sizes[INGOT_CPU_MAX_BATCH_RANK];
  IngotCpuMatrix a, b;
} IngotCpuGemm;

/// Stores the finished block [m0, m1) x [n0, n1) of the product with row-major index `batch`.
/// Its sums are at tile[(m - m0) * stride + (n - n0)], in the accumulator's type. `n0` is a
/// multiple of 64, and a row may be read up to the next multiple of 16 columns.
typedef void (*IngotCpuEpilogue)(void *const *buffers, const int64_t *sizes, int64_t batch,
                                 int64_t m0, int64_t m1, int64_t n0, int64_t n1, const void *tile,
                                 int64_t stride);

/// Computes the product and hands each element to `epilogue` once, from any thread. The order of
/// additions depends on the shapes, types and strides, never on the threads or the processor.
void ingot_cpu_gemm(IngotCpu *cpu, const IngotCpuGemm *gemm, IngotCpuEpilogue epilogue,
                    void *const *buffers, const int64_t *sizes);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif // INGOT_RUNTIME_CPU_CPU_H
