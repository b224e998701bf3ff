// The operations of scheduled code, under their MLIR names, on scalars and lane by lane on vectors.

#pragma once

#include "Vec.cuh"

template <class A, class B>
INLINE auto min_of(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
INLINE auto max_of(A a, B b) {
  return a < b ? b : a;
}
template <class A, class B>
INLINE auto floor_div(A a, B b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <class A, class B>
INLINE auto floor_mod(A a, B b) {
  return b == 0 ? 0 : a - floor_div(a, b) * b;
}

/// The value that the thread at `threadIdx.x ^ Distance` passes. Beyond a warp, the whole block
/// must call it.
template <int Distance, class T>
INLINE T exchange(T value) {
  if constexpr (Distance >= 32) {
    __shared__ T slots[512];
    __syncthreads();
    slots[threadIdx.x] = value;
    __syncthreads();
    return slots[threadIdx.x ^ Distance];
  } else if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(~0u, int(value), Distance));
  } else {
    return __shfl_xor_sync(~0u, value, Distance);
  }
}

namespace op {

#define LANEWISE(name)                                                                             \
  template <class T, int N, class... Rest>                                                         \
  INLINE auto name(Vec<T, N> first, Rest... rest) {                                                \
    Vec<decltype(name(first[0], rest[0]...)), N> result;                                           \
    FOR_LANES(i, N) result[i] = name(first[i], rest[i]...);                                        \
    return result;                                                                                 \
  }

#define UNARY(name, result)                                                                        \
  template <class T>                                                                               \
  INLINE T name(T a) {                                                                             \
    return result;                                                                                 \
  }                                                                                                \
  template <class T, int N>                                                                        \
  INLINE Vec<T, N> name(Vec<T, N> a) {                                                             \
    FOR_LANES(i, N) a[i] = name(a[i]);                                                             \
    return a;                                                                                      \
  }

#define BINARY_TO(Result, name, result)                                                            \
  template <class T>                                                                               \
  INLINE Result name(T a, T b) {                                                                   \
    return Result(result);                                                                         \
  }                                                                                                \
  template <class T, int N>                                                                        \
  INLINE Vec<Result, N> name(Vec<T, N> a, Vec<T, N> b) {                                           \
    Vec<Result, N> lanes;                                                                          \
    FOR_LANES(i, N) lanes[i] = name(a[i], b[i]);                                                   \
    return lanes;                                                                                  \
  }

#define BINARY(name, result) BINARY_TO(T, name, result)
#define COMPARISON(name, result) BINARY_TO(bool, name, result)

// Integers are held as signed, and computed as unsigned, which wraps.
INLINE u32 unsign(bool a) { return a; }
INLINE u32 unsign(i8 a) { return u8(a); }
INLINE u32 unsign(i16 a) { return u16(a); }
INLINE u32 unsign(i32 a) { return a; }
INLINE u64 unsign(i64 a) { return a; }
LANEWISE(unsign)

BINARY(addi, unsign(a) + unsign(b))
BINARY(subi, unsign(a) - unsign(b))
BINARY(muli, unsign(a) * unsign(b))
BINARY(divsi, a / b)
BINARY(remsi, a % b)
BINARY(divui, unsign(a) / unsign(b))
BINARY(remui, unsign(a) % unsign(b))
BINARY(andi, (a & b))
BINARY(ori, a | b)
BINARY(xori, a ^ b)
BINARY(shli, unsign(a) << b)
BINARY(shrsi, a >> b)
BINARY(shrui, unsign(a) >> b)
BINARY(maxsi, a < b ? b : a)
BINARY(minsi, a < b ? a : b)
BINARY(maxui, unsign(a) < unsign(b) ? b : a)
BINARY(minui, unsign(a) < unsign(b) ? a : b)

COMPARISON(eq, a == b)
COMPARISON(ne, a != b)
COMPARISON(slt, a < b)
COMPARISON(sle, a <= b)
COMPARISON(ult, unsign(a) < unsign(b))
COMPARISON(ule, unsign(a) <= unsign(b))
COMPARISON(oeq, a == b)
COMPARISON(une, a != b)
COMPARISON(olt, a < b)
COMPARISON(ole, a <= b)

template <class T>
INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}
LANEWISE(select)

// The compiler never fuses these products with a sum, so a value is the same in every kernel.
INLINE f32 mulf(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 mulf(f64 a, f64 b) { return __dmul_rn(a, b); }
LANEWISE(mulf)
INLINE f32 fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
INLINE f64 fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }
LANEWISE(fma)

INLINE f32 maximumf(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE f32 minimumf(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
BINARY(maximumf, a != a || b != b ? a + b : ::fmax(a, b))
BINARY(minimumf, a != a || b != b ? a + b : ::fmin(a, b))

BINARY(addf, a + b)
BINARY(subf, a - b)
BINARY(divf, a / b)
BINARY(remf, ::fmod(a, b))
BINARY(powf, ::pow(a, b))
BINARY(atan2, ::atan2(a, b))
BINARY(copysign, ::copysign(a, b))
UNARY(negf, -a)
UNARY(absf, ::fabs(a))
UNARY(roundeven, ::rint(a))

#define LIBRARY(name) UNARY(name, ::name(a))
LIBRARY(exp)
LIBRARY(exp2)
LIBRARY(expm1)
LIBRARY(log)
LIBRARY(log2)
LIBRARY(log10)
LIBRARY(log1p)
LIBRARY(sqrt)
LIBRARY(rsqrt)
LIBRARY(sin)
LIBRARY(cos)
LIBRARY(tan)
LIBRARY(asin)
LIBRARY(acos)
LIBRARY(atan)
LIBRARY(sinh)
LIBRARY(cosh)
LIBRARY(tanh)
LIBRARY(asinh)
LIBRARY(acosh)
LIBRARY(atanh)
LIBRARY(erf)
LIBRARY(erfc)
LIBRARY(floor)
LIBRARY(ceil)
LIBRARY(trunc)

// For operators whose result is rounded to 16 bits.

INLINE f32 fast_exp(f32 a) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(a * 1.44269504f));
  return a;
}
LANEWISE(fast_exp)

INLINE f32 fast_divf(f32 a, f32 b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
LANEWISE(fast_divf)

INLINE f32 fast_tanh(f32 a) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
LANEWISE(fast_tanh)

/// The tanh of an odd polynomial that is fitted to atanh(erf(a)).
INLINE f32 fast_erf(f32 a) {
  const f32 square = fminf(a * a, 25);
  return fast_tanh(a * fmaf(fmaf(-1.988487e-3f, square, 0.1046678f), square, 1.1278465f));
}
LANEWISE(fast_erf)

#undef LIBRARY
#undef COMPARISON
#undef BINARY
#undef BINARY_TO
#undef UNARY
#undef LANEWISE

} // namespace op
