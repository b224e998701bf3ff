// Element types, short vectors, and memory accesses of up to 16 bytes.

#pragma once

#define INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// The 16-bit floats are storage only: arithmetic is done in f32.
struct bf16 {
  u16 bits;
};
struct f16 {
  u16 bits;
};

template <class A, class B>
constexpr bool isSame = false;
template <class A>
constexpr bool isSame<A, A> = true;
template <class T>
constexpr bool isHalf = isSame<T, bf16> || isSame<T, f16>;

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T lanes[N];

  INLINE T &operator[](int i) { return lanes[i]; }
  INLINE const T &operator[](int i) const { return lanes[i]; }
};

#define FOR_LANES(i, N) _Pragma("unroll") for (int i = 0; i < (N); ++i)

template <class To, class From>
INLINE To bitcast(const From &value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <int N, class T>
INLINE Vec<T, N> splat(T value) {
  Vec<T, N> result;
  FOR_LANES(i, N) result[i] = value;
  return result;
}

/// Rounds two floats to a 16-bit type, in one register.
template <class Half>
INLINE u32 pack(f32 low, f32 high) {
  u32 bits;
  if constexpr (isSame<Half, bf16>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

template <class To, class From>
INLINE To convert(From value) {
  if constexpr (isSame<To, From>) {
    return value;
  } else if constexpr (isSame<From, bf16>) {
    return convert<To>(__uint_as_float(u32(value.bits) << 16));
  } else if constexpr (isSame<From, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return convert<To>(wide);
  } else if constexpr (isHalf<To>) {
    return To{u16(pack<To>(f32(value), 0))};
  } else {
    return To(value);
  }
}

template <class To, class From, int N>
INLINE Vec<To, N> convert(Vec<From, N> value) {
  Vec<To, N> result;
  if constexpr (isHalf<To> && isSame<From, f32> && N % 2 == 0) {
    Vec<u32, N / 2> pairs;
    FOR_LANES(i, N / 2) pairs[i] = pack<To>(value[2 * i], value[2 * i + 1]);
    result = bitcast<Vec<To, N>>(pairs);
  } else if constexpr (isSame<To, f32> && isSame<From, bf16> && N % 2 == 0) {
    const auto pairs = bitcast<Vec<u32, N / 2>>(value);
    FOR_LANES(i, N / 2) {
      result[2 * i] = __uint_as_float(pairs[i] << 16);
      result[2 * i + 1] = __uint_as_float(pairs[i] & 0xFFFF0000u);
    }
  } else {
    FOR_LANES(i, N) result[i] = convert<To>(value[i]);
  }
  return result;
}

/// The same bytes as whole registers, which keeps the compiler from splitting an access.
template <int Bytes>
struct Words {
  using Type = Vec<u32, Bytes / 4>;
};
template <>
struct Words<2> {
  using Type = u16;
};
template <>
struct Words<1> {
  using Type = u8;
};

/// `address` is aligned as Vec<T, N> is.
template <int N, class T>
INLINE Vec<T, N> load(const T *address) {
  using Raw = typename Words<sizeof(T) * N>::Type;
  const Raw raw = *reinterpret_cast<const Raw *>(address);
  return bitcast<Vec<T, N>>(raw);
}

template <class T, int N>
INLINE void store(T *address, Vec<T, N> value) {
  using Raw = typename Words<sizeof(T) * N>::Type;
  const Raw raw = bitcast<Raw>(value);
  // NVRTC 13 splits some vector stores to global memory into words, unless they are spelled out.
  if constexpr (sizeof(Raw) >= 8) {
    if (__isGlobal(address)) {
      const u64 to = __cvta_generic_to_global(address);
      if constexpr (sizeof(Raw) == 8)
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(raw[0]), "r"(raw[1])
                     : "memory");
      FOR_LANES(i, int(sizeof(Raw) / 16)) {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to + 16 * i), "r"(raw[4 * i]),
                     "r"(raw[4 * i + 1]), "r"(raw[4 * i + 2]), "r"(raw[4 * i + 3])
                     : "memory");
      }
      return;
    }
  }
  *reinterpret_cast<Raw *>(address) = raw;
}

/// Programmatic dependent launch: returns once earlier kernels have ended and their stores are
/// visible. Before it, a kernel may touch no global memory but constant weights.
INLINE void awaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel's blocks start, as far as their own `awaitPreviousKernel`.
INLINE void releaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
