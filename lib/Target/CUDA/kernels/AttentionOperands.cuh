// The sizes and operands of the attention kernels.

#pragma once

#include "Vec.cuh"

struct AttentionSizes {
  int batch, heads, keyHeads, queries, keys;

  /// How many heads share a key head.
  INLINE int group() const { return heads / keyHeads; }
};

/// Where a query's two numbers lie in the result of `prim.attention_statistics`.
INLINE i64 statisticsIndex(AttentionSizes sizes, int batch, int head, int query) {
  return 2 * ((i64(batch) * sizes.heads + head) * sizes.queries + query);
}

/// [batch, head, position, feature], with contiguous features and rows aligned to 16 bytes.
template <class T>
struct HeadRows {
  T *data;
  i64 batchStride, headStride, positionStride;

  INLINE T *row(int batch, int head, int position) const {
    return data + batch * batchStride + head * headStride + position * positionStride;
  }
};

template <class T>
struct AttentionOperands {
  HeadRows<const T> query, key, value;
  HeadRows<T> out;
};
