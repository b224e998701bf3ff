// Brings a block of any type and strides into the one form that the micro-kernels read.

#include "elements.h"
#include "gemm_kernels.h"

/// Transposes the 4x4 blocks in both halves of four vectors.
INGOT_AVX2 INGOT_SPECIALIZE void transpose_halves(__m256 v[4]) {
  __m256 low01 = _mm256_unpacklo_ps(v[0], v[1]), high01 = _mm256_unpackhi_ps(v[0], v[1]);
  __m256 low23 = _mm256_unpacklo_ps(v[2], v[3]), high23 = _mm256_unpackhi_ps(v[2], v[3]);
  v[0] = _mm256_shuffle_ps(low01, low23, 0x44);
  v[1] = _mm256_shuffle_ps(low01, low23, 0xee);
  v[2] = _mm256_shuffle_ps(high01, high23, 0x44);
  v[3] = _mm256_shuffle_ps(high01, high23, 0xee);
}

/// out[i][j] = data[first + j * stride + i] for i and j below 8.
INGOT_AVX2 INGOT_SPECIALIZE void transpose_8x8(IngotCpuType type, const void *data, int64_t first,
                                               int64_t stride, float *out, int64_t out_stride) {
  __m256 top[4], bottom[4];
  INGOT_UNROLL
  for (int j = 0; j < 4; ++j) {
    __m256 left = ingot_load_floats(type, data, first + j * stride);
    __m256 right = ingot_load_floats(type, data, first + (j + 4) * stride);
    top[j] = _mm256_permute2f128_ps(left, right, 0x20);
    bottom[j] = _mm256_permute2f128_ps(left, right, 0x31);
  }
  transpose_halves(top);
  transpose_halves(bottom);
  INGOT_UNROLL
  for (int i = 0; i < 4; ++i) {
    _mm256_storeu_ps(out + i * out_stride, top[i]);
    _mm256_storeu_ps(out + (i + 4) * out_stride, bottom[i]);
  }
}

INGOT_AVX2 INGOT_SPECIALIZE void pack_floats(IngotCpuType type, IngotCpuBlock block, float *out,
                                             int64_t out_stride) {
  // Vectors cover the top left corner, and single elements the rest.
  int64_t vector_rows = 0, vector_columns = block.columns & ~7;
  if (block.column_stride == 1) {
    vector_rows = block.rows;
    for (int64_t i = 0; i < vector_rows; ++i)
      for (int64_t j = 0; j < vector_columns; j += 8)
        _mm256_storeu_ps(out + i * out_stride + j,
                         ingot_load_floats(type, block.data, i * block.row_stride + j));
  } else if (block.row_stride == 1) {
    vector_rows = block.rows & ~7;
    for (int64_t j = 0; j < vector_columns; j += 8)
      for (int64_t i = 0; i < vector_rows; i += 8)
        transpose_8x8(type, block.data, j * block.column_stride + i, block.column_stride,
                      out + i * out_stride + j, out_stride);
  }
  for (int64_t i = vector_columns == block.columns ? vector_rows : 0; i < block.rows; ++i)
    for (int64_t j = i < vector_rows ? vector_columns : 0; j < block.columns; ++j)
      out[i * out_stride + j] =
          ingot_load_float(type, block.data, i * block.row_stride + j * block.column_stride);
}

#define PACK_ELEMENTS(From, To)                                                                    \
  for (int64_t i = 0; i < block->rows; ++i)                                                        \
    for (int64_t j = 0; j < block->columns; ++j)                                                   \
  ((To *)out)[i * out_stride + j] =                                                                \
      (To)((const From *)block->data)[i * block->row_stride + j * block->column_stride]

INGOT_AVX2 void ingot_cpu_pack(const IngotCpuBlock *block, void *out, int64_t out_stride,
                               int64_t padded_columns) {
  if (padded_columns > block->columns) {
    int64_t bytes = ingot_element_bytes(ingot_accumulator_type(block->type));
    for (int64_t i = 0; i < block->rows; ++i)
      memset((char *)out + (i * out_stride + block->columns) * bytes, 0,
             (size_t)((padded_columns - block->columns) * bytes));
  }
  switch (block->type) {
  case INGOT_CPU_F32:
    pack_floats(INGOT_CPU_F32, *block, out, out_stride);
    break;
  case INGOT_CPU_BF16:
    pack_floats(INGOT_CPU_BF16, *block, out, out_stride);
    break;
  case INGOT_CPU_F16:
    pack_floats(INGOT_CPU_F16, *block, out, out_stride);
    break;
  case INGOT_CPU_PACKED_INT8:
    pack_floats(INGOT_CPU_PACKED_INT8, *block, out, out_stride);
    break;
  case INGOT_CPU_PACKED_INT4:
    pack_floats(INGOT_CPU_PACKED_INT4, *block, out, out_stride);
    break;
  case INGOT_CPU_PACKED_FP8:
    pack_floats(INGOT_CPU_PACKED_FP8, *block, out, out_stride);
    break;
  case INGOT_CPU_F64:
    PACK_ELEMENTS(double, double);
    break;
  case INGOT_CPU_I8:
    PACK_ELEMENTS(int8_t, int64_t);
    break;
  case INGOT_CPU_U8:
    PACK_ELEMENTS(uint8_t, int64_t);
    break;
  case INGOT_CPU_I16:
    PACK_ELEMENTS(int16_t, int64_t);
    break;
  case INGOT_CPU_I32:
    PACK_ELEMENTS(int32_t, int64_t);
    break;
  case INGOT_CPU_I64:
    PACK_ELEMENTS(int64_t, int64_t);
    break;
  }
}
