// Computes the globals that `hoist-constants` made, by compiling `@prepare` for this machine and
// running it.

#ifndef INGOT_LIB_DRIVER_CONSTANTS_H
#define INGOT_LIB_DRIVER_CONSTANTS_H

#include "Lowering.h"

#include "llvm/Support/FileSystem.h"

namespace ingot {

/// The values are kept in a mapped file, since they can be as large as the model.
class FoldedConstants {
public:
  /// Plans and runs `constants`, the nested module that was taken out of `model`.
  llvm::Error evaluate(mlir::ModuleOp constants, mlir::ModuleOp model, const WeightSource &weights);

  llvm::ArrayRef<char> bytesOf(prim::GlobalOp global) const {
    return values.at(global.getSymName());
  }

private:
  llvm::sys::fs::mapped_file_region memory;
  llvm::StringMap<llvm::ArrayRef<char>> values;
};

} // namespace ingot

#endif
