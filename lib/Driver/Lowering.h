// The steps that compiling a model and folding its constants share.

#ifndef INGOT_LIB_DRIVER_LOWERING_H
#define INGOT_LIB_DRIVER_LOWERING_H

#include "ingot/Link/Link.h"
#include "ingot/Link/UserCode.h"
#include "ingot/Target/CUDA/Emit.h"

#include "mlir/Pass/PassManager.h"

namespace ingot {

using WeightSource = std::function<llvm::Expected<llvm::ArrayRef<char>>(prim::GlobalOp)>;

/// Runs the passes that `add` adds. Their diagnostics become an error in the user's terms.
llvm::Error runPasses(mlir::ModuleOp module, llvm::function_ref<void(mlir::OpPassManager &)> add);

/// The kernels that a planned module may launch.
std::vector<cuda::KernelSource> emitCuda(mlir::ModuleOp module);

/// Compiles the kernels of planned modules, one for each target, and links the library.
llvm::Error writeLibrary(llvm::ArrayRef<mlir::ModuleOp> modules, const WeightSource &weights,
                         llvm::StringRef path, unsigned jobs, const UserCode &user = {});

} // namespace ingot

#endif
