// The operators whose derivative is stated apart from their formula.

#ifndef INGOT_PASSES_AUTODIFF_OPERATORGRADIENTS_H
#define INGOT_PASSES_AUTODIFF_OPERATORGRADIENTS_H

#include "../Decompose/Call.h"

namespace ingot::autodiff {

struct OperatorGradient {
  /// As `ByOperatorName` reads them.
  const char *names;
  /// Gives a tensor that has the derivative of the call's first result, whatever its value, or
  /// nothing to leave that to the formula. `results` are the call's, with no 16-bit floats. A null
  /// rule refuses to differentiate the operator.
  prim::Tensor (*like)(decompose::Call &call, llvm::ArrayRef<prim::Tensor> results);
};

llvm::ArrayRef<OperatorGradient> operatorGradients();

/// `x`, without a gradient.
prim::Tensor held(prim::Tensor x);
/// The elements of `x`, with the derivative of `like`.
prim::Tensor differentiatedLike(prim::Tensor x, prim::Tensor like);

/// Calls an operator whose result is like `x`, its last argument.
prim::Tensor callOperator(llvm::StringRef name, prim::Tensor x,
                          llvm::ArrayRef<int64_t> before = {});

} // namespace ingot::autodiff

#endif
