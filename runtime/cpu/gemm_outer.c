// The outer-product micro-kernels, one for each accumulator type and instruction set.

#include "elements.h"
#include "gemm_kernels.h"

#define PASTE(kernel, part) kernel##_##part
#define NAMED(kernel, part) PASTE(kernel, part)

#define KERNEL f32_avx2
#define TARGET INGOT_AVX2
#define ELEMENT float
#define LANES 8
#define MAX_ROWS 6
#define FMA _mm256_fmadd_ps
#include "gemm_outer.inc"

#define KERNEL f32_avx512
#define TARGET INGOT_AVX512
#define ELEMENT float
#define LANES 16
#define MAX_ROWS 8
#define FMA _mm512_fmadd_ps
#include "gemm_outer.inc"

#define KERNEL f64_avx2
#define TARGET INGOT_AVX2
#define ELEMENT double
#define LANES 4
#define MAX_ROWS 6
#define FMA _mm256_fmadd_pd
#include "gemm_outer.inc"

// Unsigned, so that overflow wraps.
#define KERNEL i64_avx2
#define TARGET INGOT_AVX2
#define ELEMENT uint64_t
#define LANES 4
#define MAX_ROWS 4
#define FMA(a, b, c) ((a) * (b) + (c))
#include "gemm_outer.inc"

const IngotCpuMicroKernel *ingot_cpu_micro_kernel(IngotCpuType accumulator, bool avx512) {
  if (accumulator == INGOT_CPU_F32)
    return avx512 ? &f32_avx512 : &f32_avx2;
  return accumulator == INGOT_CPU_F64 ? &f64_avx2 : &i64_avx2;
}
