// The formulas of docs/quantization.md.

#ifndef INGOT_PASSES_QUANTIZE_CODES_H
#define INGOT_PASSES_QUANTIZE_CODES_H

#include "ingot/Dialect/Prim/Quantized.h"

namespace ingot::quantize {

using prim::Tensor;

/// The elements of a row that share a scale in int4. Rows are padded to a multiple in any encoding.
constexpr int64_t kGroup = 64;

/// Rows of [groups, kGroup] codes. Scales and offsets are f32, and broadcast against them.
struct Codes {
  Encoding encoding;
  Tensor codes; ///< The low bits of integers
  Tensor scales;
  Tensor offsets; ///< Only in int4
};

/// A row whose length is not a multiple of `kGroup` goes on with its last element.
Codes encode(Tensor rows, prim::Quantization quantization);
/// The values in f32.
Tensor decode(const Codes &codes);
/// Undoes the grouping and padding of `encode`.
Tensor joinGroups(Tensor groups, sym::Expr length);

} // namespace ingot::quantize

#endif
