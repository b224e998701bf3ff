// Reading the GEMM's input types as its accumulator types.

#ifndef INGOT_RUNTIME_CPU_ELEMENTS_H
#define INGOT_RUNTIME_CPU_ELEMENTS_H

#include "cpu.h"

#include <immintrin.h>
#include <stdbool.h>
#include <string.h>

#define INGOT_AVX2 __attribute__((target("avx2,fma,f16c")))
#define INGOT_AVX512 __attribute__((target("avx512f,avx2,fma,f16c")))
/// For functions whose callers pass constants, so that each call compiles to its own loop.
#define INGOT_SPECIALIZE static inline __attribute__((always_inline))
#define INGOT_UNROLL _Pragma("GCC unroll 8")

/// A packed row is made of whole groups. In int4, each has its codes and then a float scale and
/// offset, with code k in nibble k / 8 of word k % 8. Otherwise each is a byte for an element, and
/// the row ends with one float scale.
enum { INGOT_GROUP = 64, INGOT_INT4_GROUP_BYTES = INGOT_GROUP / 2 + 2 * sizeof(float) };

static inline bool ingot_is_packed(IngotCpuType type) { return type >= INGOT_CPU_PACKED_INT8; }

static inline bool ingot_has_row_scales(IngotCpuType type) {
  return type == INGOT_CPU_PACKED_INT8 || type == INGOT_CPU_PACKED_FP8;
}

static inline int64_t ingot_element_bytes(IngotCpuType type) {
  switch (type) {
  case INGOT_CPU_I8:
  case INGOT_CPU_U8:
  case INGOT_CPU_PACKED_INT8:
  case INGOT_CPU_PACKED_FP8:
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

/// The bytes that `count` elements take. In int4 it is exact only for whole groups.
static inline int64_t ingot_bytes_of(IngotCpuType type, int64_t count) {
  return type == INGOT_CPU_PACKED_INT4 ? count * INGOT_INT4_GROUP_BYTES / INGOT_GROUP
                                       : count * ingot_element_bytes(type);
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
    return ingot_is_packed(type) ? INGOT_CPU_F32 : INGOT_CPU_I64;
  }
}

/// Elements [index, index + 8) of packed rows, less any row scale. In int4, 8 divides `index`.
INGOT_AVX2 INGOT_SPECIALIZE __m256 ingot_decode(IngotCpuType type, const char *data,
                                                uint64_t index) {
  if (type == INGOT_CPU_PACKED_INT4) {
    const char *group = data + index / INGOT_GROUP * INGOT_INT4_GROUP_BYTES;
    const float *affine = (const float *)(group + INGOT_GROUP / 2);
    __m256i words = _mm256_loadu_si256((const __m256i_u *)group);
    words = _mm256_srli_epi32(words, (int)(index % INGOT_GROUP / 2));
    __m256 codes = _mm256_cvtepi32_ps(_mm256_and_si256(words, _mm256_set1_epi32(15)));
    return _mm256_fmadd_ps(codes, _mm256_set1_ps(affine[0]), _mm256_set1_ps(affine[1]));
  }
  __m128i bytes = _mm_loadl_epi64((const __m128i_u *)(data + index));
  if (type == INGOT_CPU_PACKED_INT8)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
  // The fields move to their places in a float16, whose exponent's bias is greater by 8.
  __m128i halves =
      _mm_andnot_si128(_mm_set1_epi16(0x4000), _mm_slli_epi16(_mm_cvtepi8_epi16(bytes), 7));
  return _mm256_mul_ps(_mm256_cvtph_ps(halves), _mm256_set1_ps(256));
}

INGOT_AVX2 INGOT_SPECIALIZE float ingot_load_float(IngotCpuType type, const void *data,
                                                   int64_t index) {
  if (ingot_is_packed(type)) {
    // Rows of bytes start at multiples of 4, and their scale leaves room to read on.
    const int64_t lane = index % (type == INGOT_CPU_PACKED_INT4 ? 8 : 4);
    return ingot_decode(type, data, index - lane)[lane];
  }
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
  if (ingot_is_packed(type))
    return ingot_decode(type, data, index);
  if (type == INGOT_CPU_F32)
    return _mm256_loadu_ps((const float *)data + index);
  __m128i bits = _mm_loadu_si128((const __m128i_u *)((const uint16_t *)data + index));
  if (type == INGOT_CPU_F16)
    return _mm256_cvtph_ps(bits);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

#endif // INGOT_RUNTIME_CPU_ELEMENTS_H
