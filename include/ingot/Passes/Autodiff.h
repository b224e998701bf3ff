// The passes of Autodiff.td, and the attributes by which they speak to each other.

#ifndef INGOT_PASSES_AUTODIFF_H
#define INGOT_PASSES_AUTODIFF_H

#include "ingot/Passes/TrainingOptions.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "llvm/Support/Error.h"

namespace ingot {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "ingot/Passes/Autodiff.h.inc"

/// Marks the function, the parameters and the inputs to differentiate, in a module that has just
/// been imported. Fails if an option names something that the model lacks.
llvm::Error selectTrained(mlir::ModuleOp module, const TrainingOptions &options);

/// Gives the planned `modules` of one library's targets a `saved` tensor that suits them all.
void unifySaved(llvm::ArrayRef<mlir::ModuleOp> modules);

namespace autodiff {

/// On the function to differentiate.
constexpr llvm::StringLiteral kTrainAttribute = "ingot.train";
/// On a function whose last results are gradients already: a dictionary of their names, the number
/// of the `loss`, and the `calling` of the function without them.
constexpr llvm::StringLiteral kJointAttribute = "ingot.joint";
/// On an argument that gets a gradient.
constexpr llvm::StringLiteral kRequiresGradAttribute = "ingot.requires_grad";
/// In an entry of a global's `tensors`: a parameter that gets a gradient.
constexpr llvm::StringLiteral kRequiresGradKey = "requires_grad";
/// On a global that holds such a parameter. It is also state.
constexpr llvm::StringLiteral kTrainableAttribute = "ingot.trainable";
/// On an `aten.call` that eager runs without recording gradients.
constexpr llvm::StringLiteral kNoGradAttribute = "ingot.no_grad";
/// On an argument: the number of the output whose gradient it is.
constexpr llvm::StringLiteral kTangentAttribute = "ingot.tangent";
/// On a result: the symbol of the global, or the number of the argument, whose gradient it is.
constexpr llvm::StringLiteral kGradientAttribute = "ingot.gradient";
/// On the module: how many of forward's last results are backward's last arguments.
constexpr llvm::StringLiteral kSavedAttribute = "ingot.saved";

} // namespace autodiff
} // namespace ingot

#endif
