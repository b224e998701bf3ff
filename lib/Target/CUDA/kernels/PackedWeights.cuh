// Quantized weights, as passes/Quantize/Layout.cpp packs them for a GPU, and their products.
//
// A band is 16 columns of C. It has a tile for each 64 of k, in the order in which a warp's lanes
// hold the A operand of mma.sync and wgmma. So the weights take the tensor cores' wide side, and a
// product of few rows wastes little. After its tiles, a band of bytes has a scale for each column.

#pragma once

#include "AsyncCopy.cuh"
#include "GemmOperands.cuh"
#include "GemmTiles.cuh"
#include "Hopper.cuh"

enum class Encoding { Int8, Int4, Fp8 };

constexpr int kBandColumns = 16, kTileDepth = 64;

/// a * b + c on pairs of 16-bit floats, rounded once.
template <class Half>
INLINE u32 fmaPairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (isSame<Half, bf16>)
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  else
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/// (bits & mask) ^ flipped, in one instruction although both are constants.
INLINE u32 maskAndFlip(u32 bits, u32 mask, u32 flipped) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flipped));
  return result;
}

/// The exact values of two codes, which are at bits 0 and 16. An integer is written into the
/// mantissa of the power of two whose last place is 1, and that power is then taken away.
template <class Half, Encoding E>
INLINE u32 decodePair(u32 bits) {
  constexpr bool kBfloat = isSame<Half, bf16>;
  constexpr u32 kBoth = 0x10001, kSigns = 0x8000 * kBoth;
  constexpr u32 kOne = (kBfloat ? 0x3F80 : 0x3C00) * kBoth;
  constexpr u32 kPower = (kBfloat ? 0x4300 : 0x6400) * kBoth;
  if constexpr (E == Encoding::Int4) {
    return fmaPairs<Half>(maskAndFlip(bits, 0xF * kBoth, kPower), kOne, kPower | kSigns);
  } else if constexpr (E == Encoding::Fp8) {
    // The fields move to their places, and a product makes up for the exponent's bias.
    const u32 moved = (bits & 0x7F * kBoth) << (kBfloat ? 4 : 7) | (bits << 8 & kSigns);
    return fmaPairs<Half>(moved, (kBfloat ? 0x7B80 : 0x5C00) * kBoth, kSigns);
  } else if constexpr (kBfloat) {
    // The mantissa has room for seven bits. The sign bit doubles what is taken away.
    return fmaPairs<Half>(maskAndFlip(bits, 0x7F * kBoth, kPower), kOne,
                          maskAndFlip(bits, 0x80 * kBoth, kPower | kSigns));
  } else {
    constexpr u32 kBiased = kPower | 0x80 * kBoth;
    return fmaPairs<Half>(maskAndFlip(bits, 0xFF * kBoth, kBiased), kOne, kBiased | kSigns);
  }
}

INLINE f16 halfFor(f16) { return {}; }
INLINE bf16 halfFor(auto) { return {}; }

/// A lane's part of one tile.
template <class T, Encoding E>
struct PackedTile {
  static constexpr bool kGrouped = E == Encoding::Int4;
  static constexpr int kBytes = kGrouped ? 576 : 1024;
  /// What codes are decoded to, and the type of a group's scale and offset.
  using Half = decltype(halfFor(T()));

  Vec<u32, 4> first;
  /// More codes, or the scale and offset of each of the lane's two columns.
  Vec<u32, kGrouped ? 2 : 4> second;

  static INLINE int firstAt() { return threadIdx.x % 32 * 16; }
  static INLINE int secondAt() { return 512 + (kGrouped ? threadIdx.x % 32 / 4 * 8 : firstAt()); }

  INLINE void loadShared(const char *tile) {
    first = load<4>(reinterpret_cast<const u32 *>(tile + firstAt()));
    second = load<sizeof(second) / 4>(reinterpret_cast<const u32 *>(tile + secondAt()));
  }

  INLINE void loadGlobal(const char *tile) {
    first = loadStreaming<4>(tile + firstAt());
    second = loadStreaming<sizeof(second) / 4>(tile + secondAt());
  }

  /// Register `i` of `warpMma`'s A, for one of the four slices of 16 along k.
  INLINE u32 codes(int slice, int i) const {
    if constexpr (kGrouped)
      return decodePair<Half, E>(first[slice] >> 4 * i);
    else
      return decodePair<Half, E>((slice < 2 ? first : second)[slice % 2 * 2 + i / 2] >> i % 2 * 8);
  }

  /// The same, with a group's scale and offset applied.
  INLINE u32 halves(int slice, int i) const {
    if constexpr (kGrouped)
      return fmaPairs<Half>(codes(slice, i), __byte_perm(second[i % 2], 0, 0x1010),
                            __byte_perm(second[i % 2], 0, 0x3232));
    else
      return codes(slice, i);
  }

  INLINE Vec<f32, 2> floats(int slice, int i) const {
    auto widen = [](u32 pair) { return convert<f32>(bitcast<Vec<Half, 2>>(pair)); };
    Vec<f32, 2> values = widen(codes(slice, i));
    if constexpr (kGrouped) {
      const Vec<f32, 2> group = widen(second[i % 2]);
      FOR_LANES(e, 2) values[e] = fmaf(values[e], group[0], group[1]);
    }
    return values;
  }
};

template <class T, Encoding E>
struct PackedBands {
  using Tile = PackedTile<T, E>;
  const char *first;
  int tiles; ///< In a band
  i64 count; ///< In a matrix

  INLINE PackedBands(const void *words, i64 n, i64 k)
      : first(static_cast<const char *>(words)), tiles(divideUp(k, kTileDepth)),
        count(divideUp(n, kBandColumns)) {}

  INLINE int bytes() const { return tiles * Tile::kBytes + (Tile::kGrouped ? 0 : 128); }

  /// The band that starts at `column`. Past the end it is the last, whose sums are then dropped.
  INLINE const char *at(i64 matrix, i64 column) const {
    return first + (matrix * count + lesser(column / kBandColumns, count - 1)) * bytes();
  }

  /// What is left to multiply the sums of this lane's two columns by.
  INLINE Vec<f32, 2> scales(const char *band) const {
    if constexpr (Tile::kGrouped)
      return {1, 1};
    else
      return bitcast<Vec<f32, 2>>(
          loadStreaming<2>(band + tiles * Tile::kBytes + threadIdx.x % 32 / 4 * 8));
  }
};

/// One warp's sums over `Bands` bands, for `Rows` rows of A.
///
/// `add` takes a tile of each band. `a(row, k)` is the place in shared memory of an element of A,
/// with k counted from the tiles' start; the 16 bytes around it are contiguous. `forEach` calls
/// `use(band, row, column, sum)` in one lane for each sum, with the column counted in the band.
template <class T, int Rows, int Bands, bool OnTensorCores = isHalf<T>>
struct PackedSums {
  static constexpr int kOctets = (Rows + 7) / 8;
  f32 d[Bands][4 * kOctets] = {};

  INLINE void add(const auto (&tiles)[Bands], auto a) {
    const int lane = threadIdx.x % 32;
    FOR_LANES(half, 2) {
      u32 weights[Bands][2][4];
      FOR_LANES(b, Bands) FOR_LANES(s, 2) FOR_LANES(i, 4) {
        weights[b][s][i] = tiles[b].halves(2 * half + s, i);
      }
      FOR_LANES(j, kOctets) {
        u32 x[4];
        const int row = Rows % 8 == 0 ? 8 * j + lane % 8 : lesser(8 * j + lane % 8, Rows - 1);
        loadMatrices(__cvta_generic_to_shared(a(row, 32 * half + lane / 8 * 8)), x);
        FOR_LANES(s, 2) FOR_LANES(b, Bands) {
          warpMma<T>(*reinterpret_cast<f32(*)[4]>(d[b] + 4 * j), weights[b][s], x[2 * s],
                     x[2 * s + 1]);
        }
      }
    }
  }

  INLINE void forEach(const Vec<f32, 2> (&scales)[Bands], auto use) const {
    const int lane = threadIdx.x % 32;
    FOR_LANES(b, Bands) FOR_LANES(j, kOctets) FOR_LANES(h, 2) FOR_LANES(e, 2) {
      const int row = 8 * j + lane % 4 * 2 + e;
      if (Rows % 8 == 0 || row < Rows)
        use(b, row, lane / 4 + 8 * h, d[b][4 * j + 2 * h + e] * scales[b][h]);
    }
  }
};

/// In f32, each lane multiplies the weights that it holds by every row.
template <int Rows, int Bands>
struct PackedSums<f32, Rows, Bands, false> {
  f32 d[Bands][Rows][2] = {};

  INLINE void add(const auto (&tiles)[Bands], auto a) {
    FOR_LANES(slice, 4) FOR_LANES(side, 2) {
      Vec<f32, 2> weights[Bands][2];
      FOR_LANES(b, Bands) FOR_LANES(h, 2) weights[b][h] = tiles[b].floats(slice, 2 * side + h);
      FOR_LANES(row, Rows) {
        const Vec<f32, 2> x = load<2>(a(row, 16 * slice + 8 * side + threadIdx.x % 4 * 2));
        FOR_LANES(b, Bands) FOR_LANES(h, 2) FOR_LANES(e, 2) {
          d[b][row][h] = fmaf(weights[b][h][e], x[e], d[b][row][h]);
        }
      }
    }
  }

  INLINE void forEach(const Vec<f32, 2> (&scales)[Bands], auto use) const {
    FOR_LANES(b, Bands) FOR_LANES(row, Rows) FOR_LANES(h, 2) {
      f32 sum = d[b][row][h] + __shfl_xor_sync(~0u, d[b][row][h], 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (threadIdx.x % 4 == 0)
        use(b, row, threadIdx.x % 32 / 4 + 8 * h, sum * scales[b][h]);
    }
  }
};

/// Brings 16 bytes of a row of A, from `k` on, into shared memory. Those at or past `depth` are
/// zero. If A is `Aligned`, it has whole contiguous units, and the copy is asynchronous.
template <bool Aligned, class T>
INLINE void stageUnit(T *to, const T *row, i64 stride, int k, int depth) {
  if constexpr (Aligned) {
    copyAsync<16>(to, row + (k < depth ? k : 0), k < depth);
  } else {
    Vec<T, 16 / sizeof(T)> unit;
    FOR_LANES(i, int(16 / sizeof(T))) unit[i] = k + i < depth ? row[(k + i) * stride] : T{};
    store(to, unit);
  }
}
