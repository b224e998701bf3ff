// Where the codes and scales of quantized matrices lie, as kernels/PackedWeights.cuh and
// runtime/cpu/elements.h read them.
//
// A matrix is cut into bands of rows: 16 on a GPU, and 1 on a CPU. A band has a tile of codes for
// each group of columns. In int4 each tile is followed by its rows' scales and offsets, and
// otherwise the last tile is followed by the rows' scales.

#ifndef INGOT_PASSES_QUANTIZE_LAYOUT_H
#define INGOT_PASSES_QUANTIZE_LAYOUT_H

#include "Codes.h"

#include "ingot/Support/Target.h"

namespace ingot::quantize {

class Layout {
public:
  /// For `type`, which is [matrices..., rows, columns], as products read it.
  Layout(prim::TensorType type, prim::Quantization quantization, Target target);

  /// Quantizes matrices of that shape into i32 words, which are [bands, words].
  Tensor pack(Tensor matrices) const;

  /// Some of the values in `words`. `choose` picks the same elements from any view of that shape.
  Tensor lookUp(Tensor words, llvm::function_ref<Tensor(Tensor)> choose) const;

private:
  bool grouped() const { return quantization.encoding == Encoding::Int4; }
  int64_t codesInWord() const { return grouped() ? 8 : 4; }
  int64_t codeWords() const { return bandRows * kGroup / codesInWord(); }

  /// From [bands, rows, groups, kGroup] to [bands, groups, words, codes], and back.
  Tensor toTiles(Tensor codes) const;
  Tensor fromTiles(Tensor tiles) const;
  /// From [bands, ..., rows] to the order in which main loops read scales, and back.
  Tensor pairRows(Tensor x, bool back = false) const;

  prim::TensorType type;
  prim::Quantization quantization;
  bool gpu;
  int64_t bandRows;
  sym::Expr bandsInMatrix, bands, groups;
  /// The axes that a tile's row and column split into, and their order in memory.
  sym::Shape digits;
  llvm::SmallVector<int64_t> order;
};

} // namespace ingot::quantize

#endif
