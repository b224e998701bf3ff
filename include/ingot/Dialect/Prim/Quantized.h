// Quantized weights in the prim dialect. Quantized.td documents the operations.

#ifndef INGOT_DIALECT_PRIM_QUANTIZED_H
#define INGOT_DIALECT_PRIM_QUANTIZED_H

#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Support/Encoding.h"

#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/Quantized.h.inc"

namespace ingot::prim {

struct Quantization {
  Encoding encoding;
  bool exact = false; ///< See `prim.quantize`

  bool operator==(const Quantization &) const = default;
};

/// How `rows` is quantized, if it only chooses, joins and narrows whole rows that all are, in one
/// way. An int8 tensor that is cast to floats counts as exactly quantized.
std::optional<Quantization> quantizationOf(mlir::Value rows);

/// The bits of the float8_e4m3fn nearest to each f32, as u8. What rounds past 448 gives NaN.
Tensor encodeFloat8(Tensor values);
/// The inverse, from the low byte of any integers.
Tensor decodeFloat8(Tensor bits);

} // namespace ingot::prim

#endif
