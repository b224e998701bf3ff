// What lowerings that sort, search or select by the data share.

#ifndef INGOT_PASSES_DECOMPOSE_SELECTION_H
#define INGOT_PASSES_DECOMPOSE_SELECTION_H

#include "Call.h"

namespace ingot::decompose {

/// The first `count` of the positions that sort each row stably.
Tensor argsort(Tensor rows, Expr count, bool descending = false);
/// Where each of `wanted` belongs in its row of the sorted `rows`, before or after its equals.
Tensor bisect(Tensor rows, Tensor wanted, bool right);

/// Says that `size`, from a call's declared shape, is `value`, which never exceeds `bound`. That
/// defines the size's symbol, or where it has none that is new, is checked.
void defineSize(Tensor value, Expr size, std::optional<Expr> bound);
/// For each axis of `mask`, the indices of its true elements. Defines `count`, their number.
Tensors indicesOfTrue(Tensor mask, Expr count);

} // namespace ingot::decompose

#endif
