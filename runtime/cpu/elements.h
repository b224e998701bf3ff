// Reading the GEMM's input types as its accumulator types.

#ifndef INGOT_RUNTIME_CPU_ELEMENTS_H
#define INGOT_RUNTIME_CPU_ELEMENTS_H

#include "cpu.h"

#include <immintrin.h>
#include <string.h>

#define INGOT_AVX2 __attribute__((target("avx2,fma,f16c")))
#define INGOT_AVX512 __attribute__((target("avx512f,avx2,fma,f16c")))
/// For functions whose callers pass constants, so that each call compiles to its own loop.
#define INGOT_SPECIALIZE static inline __attribute__((always_inline))
#define INGOT_UNROLL _Pragma("GCC unroll 8")

static inline int64_t ingot_element_bytes(IngotCpuType type) {
  switch (type) {
  case INGOT_CPU_I8:
  case INGOT_CPU_U8:
    return 1;
  case INGOT_CPU_BF16:
  case INGOT_CPU_F16:
  case INGOT_CPU_I16:
    return 2;
  case INGOT_CPU_F32:
  case INGOT_CPU_I32:
    return 4;
  default:
    return 8;
  }
}

static inline IngotCpuType ingot_accumulator_type(IngotCpuType type) {
  switch (type) {
  case INGOT_CPU_F32:
  case INGOT_CPU_BF16:
  case INGOT_CPU_F16:
    return INGOT_CPU_F32;
  case INGOT_CPU_F64:
    return INGOT_CPU_F64;
  default:
    return INGOT_CPU_I64;
  }
}

INGOT_AVX2 INGOT_SPECIALIZE float ingot_load_float(IngotCpuType type, const void *data,
                                                   int64_t index) {
  if (type == INGOT_CPU_F32)
    return ((const float *)data)[index];
  uint16_t bits = ((const uint16_t *)data)[index];
  if (type == INGOT_CPU_F16)
    return _cvtsh_ss(bits);
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}

/// Elements [index, index + 8) as floats.
INGOT_AVX2 INGOT_SPECIALIZE __m256 ingot_load_floats(IngotCpuType type, const void *data,
                                                     int64_t index) {
  if (type == INGOT_CPU_F32)
    return _mm256_loadu_ps((const float *)data + index);
  __m128i bits = _mm_loadu_si128((const __m128i_u *)((const uint16_t *)data + index));
  if (type == INGOT_CPU_F16)
    return _mm256_cvtph_ps(bits);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

#endif // INGOT_RUNTIME_CPU_ELEMENTS_H
