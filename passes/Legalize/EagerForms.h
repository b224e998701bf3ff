// Sums, exponentials and softmax in the very steps that eager takes, for `--numerics eager`.

#ifndef INGOT_PASSES_LEGALIZE_EAGERFORMS_H
#define INGOT_PASSES_LEGALIZE_EAGERFORMS_H

#include "ingot/Dialect/Prim/Tensor.h"

namespace ingot::prim {

/// A form of the operation whose bits depend on its operands' shapes and values alone, and not on
/// what it is fused with. Nothing if it has that form.
Tensor expandAsEager(Tensor result);

/// The unnormalized weights of an attention on `dtype`, from scores less their maximum, and the
/// total of each row.
std::pair<Tensor, Tensor> weighAsEager(Tensor shifted, DType dtype);

} // namespace ingot::prim

#endif
