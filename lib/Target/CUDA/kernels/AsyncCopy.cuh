// Copies from global to shared memory that a thread starts, and waits for later (cp.async).

#pragma once

#include "Vec.cuh"

/// Starts to copy 4, 8 or 16 bytes from global to shared memory, or zeros unless `inside`.
template <int Bytes>
INLINE void copyAsync(void *to, const void *from, bool inside) {
  const u32 address = __cvta_generic_to_shared(to), size = inside ? Bytes : 0;
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(size));
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(Bytes), "r"(size));
}

INLINE void commitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's groups of copies are still running.
template <int Pending>
INLINE void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
