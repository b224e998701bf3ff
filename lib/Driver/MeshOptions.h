// `--mesh` and `--shard`; see docs/sharding.md.

#ifndef INGOT_LIB_DRIVER_MESHOPTIONS_H
#define INGOT_LIB_DRIVER_MESHOPTIONS_H

#include "ingot/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"

namespace ingot {

/// Checks the mesh, reads the plan, and puts both on an imported module for the passes.
llvm::Error applyMeshOptions(const CompileOptions &options, mlir::ModuleOp module);

/// A failure of the passes means that a model is not supported, unless these options were at fault.
llvm::Error blameMeshOptions(mlir::ModuleOp module, llvm::Error error);

} // namespace ingot

#endif
