// The steps that compiling a model and folding its constants share.

#ifndef INGOT_LIB_DRIVER_LOWERING_H
#define INGOT_LIB_DRIVER_LOWERING_H

#include "ingot/Link/Link.h"
#include "ingot/Target/CUDA/Emit.h"

#include "mlir/Pass/PassManager.h"

namespace ingot {

/// Runs the passes that `add` adds. Their diagnostics become an error in the user's terms.
llvm::Error runPasses(mlir::ModuleOp module, llvm::function_ref<void(mlir::OpPassManager &)> add);

/// The kernels that a planned module may launch.
std::vector<cuda::KernelSource> emitCuda(mlir::ModuleOp module);

/// Appends an object file for each kernel of a module that was planned for the CPU.
llvm::Error addObjects(mlir::ModuleOp module, std::vector<std::string> &objects);

/// Adds the kernels of planned modules, one for each target, to `inputs`, and links the library.
llvm::Error writeLibrary(llvm::ArrayRef<mlir::ModuleOp> modules, LinkInputs inputs,
                         llvm::StringRef path, unsigned jobs);

} // namespace ingot

#endif
