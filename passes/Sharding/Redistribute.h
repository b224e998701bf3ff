// Moves a tensor from one placement to another.

#ifndef INGOT_PASSES_SHARDING_REDISTRIBUTE_H
#define INGOT_PASSES_SHARDING_REDISTRIBUTE_H

#include "Placement.h"

namespace ingot::sharding {

/// Roughly what each rank sends, at a plausible value of any dynamic size.
int64_t bytesToSend(TensorType whole, Placement from, Placement to, MeshAxis mesh);

/// The rank's part of a tensor of shape `whole`, from its part under another placement.
Tensor redistribute(Tensor part, Sizes whole, Placement from, Placement to,
                    const Communicator &communicator);

/// The number that leaves others as they are under `combiner`.
Operand identityOf(Combiner combiner, DType dtype);
/// Padding holds anything, NaN included, until this fills it.
Tensor fillPadding(Tensor part, Sizes whole, Split split, MeshAxis mesh, Operand fill);
/// `value` on the ranks where `condition` is 1, and the combiner's identity on the others.
Tensor keepWhere(Expr condition, Tensor value, Combiner combiner);

/// Whether every name for the global stands for all of it, so that cutting one cuts them all.
bool isOneTensor(GlobalOp global);

} // namespace ingot::sharding

#endif
