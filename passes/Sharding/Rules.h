// What each operation lets the ranks do apart.

#ifndef INGOT_PASSES_SHARDING_RULES_H
#define INGOT_PASSES_SHARDING_RULES_H

#include "Placement.h"

namespace ingot::sharding {

/// An operation as a loop over a space, where each point reads and writes the elements that the
/// maps give. The ranks may divide any axis of the space. An axis of a tensor that must stay whole
/// has 0 in its map, so nothing can divide it.
struct Rule {
  Shape space;
  llvm::SmallVector<Shape, 3> operands, results;

  /// Axes of the space that may not be divided after all.
  llvm::SmallVector<int64_t> whole;
  /// How points that land on one element of a result are combined, if they can be.
  std::optional<Combiner> combiner;
  /// The first operand is where the combination starts, rather than something that it reads.
  bool accumulates = false;
  /// Applying it to each term of a sum gives the terms of the result.
  bool linear = false;
  /// The first operand's map may leave its bounds, and then reads nothing.
  bool mayLeave = false;
  /// It cannot be given padding.
  bool needsEvenParts = false;

  Access accessOf(mlir::OpOperand &operand, MeshAxis mesh) const {
    const unsigned index = operand.getOperandNumber();
    return {space, operands[index], shapeOf(operand.get()), mesh, mayLeave && index == 0};
  }
};

/// Nothing for an operation that needs its operands whole. Fails for a custom operator whose
/// declared rule does not fit the call.
mlir::FailureOr<std::optional<Rule>> ruleFor(mlir::Operation *op);

} // namespace ingot::sharding

#endif
