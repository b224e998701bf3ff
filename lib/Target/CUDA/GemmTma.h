// The operands that kernels/HopperGemmOperands.cuh can load, and their tensor maps.

#ifndef INGOT_TARGET_CUDA_GEMMTMA_H
#define INGOT_TARGET_CUDA_GEMMTMA_H

#include "GemmSchedules.h"

namespace ingot::cuda::gemm {

/// The length along k of a layer of a tile.
constexpr int kLayerRowBytes = 128;

class TmaOperand {
public:
  enum Kind { AlongK, Transposed, Im2col };

  /// Nothing if TMA cannot address the operand, or wgmma cannot take it that way.
  static std::optional<TmaOperand> ofA(const GemmProblem &problem);
  static std::optional<TmaOperand> ofB(const GemmProblem &problem);

  /// For tiles of `extent` along m or n, of which `sharers` blocks each load a part.
  TensorMapSpec tensorMap(int extent, int sharers) const;
  /// The rows of boxes in one layer of such a tile. Narrow panels have more, and shorter.
  int rowsInLayer(int extent) const {
    return kind == Transposed ? extent * 64 / std::min(extent & -extent, 64) : extent;
  }
  /// The boxes that cross one layer along k.
  int boxesInLayer() const { return kLayerRowBytes / boxBytes; }

  Kind kind = AlongK;
  std::string declarations; ///< Statements that `argument` needs
  std::string argument;     ///< Of `hopperGemm`

private:
  TmaOperand(const char *name, const Strided &operand);

  static std::optional<TmaOperand> ofMatrix(const char *name, const GemmProblem &problem,
                                            const Matrix &matrix);
  static std::optional<TmaOperand> ofPatches(const char *name, const Strided &images,
                                             Patches patches, sym::Expr n);

  TensorMapSpec map; ///< All but the box
  int boxBytes = kLayerRowBytes;
};

} // namespace ingot::cuda::gemm

#endif
