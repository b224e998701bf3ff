// The operands of the mma.sync attention kernels, in shared memory.

#pragma once

#include "AttentionOperands.cuh"
#include "GemmOperands.cuh"

INLINE u32 attentionTilesAddress() {
  extern __shared__ Vec<u32, 4> attentionTiles[];
  return __cvta_generic_to_shared(attentionTiles);
}

/// Afterwards, the tile that was being read may be overwritten too.
INLINE void awaitCopies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// Rows of 16-bit elements in shared memory, padded so that ldmatrix meets no bank conflicts.
/// `sharedBytes` in Attention.cpp adds up the same.
template <int Rows, int Features>
struct AttentionTile {
  static constexpr int kSlices = (Features + 15) / 16;
  static constexpr u32 kRowBytes = 32 * kSlices + 16, kBytes = Rows * kRowBytes;
  u32 address;

  /// All 128 threads start to copy rows from `first`. What is out of bounds becomes zero.
  template <class T>
  INLINE void startCopy(HeadRows<const T> from, int batch, int head, int first, int end) const {
    constexpr u32 kOctets = Rows * 2 * kSlices;
    FOR_LANES(pass, (kOctets + 127) / 128) {
      const u32 octet = 128 * pass + threadIdx.x % 128;
      const int row = octet / (2 * kSlices), feature = octet % (2 * kSlices) * 8;
      const bool inside = first + row < end && feature < Features;
      if (octet < kOctets)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at(row, feature)),
                     "l"(inside ? from.row(batch, head, first + row) + feature : from.data),
                     "r"(inside ? 16 : 0)
                     : "memory");
    }
  }

  /// A block of 16 x 16 as four of 8 x 8: upper left, lower left, upper right, lower right.
  template <bool Transposed = false>
  INLINE void get(int row, int feature, u32 (&m)[4]) const {
    loadMatrices<Transposed>(at(row + threadIdx.x % 16, feature + threadIdx.x % 32 / 16 * 8), m);
  }

  INLINE u32 at(int row, int feature) const { return address + row * kRowBytes + 2 * feature; }
};
