// The operands of HopperGemm.cuh: how TMA brings one layer of a tile into shared memory, and how
// wgmma finds it there. A layer is 128 bytes along k, and a slice, which one wgmma takes, is 32.
//
// `Extent` is the tile's size along m or n, and `first` is where it starts.

#pragma once

#include "GemmPatches.cuh"
#include "GemmTiles.cuh"
#include "Hopper.cuh"

constexpr int kLayerRowBytes = 128, kSliceRowBytes = 32;

/// A matrix behind a tensor map, whose axes are k and m or n (swapped if `Transposed`, which needs
/// 16-bit elements), then the batch's. `inBatch(batch, use)` calls `use` with their coordinates.
template <bool Transposed, bool Constant, class InBatch>
struct TmaOperand {
  static constexpr bool kTransposed = Transposed, kConstant = Constant;
  const TensorMap &map;
  InBatch inBatch;

  /// A transposed tile is cut into panels, with a row for each k that spans one swizzle.
  static constexpr int kPanelRows = kLayerRowBytes / 2;
  template <int Extent>
  static constexpr int kRowBytes = Transposed ? 2 * lesser(Extent & -Extent, 64) : kLayerRowBytes;

  INLINE int matrixFor(TilePlace<int> tile) const { return tile.batch; }

  /// Loads this block's part, for the `Parts` blocks that share the tile.
  template <int Extent, int Parts>
  INLINE void load(u32 to, Barrier full, int batch, int first, int k) const {
    constexpr int kBytes = kRowBytes<Extent>;
    const int row = blockIdx.x % Parts * ((Transposed ? kPanelRows : Extent) / Parts);
    auto loadBox = [&](u32 box, auto... at) {
      if constexpr (Parts == 1)
        tmaLoad(box + row * kBytes, map, full, at...);
      else
        tmaMulticast(box + row * kBytes, map, full, (1 << Parts) - 1, at...);
    };
    inBatch(batch, [&](auto... outer) {
      if constexpr (Transposed) {
        FOR_LANES(panel, 2 * Extent / kBytes) {
          loadBox(to + panel * kPanelRows * kBytes, first + panel * kBytes / 2, k + row, outer...);
        }
      } else {
        loadBox(to, k, first + row, outer...);
      }
    });
  }

  /// The first slice, from `row` on, which is a multiple of 64.
  template <int Extent>
  static INLINE u64 describe(u32 layer, int row) {
    constexpr int kBytes = kRowBytes<Extent>;
    return matrixDescriptor<kBytes>(layer + row * kLayerRowBytes,
                                    Transposed ? kPanelRows * kBytes : 16);
  }

  template <int Extent>
  static INLINE constexpr u32 sliceOffset(int slice) {
    return slice * (Transposed ? 16 * kRowBytes<Extent> : kSliceRowBytes);
  }
};

template <bool Transposed, bool Constant, class InBatch>
INLINE auto tmaOperand(const TensorMap &map, InBatch inBatch) {
  return TmaOperand<Transposed, Constant, InBatch>{map, inBatch};
}

/// The patches of images behind an im2col tensor map. A box has `BoxBytes` of one pixel of each
/// patch, so with few channels a layer takes several.
template <class T, int BoxBytes>
struct TmaPatches {
  static constexpr bool kTransposed = false, kConstant = false;
  const TensorMap &map;
  Patches patches;

  INLINE int matrixFor(TilePlace<int> tile) const { return patches.groupOf(tile.n); }

  template <int Extent, int Parts>
  INLINE void load(u32 to, Barrier full, int group, int first, int k) const {
    static_assert(Parts == 1);
    const Patches::Corner corner = patches.corner(first);
    FOR_LANES(box, kLayerRowBytes / BoxBytes) {
      const int start = k + box * int(BoxBytes / sizeof(T));
      // Past the end of k, channels that do not exist give zeros.
      const Patches::Tap tap =
          start < patches.depth() ? patches.tap(group, start) : Patches::Tap{0, 0, patches.pitch()};
      tmaLoadPatches(to + box * Extent * BoxBytes, map, full, tap.channel, corner.x, corner.y,
                     corner.image, tap.x, tap.y);
    }
  }

  template <int Extent>
  static INLINE u64 describe(u32 layer, int row) {
    return matrixDescriptor<BoxBytes>(layer + row * BoxBytes);
  }

  template <int Extent>
  static INLINE constexpr u32 sliceOffset(int slice) {
    const int bytes = slice * kSliceRowBytes;
    return bytes / BoxBytes * Extent * BoxBytes + bytes % BoxBytes;
  }
};
