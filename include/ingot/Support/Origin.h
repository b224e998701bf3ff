// Where an operation came from. Origins ride on MLIR locations, so every rewrite carries them.

#ifndef INGOT_SUPPORT_ORIGIN_H
#define INGOT_SUPPORT_ORIGIN_H

#include "mlir/IR/Location.h"

namespace ingot {

/// One node of an archive's graph. The strings live as long as the MLIR context.
struct Origin {
  llvm::StringRef node;   ///< "linear_3"
  llvm::StringRef op;     ///< "aten.linear.default"
  llvm::StringRef module; ///< "encoder.layers.0.mlp"; empty for the root
  llvm::StringRef file;   ///< Never absolute; empty if the archive has no stack trace
  unsigned line = 0;

  /// "file:line", or nothing.
  std::string source() const;
};

/// Spelled `loc("node"("op"("module"("file":line:0))))`.
mlir::Location makeOriginLoc(mlir::MLIRContext *context, const Origin &origin);

/// Every distinct origin in `loc`, which may be fused, in order.
llvm::SmallVector<Origin> getOrigins(mlir::Location loc);

/// A location with the origins of both.
mlir::Location mergeOrigins(mlir::Location first, mlir::Location second);

} // namespace ingot

#endif
