// Warpgroup matrix products (wgmma) on bf16, f16 and TensorFloat-32, accumulated in f32.
//
// One instruction computes D[64, N] += A[64, 16] * B[N, 16]^T, for N of 8 or a multiple of 16 up to
// 256. Each of the 128 threads holds N / 2 elements of D: d[4 * j + 2 * h + e] is in row
// 16 * warp + lane / 4 + 8 * h and column 8 * j + 2 * (lane % 4) + e. An A in registers is laid out
// as 16 columns of D are: a[i] packs d[2 * i] and d[2 * i + 1].

#pragma once

#include "Vec.cuh"

/// Describes an operand in shared memory, as TMA leaves it: rows of `Swizzle` bytes (32, 64 or
/// 128), from a 1024-byte aligned address.
///
/// Normally a row runs along k, and the next 16 of k are 32 bytes on. In a transposed operand a row
/// runs along m or n, the next 16 of k are 16 rows on, and an operand wider than one row continues
/// in another panel of rows, `panelBytes` on.
template <int Swizzle = 128>
INLINE u64 matrixDescriptor(u32 address, u32 panelBytes = 16) {
  constexpr u32 mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3;
  constexpr u32 high = 8 * Swizzle >> 4 | mode << 30;
  return u64(high) << 32 | ((address & 0x3FFFF) >> 4 | panelBytes >> 4 << 16);
}

/// The descriptor of the operand `bytes` further on.
INLINE u64 advanceDescriptor(u64 descriptor, u32 bytes) {
  return (descriptor & 0xFFFFFFFF00000000) | u32(u32(descriptor) + (bytes >> 4));
}

/// Orders earlier accesses to registers before the products that follow.
INLINE void wgmmaFence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a group of products.
INLINE void wgmmaCommit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` groups are still running.
template <int Pending>
INLINE void wgmmaWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving accesses to these registers across a fence or a wait.
template <int Count>
INLINE void pinRegisters(f32 (&values)[Count]) {
  FOR_LANES(i, Count) asm volatile("" : "+f"(values[i])::"memory");
}

template <int Count>
INLINE void pinRegisters(u32 (&values)[Count]) {
  FOR_LANES(i, Count) asm volatile("" : "+r"(values[i])::"memory");
}

// Inline PTX has no loops, so each width spells out its registers. `wgmma<Half, TransposeA,
// TransposeB>(d, a, b, add)` takes two descriptors, and `wgmmaFromRegisters<Half, TransposeB>(d, a,
// b, add)` takes four registers of A. The size of `d` gives N. Unless `add`, D is overwritten.
// `wgmma<f32>` multiplies in TensorFloat-32: it takes 8 of k, and cannot transpose.

// clang-format off
#define WGMMA_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_8(i) WGMMA_4(i), WGMMA_4(i + 4)
#define WGMMA_D8 WGMMA_4(0)
#define WGMMA_D16 WGMMA_8(0)
#define WGMMA_D32 WGMMA_D16, WGMMA_8(8)
#define WGMMA_D48 WGMMA_D32, WGMMA_8(16)
#define WGMMA_D64 WGMMA_D48, WGMMA_8(24)
#define WGMMA_D80 WGMMA_D64, WGMMA_8(32)
#define WGMMA_D96 WGMMA_D80, WGMMA_8(40)
#define WGMMA_D112 WGMMA_D96, WGMMA_8(48)
#define WGMMA_D128 WGMMA_D112, WGMMA_8(56)
#define WGMMA_D144 WGMMA_D128, WGMMA_8(64)
#define WGMMA_D160 WGMMA_D144, WGMMA_8(72)
#define WGMMA_D176 WGMMA_D160, WGMMA_8(80)
#define WGMMA_D192 WGMMA_D176, WGMMA_8(88)
#define WGMMA_D208 WGMMA_D192, WGMMA_8(96)
#define WGMMA_D224 WGMMA_D208, WGMMA_8(104)
#define WGMMA_D240 WGMMA_D224, WGMMA_8(112)
#define WGMMA_D256 WGMMA_D240, WGMMA_8(120)
#define WGMMA_R8 "%0,%1,%2,%3"
#define WGMMA_R16 WGMMA_R8 ",%4,%5,%6,%7"
#define WGMMA_R32 WGMMA_R16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_R48 WGMMA_R32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define WGMMA_R64 WGMMA_R48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_R80 WGMMA_R64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define WGMMA_R96 WGMMA_R80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define WGMMA_R112 WGMMA_R96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define WGMMA_R128 WGMMA_R112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_R144 WGMMA_R128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define WGMMA_R160 WGMMA_R144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define WGMMA_R176 WGMMA_R160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define WGMMA_R192 WGMMA_R176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define WGMMA_R208 WGMMA_R192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define WGMMA_R224 WGMMA_R208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define WGMMA_R240 WGMMA_R224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define WGMMA_R256 WGMMA_R240 ",%120,%121,%122,%123,%124,%125,%126,%127"

#define WGMMA_ASM(N, k, type, flag, operands, ...)                                                 \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async.sync.aligned.m64n" #N \
               "k" #k ".f32." type "." type " {" WGMMA_R##N "}, " operands ";}"                    \
               : WGMMA_D##N : "r"(int(add)), __VA_ARGS__)
#define WGMMA_TYPED(N, ...)                                                                        \
  if constexpr (isSame<Half, bf16>) WGMMA_ASM(N, 16, "bf16", __VA_ARGS__);                         \
  else WGMMA_ASM(N, 16, "f16", __VA_ARGS__)

// i0 to i6 number the operands that follow the accumulators.
#define WGMMA_WIDTH(N, i0, i1, i2, i3, i4, i5, i6)                                                 \
  template <class Half, bool TransposeA = false, bool TransposeB = false>                          \
  INLINE void wgmma(f32 (&d)[N / 2], u64 a, u64 b, bool add) {                                     \
    if constexpr (isSame<Half, f32>)                                                               \
      WGMMA_ASM(N, 8, "tf32", i0, "%" #i1 ", %" #i2 ", p, 1, 1", "l"(a), "l"(b));                  \
    else WGMMA_TYPED(N, i0, "%" #i1 ", %" #i2 ", p, 1, 1, %" #i3 ", %" #i4,                        \
                     "l"(a), "l"(b), "n"(int(TransposeA)), "n"(int(TransposeB)));                  \
  }                                                                                                \
  template <class Half, bool TransposeB = false>                                                   \
  INLINE void wgmmaFromRegisters(f32 (&d)[N / 2], const u32 *a, u64 b, bool add) {                 \
    WGMMA_TYPED(N, i0, "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", p, 1, 1, %" #i6,       \
                "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TransposeB)));         \
  }

WGMMA_WIDTH(8, 4, 5, 6, 7, 8, 9, 10)
WGMMA_WIDTH(16, 8, 9, 10, 11, 12, 13, 14)
WGMMA_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
WGMMA_WIDTH(48, 24, 25, 26, 27, 28, 29, 30)
WGMMA_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
WGMMA_WIDTH(80, 40, 41, 42, 43, 44, 45, 46)
WGMMA_WIDTH(96, 48, 49, 50, 51, 52, 53, 54)
WGMMA_WIDTH(112, 56, 57, 58, 59, 60, 61, 62)
WGMMA_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
WGMMA_WIDTH(144, 72, 73, 74, 75, 76, 77, 78)
WGMMA_WIDTH(160, 80, 81, 82, 83, 84, 85, 86)
WGMMA_WIDTH(176, 88, 89, 90, 91, 92, 93, 94)
WGMMA_WIDTH(192, 96, 97, 98, 99, 100, 101, 102)
WGMMA_WIDTH(208, 104, 105, 106, 107, 108, 109, 110)
WGMMA_WIDTH(224, 112, 113, 114, 115, 116, 117, 118)
WGMMA_WIDTH(240, 120, 121, 122, 123, 124, 125, 126)
WGMMA_WIDTH(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on
