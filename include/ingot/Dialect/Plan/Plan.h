// The plan dialect. PlanOps.td documents the operations.

#ifndef INGOT_DIALECT_PLAN_PLAN_H
#define INGOT_DIALECT_PLAN_PLAN_H

#include "ingot/Dialect/Prim/Prim.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

#include "ingot/Dialect/Plan/PlanDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Plan/PlanAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Plan/PlanTypes.h.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/PlanOps.h.inc"

namespace ingot::plan {

/// Of slices, weights and state, in bytes.
constexpr int64_t kAlignment = 256;

/// On a module: kernels are compiled at run time, and launches keep their alternatives.
constexpr llvm::StringLiteral kLazyAttribute = "ingot.lazy";
/// On a module: a dictionary from problems to the names of the schedules that they must use.
constexpr llvm::StringLiteral kTuningAttribute = "ingot.tuning";

/// An entry's inputs and outputs, by index.
llvm::SmallVector<InputOp> getInputs(EntryOp entry);
llvm::SmallVector<OutputOp> getOutputs(EntryOp entry);

/// The first and last operation that touch a buffer, directly or through a descriptor, as
/// positions in the entry.
struct Lifetime {
  int64_t first;
  int64_t last;
};

/// Buffers that nothing touches are left out.
llvm::DenseMap<mlir::Value, Lifetime> computeLifetimes(EntryOp entry);

/// Pairs of indices whose lifetimes meet, at most two for each index. Any other two that meet are
/// linked by a rising chain of these, so keeping each pair in order keeps all in order.
llvm::SmallVector<std::pair<size_t, size_t>> findNeighbours(llvm::ArrayRef<Lifetime> lifetimes);

} // namespace ingot::plan

#endif
