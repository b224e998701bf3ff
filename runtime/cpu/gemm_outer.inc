// One outer-product micro-kernel, two vectors wide. gemm_outer.c includes this once per kernel
// with these defined:
//
//   KERNEL         the name of the IngotCpuMicroKernel to define
//   TARGET         its target attribute
//   ELEMENT        the accumulator type, of which LANES fill a vector
//   MAX_ROWS       the height of the register tile, at most 8
//   FMA(a, b, c)   a * b + c on vectors

#define VECTOR NAMED(KERNEL, vector)
typedef ELEMENT VECTOR
    __attribute__((vector_size(LANES * sizeof(ELEMENT)), aligned(sizeof(ELEMENT)), may_alias));

TARGET INGOT_SPECIALIZE void NAMED(KERNEL, tile)(int rows, const IngotCpuPanel *panel) {
  const ELEMENT *a = panel->a, *b = panel->b;
  ELEMENT *c = panel->c;
  const int64_t a_stride = panel->a_stride, b_stride = panel->b_stride, c_stride = panel->c_stride;
  const VECTOR zero = {0};
  VECTOR left[MAX_ROWS], right[MAX_ROWS];
  INGOT_UNROLL
  for (int i = 0; i < rows; ++i) {
    left[i] = right[i] = zero;
    __builtin_prefetch(c + i * c_stride, 1);
  }

  _Pragma("GCC unroll 4") for (int64_t k = 0, depth = panel->depth; k < depth; ++k) {
    VECTOR b_left = *(const VECTOR *)b, b_right = *(const VECTOR *)(b + LANES);
    b += b_stride;
    INGOT_UNROLL
    for (int i = 0; i < rows; ++i) {
      // Subtracting zero is how vector extensions spell a broadcast that keeps -0.
      VECTOR scale = a[i * a_stride + k] - zero;
      left[i] = FMA(scale, b_left, left[i]);
      right[i] = FMA(scale, b_right, right[i]);
    }
  }

  const bool accumulate = panel->accumulate;
  INGOT_UNROLL
  for (int i = 0; i < rows; ++i) {
    VECTOR *out = (VECTOR *)(c + i * c_stride);
    if (accumulate) {
      left[i] += out[0];
      right[i] += out[1];
    }
    out[0] = left[i];
    out[1] = right[i];
  }
}

TARGET static void NAMED(KERNEL, run)(const IngotCpuPanel *panel) {
#define ROWS_CASE(rows)                                                                            \
  case rows:                                                                                       \
    if (rows <= MAX_ROWS)                                                                          \
      NAMED(KERNEL, tile)(rows, panel);                                                            \
    break
  switch (panel->rows) {
    ROWS_CASE(1);
    ROWS_CASE(2);
    ROWS_CASE(3);
    ROWS_CASE(4);
    ROWS_CASE(5);
    ROWS_CASE(6);
    ROWS_CASE(7);
    ROWS_CASE(8);
  default:
    break;
  }
#undef ROWS_CASE
}

static const IngotCpuMicroKernel KERNEL = {NAMED(KERNEL, run), MAX_ROWS, 2 * LANES};

#undef VECTOR
#undef KERNEL
#undef TARGET
#undef ELEMENT
#undef LANES
#undef MAX_ROWS
#undef FMA
