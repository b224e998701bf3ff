// The table that pairs operators with the functions that lower them.

#ifndef INGOT_PASSES_DECOMPOSE_LOWERING_H
#define INGOT_PASSES_DECOMPOSE_LOWERING_H

#include "Call.h"

namespace ingot::decompose {

/// The pass casts each result to its declared dtype and checks its shape. It drops a last axis
/// that `atLeast1D` added, ignores results beyond those that the call has, and refuses a call
/// whose program uses a result that the lowering leaves out.
struct Lowering {
  constexpr Lowering(const char *names, Tensor (*one)(Call &)) : names(names), one(one) {}
  constexpr Lowering(const char *names, Tensors (*many)(Call &)) : names(names), many(many) {}

  Tensors operator()(Call &call) const { return one ? Tensors{one(call)} : many(call); }

  /// As `ByOperatorName` reads them.
  const char *names;

private:
  Tensor (*one)(Call &) = nullptr;
  Tensors (*many)(Call &) = nullptr;
};

using Lowerings = llvm::ArrayRef<Lowering>;

/// Each family has a source file here, and its rows in lib/Dialect/Aten/ops under the same name.
Lowerings activationLowerings();
Lowerings arithmeticLowerings();
Lowerings attentionLowerings();
Lowerings comparisonLowerings();
Lowerings convolutionLowerings();
Lowerings creationLowerings();
Lowerings gradientLowerings();
Lowerings indexingLowerings();
Lowerings internalLowerings();
Lowerings lossLowerings();
Lowerings movementLowerings();
Lowerings normalizationLowerings();
Lowerings poolingLowerings();
Lowerings productLowerings();
Lowerings randomLowerings();
Lowerings recurrentLowerings();
Lowerings reductionLowerings();
Lowerings resamplingLowerings();
Lowerings selectionLowerings();
Lowerings solverLowerings();
Lowerings sortingLowerings();
Lowerings specialLowerings();

/// `name` is a row's, such as "add.Tensor". Returns null if nothing lowers it.
const Lowering *findLowering(llvm::StringRef name);

} // namespace ingot::decompose

#endif
