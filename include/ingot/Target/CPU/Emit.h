// Compiles scheduled kernels for x86-64-v3 processors.

#ifndef INGOT_TARGET_CPU_EMIT_H
#define INGOT_TARGET_CPU_EMIT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <string>

namespace ingot::cpu {

/// A position-independent ELF object with a hidden function for each `kernel.func` of `module`,
/// which is left as it is. A `kernel.parallel` becomes an IngotCpuKernel and a `kernel.gemm` its
/// IngotCpuEpilogue (see runtime/cpu/cpu.h). Both take all of the kernel's buffers, a GEMM's
/// operands included, and its `symbols` as the sizes. The object needs only libc and libm.
llvm::Expected<std::string> emitObject(mlir::ModuleOp module);

/// The optimized LLVM IR that `emitObject` compiles.
llvm::Error printLlvm(mlir::ModuleOp module, llvm::raw_ostream &os);

} // namespace ingot::cpu

#endif
