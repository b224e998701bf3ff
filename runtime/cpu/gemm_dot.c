// Dot products of a few rows with many, such as a linear layer applied to a few tokens. Each
// element of the large operand is used so few times that transposing it would cost more than the
// arithmetic. Memory sets the pace, so one AVX2 form serves every processor.

#include "elements.h"
#include "gemm_kernels.h"
#include "pool.h"

enum { A_ROWS = 3, B_ROWS = 4, LANES = 8 };

typedef struct {
  const float *a;
  const char *b[B_ROWS];
  float *c;
  int64_t a_stride, c_stride, depth;
  bool accumulate;
  /// Where to prefetch, and how far that moves for each vector of k.
  uintptr_t ahead, ahead_step;
} Dots;

/// The sum of each vector's lanes.
INGOT_AVX2 INGOT_SPECIALIZE __m128 sum_lanes(const __m256 v[B_ROWS]) {
  __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  return _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
}

INGOT_AVX2 INGOT_SPECIALIZE void add_products(int rows, const float *a, int64_t a_stride,
                                              IngotCpuType type, const char *const b[B_ROWS],
                                              int64_t k, __m256 sums[A_ROWS][B_ROWS]) {
  __m256 left[A_ROWS];
  INGOT_UNROLL
  for (int i = 0; i < rows; ++i)
    left[i] = _mm256_loadu_ps(a + i * a_stride);
  INGOT_UNROLL
  for (int j = 0; j < B_ROWS; ++j) {
    __m256 right = ingot_load_floats(type, b[j], k);
    INGOT_UNROLL
    for (int i = 0; i < rows; ++i)
      sums[i][j] = _mm256_fmadd_ps(left[i], right, sums[i][j]);
  }
}

INGOT_AVX2 INGOT_SPECIALIZE void add_vectors(int rows, IngotCpuType type, Dots *dots,
                                             __m256 sums[A_ROWS][B_ROWS]) {
  const int64_t whole = dots->depth / LANES * LANES, bytes = ingot_element_bytes(type);
  uintptr_t ahead = dots->ahead;
  for (int64_t k = 0; k < whole; k += LANES) {
    __builtin_prefetch((const void *)ahead, 0, 2);
    __builtin_prefetch((const void *)(ahead + 64), 0, 2);
    ahead += dots->ahead_step;
    add_products(rows, dots->a + k, dots->a_stride, type, dots->b, k, sums);
  }
  dots->ahead = ahead;

  if (whole < dots->depth) {
    // A full vector could run off the end of b, or bring in a NaN from the next row.
    _Alignas(32) char tails[B_ROWS][LANES * sizeof(float)] = {{0}};
    const char *b[B_ROWS];
    INGOT_UNROLL
    for (int j = 0; j < B_ROWS; ++j) {
      b[j] = tails[j];
      for (int64_t byte = 0; byte < (dots->depth - whole) * bytes; ++byte)
        tails[j][byte] = dots->b[j][whole * bytes + byte];
    }
    add_products(rows, dots->a + whole, dots->a_stride, type, b, 0, sums);
  }
}

/// The same for packed rows, whose padding is finite. A group's addresses and scales are found
/// once.
INGOT_AVX2 INGOT_SPECIALIZE void add_groups(int rows, IngotCpuType type, Dots *dots,
                                            __m256 sums[A_ROWS][B_ROWS]) {
  uintptr_t ahead = dots->ahead;
  for (int64_t k = 0; k < dots->depth; k += INGOT_GROUP) {
    const char *groups[B_ROWS];
    INGOT_UNROLL
    for (int j = 0; j < B_ROWS; ++j) {
      groups[j] = dots->b[j] + ingot_bytes_of(type, k);
      __builtin_prefetch((const void *)ahead, 0, 2);
      ahead += dots->ahead_step * (INGOT_GROUP / LANES / B_ROWS);
    }
    INGOT_UNROLL
    for (int at = 0; at < INGOT_GROUP; at += LANES)
      add_products(rows, dots->a + k + at, dots->a_stride, type, groups, at, sums);
  }
  dots->ahead = ahead;
}

INGOT_AVX2 INGOT_SPECIALIZE void dot_tile(int rows, IngotCpuType type, Dots *dots) {
  __m256 sums[A_ROWS][B_ROWS];
  INGOT_UNROLL
  for (int i = 0; i < rows; ++i) {
    INGOT_UNROLL
    for (int j = 0; j < B_ROWS; ++j)
      sums[i][j] = _mm256_setzero_ps();
  }

  if (ingot_is_packed(type))
    add_groups(rows, type, dots, sums);
  else
    add_vectors(rows, type, dots, sums);

  INGOT_UNROLL
  for (int i = 0; i < rows; ++i) {
    float *out = dots->c + i * dots->c_stride;
    __m128 total = sum_lanes(sums[i]);
    _mm_storeu_ps(out, dots->accumulate ? _mm_add_ps(_mm_loadu_ps(out), total) : total);
  }
}

INGOT_AVX2 INGOT_SPECIALIZE void dot_rows(IngotCpuType type, Dots dots, int64_t a_rows,
                                          const IngotCpuBlock *b) {
  const float *a = dots.a;
  float *c = dots.c;
  const int64_t row_bytes = ingot_bytes_of(type, b->row_stride);
  // While the passes over `a` work on these rows of b, they fetch the next ones at an even pace.
  if (b->row_stride >= b->columns && b->row_stride <= b->columns + 2 * INGOT_GROUP)
    dots.ahead_step =
        ingot_ceil_div(ingot_bytes_of(type, B_ROWS * LANES), ingot_ceil_div(a_rows, A_ROWS));

  for (int64_t n = 0; n < b->rows; n += B_ROWS) {
    for (int j = 0; j < B_ROWS; ++j)
      dots.b[j] = b->data + ingot_min(n + j, b->rows - 1) * row_bytes;
    dots.ahead = (uintptr_t)dots.b[0] + B_ROWS * row_bytes;
    for (int64_t m = 0; m < a_rows; m += A_ROWS) {
      dots.a = a + m * dots.a_stride;
      dots.c = c + m * dots.c_stride + n;
      if (a_rows - m >= 3)
        dot_tile(3, type, &dots);
      else if (a_rows - m == 2)
        dot_tile(2, type, &dots);
      else
        dot_tile(1, type, &dots);
    }
  }
}

INGOT_AVX2 void ingot_cpu_dot_rows(const float *a, int64_t a_stride, int64_t a_rows,
                                   const IngotCpuBlock *b, float *c, int64_t c_stride,
                                   bool accumulate) {
  Dots dots = {.a = a,
               .c = c,
               .a_stride = a_stride,
               .c_stride = c_stride,
               .depth = b->columns,
               .accumulate = accumulate};
  if (b->type == INGOT_CPU_F32)
    dot_rows(INGOT_CPU_F32, dots, a_rows, b);
  else if (b->type == INGOT_CPU_BF16)
    dot_rows(INGOT_CPU_BF16, dots, a_rows, b);
  else if (b->type == INGOT_CPU_PACKED_INT8)
    dot_rows(INGOT_CPU_PACKED_INT8, dots, a_rows, b);
  else if (b->type == INGOT_CPU_PACKED_INT4)
    dot_rows(INGOT_CPU_PACKED_INT4, dots, a_rows, b);
  else if (b->type == INGOT_CPU_PACKED_FP8)
    dot_rows(INGOT_CPU_PACKED_FP8, dots, a_rows, b);
  else
    dot_rows(INGOT_CPU_F16, dots, a_rows, b);
}
