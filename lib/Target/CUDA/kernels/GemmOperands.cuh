// What the matrix products without TMA share: operands as pointers and strides, and mma.sync.

#pragma once

#include "Vec.cuh"

/// Element (row, k) of a batch is at `start(batch)[row * rowStride + k * depthStride]`, where a row
/// is an index along m or n.
template <class Start>
struct StridedOperand {
  Start start;
  i64 rowStride, depthStride;

  INLINE i64 matrixFor(const auto &tile) const { return tile.batch; }
};

template <class Start>
INLINE StridedOperand<Start> stridedOperand(Start start, i64 rowStride, i64 depthStride) {
  return {start, rowStride, depthStride};
}

/// Two or four words that are read once, and so leave the L1 cache to A.
template <int Count>
INLINE Vec<u32, Count> loadStreaming(const void *address) {
  Vec<u32, Count> v;
  if constexpr (Count == 2)
    asm volatile("ld.global.L1::no_allocate.v2.b32 {%0, %1}, [%2];"
                 : "=r"(v[0]), "=r"(v[1])
                 : "l"(address));
  else
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
                 : "l"(address));
  return v;
}

INLINE void prefetchLine(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane l gives the address of row
/// l % 8 of matrix l / 8. Of each matrix or its transpose, it gets columns 2 * (l % 4) and the next
/// of row l / 4.
template <bool Transposed = false>
INLINE void loadMatrices(u32 row, u32 (&m)[4]) {
#define LOAD_MATRICES(order)                                                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"         \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                                    \
               : "r"(row)                                                                          \
               : "memory")
  if constexpr (Transposed)
    LOAD_MATRICES(".trans");
  else
    LOAD_MATRICES("");
#undef LOAD_MATRICES
}

/// D[16, 8] += A[16, 16] * B[8, 16]^T, by one warp. With g = lane / 4 and c = 2 * (lane % 4), each
/// register of A and B holds two columns: a[h + 2 * j] those at c + 8 * j of row g + 8 * h, and
/// b[j] the same of row g. d[2 * h + e] is in row g + 8 * h and column c + e.
/// With f32, it is TensorFloat-32 over 8 of k, and a register holds column lane % 4 + 4 * j.
template <class T>
INLINE void warpMma(f32 (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define WARP_MMA(k, type)                                                                          \
  asm("mma.sync.aligned.m16n8k" #k ".row.col.f32." type "." type ".f32"                            \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                           \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (isSame<T, f32>)
    WARP_MMA(8, "tf32");
  else if constexpr (isSame<T, bf16>)
    WARP_MMA(16, "bf16");
  else
    WARP_MMA(16, "f16");
#undef WARP_MMA
}
