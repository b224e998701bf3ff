// Stand-ins for generated CPU kernels.

#include <sched.h>
#include <stdint.h>

#define KERNEL(name)                                                                               \
  void name(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end)

/// out[i] = a[i] + b[i % sizes[0]]
KERNEL(k_add) {
  const float *a = buffers[0];
  const float *b = buffers[1];
  float *out = buffers[2];
  for (int64_t i = begin; i < end; ++i)
    out[i] = a[i] + b[i % sizes[0]];
}

/// Faults with code 2 if any element is negative.
KERNEL(k_check) {
  for (int64_t i = begin; i < end; ++i)
    if (((const float *)buffers[0])[i] < 0)
      *(int32_t *)buffers[1] = 2;
}

/// Sets its word to 1, then waits for another thread to set it to 2.
KERNEL(k_wait) {
  int32_t *word = buffers[0];
  __atomic_store_n(word, 1, __ATOMIC_SEQ_CST);
  while (__atomic_load_n(word, __ATOMIC_SEQ_CST) != 2)
    sched_yield();
}

/// Stores a product of sizes[0] rows and sizes[1] columns.
void k_store(void *const *buffers, const int64_t *sizes, int64_t batch, int64_t m0, int64_t m1,
             int64_t n0, int64_t n1, const void *tile, int64_t stride) {
  float *out = (float *)buffers[0] + (batch * sizes[0] * sizes[1]);
  for (int64_t m = m0; m < m1; ++m)
    for (int64_t n = n0; n < n1; ++n)
      out[(m * sizes[1]) + n] = ((const float *)tile)[((m - m0) * stride) + (n - n0)];
}
