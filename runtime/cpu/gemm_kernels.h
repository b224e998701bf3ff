// The GEMM's inner loops. gemm.c decides which of them run, and on what.

#ifndef INGOT_RUNTIME_CPU_GEMM_KERNELS_H
#define INGOT_RUNTIME_CPU_GEMM_KERNELS_H

#include "cpu.h"

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/// A strided two-dimensional piece of an operand. Strides count elements.
typedef struct {
  const char *data;
  IngotCpuType type;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
} IngotCpuBlock;

/// Copies `block` to row-major `out` in its accumulator type, and fills each row with zeros up to
/// `padded_columns`.
void ingot_cpu_pack(const IngotCpuBlock *block, void *out, int64_t out_stride,
                    int64_t padded_columns);

/// One call of an outer-product kernel: c[i][j] (+)= sum over k of a[i][k] * b[k][j]. All three
/// are row-major in the accumulator type, and j covers the kernel's whole width.
typedef struct {
  const void *a, *b;
  void *c;
  int64_t a_stride, b_stride, c_stride;
  int64_t rows, depth;
  bool accumulate;
} IngotCpuPanel;

/// Every outer-product kernel sums from zero in order of k and only then adds c, so the shape of
/// its register tile does not show in the result.
typedef struct {
  void (*run)(const IngotCpuPanel *panel);
  int64_t max_rows, width;
} IngotCpuMicroKernel;

const IngotCpuMicroKernel *ingot_cpu_micro_kernel(IngotCpuType accumulator, bool avx512);

/// c[i][j] (+)= the dot product of row i of `a` and row j of `b`, whose rows are contiguous and are
/// read in place. Rows of `a` are padded with zeros to a multiple of 8 or of a packed group, and
/// `c` has room for a multiple of 4 columns.
void ingot_cpu_dot_rows(const float *a, int64_t a_stride, int64_t a_rows, const IngotCpuBlock *b,
                        float *c, int64_t c_stride, bool accumulate);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CPU_GEMM_KERNELS_H
