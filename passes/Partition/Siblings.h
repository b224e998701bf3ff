// Partitioning for training, where many kernels read the same activation or gradient.

#ifndef INGOT_PASSES_PARTITION_SIBLINGS_H
#define INGOT_PASSES_PARTITION_SIBLINGS_H

#include "Grouping.h"

namespace ingot::partition {

using Groups = std::vector<std::unique_ptr<Group>>;

/// Whether `body` is a function of a training library, whose roundings may differ from eager's.
bool isTraining(mlir::Block &body);

/// Whether a kernel that recomputes `op` moves no more bytes than one that loads its result.
bool readsNoMoreThanItsSize(mlir::Operation *op, const Storage &storage);

/// In training, merges independent kernels that share an input or are tiny.
void mergeSiblings(mlir::Block &body, Groups &order, const Storage &storage);

} // namespace ingot::partition

#endif
