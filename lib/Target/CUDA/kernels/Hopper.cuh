// The sm_90a instructions that main loops are built from: barriers, clusters, the tensor memory
// accelerator (TMA) and, through HopperMma.cuh, warpgroup matrix products.
//
// Shared memory is addressed by 32-bit offsets, as the instructions take it.

#pragma once

#include "HopperMma.cuh"
#include "Vec.cuh"

//===--- Shared memory ---===//

/// The block's dynamic shared memory, rounded up to the 1024 bytes that swizzled tiles need.
/// Launches ask for 1024 bytes more than they use.
INLINE u32 alignedSharedMemory() {
  extern __shared__ char dynamicShared[];
  return (u32(__cvta_generic_to_shared(dynamicShared)) + 1023) & ~1023u;
}

template <class T>
INLINE T *sharedPointer(u32 address) {
  return static_cast<T *>(__cvta_shared_to_generic(address));
}

/// Where TMA and wgmma keep byte `offset` of a 1024-byte aligned tile with rows of `Swizzle` bytes.
template <int Swizzle = 128>
INLINE u32 swizzled(u32 offset) {
  return offset ^ (offset >> 3 & (Swizzle - 16));
}

/// The inverse of `loadMatrices`, in GemmOperands.cuh.
INLINE void storeMatrices(u32 row, u32 m0, u32 m1, u32 m2, u32 m3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(m0), "r"(m1), "r"(m2), "r"(m3)
               : "memory");
}

/// Makes this thread's ordinary stores to shared memory visible to TMA and wgmma.
INLINE void fenceAsyncProxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//===--- Warps and warpgroups ---===//

/// `value`, which is the same in all lanes, in a form that the compiler knows to be so.
INLINE int warpUniform(int value) { return __shfl_sync(~0u, value, 0); }

/// True in one lane of a converged warp.
INLINE bool electOne() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

/// Waits until `threads` threads have synced or arrived at hardware barrier `id`, 1 to 15.
INLINE void syncNamed(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

INLINE void arriveNamed(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// A whole warpgroup hands registers back to the block, or takes them, to have `Count` a thread.
template <int Count>
INLINE void shrinkRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
INLINE void growRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

//===--- Clusters ---===//

/// The address of the same place in the shared memory of block `rank` of the cluster.
INLINE u32 inBlock(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

template <class T>
INLINE const T *inBlock(const T *pointer, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
  return pointer;
}

/// Publishes this block's shared memory to the cluster, with the arrival that follows. A plain
/// release would wait for global memory too.
INLINE void releaseSharedMemory() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
}

/// The halves of a barrier over all threads of the cluster that have not exited. Arrival orders no
/// memory access, so it is cheap; `fenceBarrierInit` is enough to publish barriers.
INLINE void arriveCluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void waitCluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

//===--- Barriers in shared memory ---===//

/// An mbarrier. A phase ends when all arrivals and all expected bytes have come.
struct Barrier {
  u32 address;

  /// The barrier `index` places on, in an array of them.
  INLINE Barrier operator[](int index) const { return {address + 8 * index}; }

  INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// Arrives at this barrier's twin in block `rank` of the cluster.
  INLINE void arriveInBlock(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(inBlock(address, rank))
                 : "memory");
  }

  /// Arrives once this thread's earlier cp.async copies have landed.
  INLINE void arriveAfterCopies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  INLINE void arriveExpecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, `wait(1)` returns at once.
  INLINE void wait(u32 parity) const {
    asm volatile("{.reg .pred p; RETRY: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                 " @!p bra RETRY;}" ::"r"(address),
                 "r"(parity)
                 : "memory");
  }
};

/// Follows `Barrier::init` in the same thread, ahead of a block or cluster barrier.
INLINE void fenceBarrierInit() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fenceAsyncProxy();
}

/// A position in a ring of buffers. A consumer waits on `full[stage]` with `parity`, and a producer
/// on `empty[stage]` with `parity ^ 1`.
template <int Stages>
struct Ring {
  u32 stage = 0, parity = 0;

  INLINE void advance() {
    if (++stage == Stages)
      stage = 0, parity ^= 1;
  }

  INLINE void advance(u32 count) {
    stage += count;
    parity ^= stage / Stages & 1;
    stage %= Stages;
  }
};

//===--- TMA ---===//

/// A CUtensorMap. Kernels take it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

INLINE void prefetchTensorMap(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Issues `head.Nd tail`, where `tail` mentions the coordinates between `before` and `after`. They
// are operands 0 to 4, and the others follow.
#define TMA_OF_RANK(rank, list, head, before, after, ...)                                          \
  if constexpr (sizeof...(at) == rank)                                                             \
  asm volatile(head "." #rank "d" before list after ::"r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]),  \
               "r"(c[4]), __VA_ARGS__                                                              \
               : "memory")
#define TMA(...)                                                                                   \
  static_assert(sizeof...(at) >= 2 && sizeof...(at) <= 5);                                         \
  const int c[5] = {int(at)...};                                                                   \
  TMA_OF_RANK(2, "{%0, %1}", __VA_ARGS__);                                                         \
  TMA_OF_RANK(3, "{%0, %1, %2}", __VA_ARGS__);                                                     \
  TMA_OF_RANK(4, "{%0, %1, %2, %3}", __VA_ARGS__);                                                 \
  TMA_OF_RANK(5, "{%0, %1, %2, %3, %4}", __VA_ARGS__)

/// Starts to copy the box at coordinates `at`, innermost first, and counts its bytes on `barrier`.
/// What lies outside the tensor is read as zero, and counts too.
template <class... Index>
INLINE void tmaLoad(u32 to, const TensorMap &map, Barrier barrier, Index... at) {
  TMA("cp.async.bulk.tensor", ".shared::cluster.global.mbarrier::complete_tx::bytes [%5], [%6, ",
      "], [%7];", "r"(to), "l"(&map), "r"(barrier.address));
}

/// As `tmaLoad`, to the same address and barrier in each block of the cluster that `blocks` has a
/// bit for.
template <class... Index>
INLINE void tmaMulticast(u32 to, const TensorMap &map, Barrier barrier, u16 blocks, Index... at) {
  TMA("cp.async.bulk.tensor",
      ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%5], [%6, ",
      "], [%7], %8;", "r"(to), "l"(&map), "r"(barrier.address), "h"(blocks));
}

/// Starts to store a box, less what lies outside the tensor. The threads that wrote it have run
/// `fenceAsyncProxy` and then a barrier.
template <class... Index>
INLINE void tmaStore(const TensorMap &map, u32 from, Index... at) {
  TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group [%5, ", "], [%6];", "l"(&map),
      "r"(from));
}

#undef TMA
#undef TMA_OF_RANK

/// As `tmaLoad`, from an im2col map of images. The box has a run of channels from one pixel in each
/// of consecutive patches: the pixel (`dx`, `dy`) from its corner. The first corner is (`x`, `y`).
INLINE void tmaLoadPatches(u32 to, const TensorMap &map, Barrier barrier, int channel, int x, int y,
                           int image, u16 dx, u16 dy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
               "l"(&map), "r"(barrier.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx),
               "h"(dy)
               : "memory");
}

/// Starts to copy contiguous bytes to the shared memory of block `rank`, and counts them on its
/// `barrier`. This block must stay until they have arrived.
INLINE void bulkSend(u32 rank, u32 to, u32 from, u32 bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];" ::"r"(inBlock(to, rank)),
               "r"(from), "r"(bytes), "r"(inBlock(barrier.address, rank))
               : "memory");
}

/// Closes a group of this thread's stores.
INLINE void commitStores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's groups are still reading shared memory.
template <int Pending>
INLINE void awaitStoreReads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}
