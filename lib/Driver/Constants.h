// Computes the globals that `hoist-constants` made. `@prepare` is split into folds by the weights
// they read, and compiled for the CPU, to run now and again in the library when a weight is
// replaced.

#ifndef INGOT_LIB_DRIVER_CONSTANTS_H
#define INGOT_LIB_DRIVER_CONSTANTS_H

#include "ingot/Link/Link.h"

namespace ingot {

class FoldedConstants {
public:
  FoldedConstants();
  ~FoldedConstants();

  /// Takes the nested module out of one target's `model`, and names the contents of each global
  /// that it computes. Targets share the folds that are equal.
  void takeFrom(mlir::ModuleOp model);

  /// Compiles the folds, and gives `inputs` them and their results.
  llvm::Error addTo(LinkInputs &inputs, unsigned jobs);

private:
  class Runner;

  size_t addFold(llvm::ArrayRef<mlir::Value> results,
                 llvm::function_ref<prim::GlobalOp(mlir::Value)> globalOf);

  mlir::OwningOpRef<mlir::ModuleOp> module;
  llvm::StringMap<size_t> functionsByText, foldsByText;
  /// The fold and the result behind each name of contents.
  llvm::StringMap<std::pair<size_t, size_t>> makers;
  shim::Folds folds;
  std::unique_ptr<Runner> runner;
};

} // namespace ingot

#endif
