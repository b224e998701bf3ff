// Prints scheduled kernels as CUDA C++, and compiles them with NVRTC.

#ifndef INGOT_TARGET_CUDA_EMIT_H
#define INGOT_TARGET_CUDA_EMIT_H

#include "ingot/Dialect/Kernel/Kernel.h"
#include "ingot/Support/Target.h"
#include "ingot/Target/CUDA/Templates.h"

namespace ingot::cuda {

struct KernelSource {
  std::string name;
  /// Defines an `extern "C"` kernel that takes the buffers, the launch's scratch memory, its tensor
  /// maps, and then the symbols.
  std::string text;
  Launch launch;
};

KernelSource emitKernel(kernel::FuncOp kernel, Target target);
/// What the source and the launch call a kernel's buffer.
std::string bufferName(size_t index);

/// Whether one kernel can run `attention`, once its operands are aligned.
bool hasFusedKernel(prim::AttentionOp attention, Target target);

enum class Binary { Cubin, Ptx };

/// Compiles on up to `jobs` threads, or on all if it is 0. Needs NVRTC, but no GPU.
llvm::Expected<std::vector<std::string>>
compileKernels(llvm::ArrayRef<KernelSource> kernels, Target target, Binary binary, unsigned jobs);

/// The first GPU of this machine, if it has a driver and one that ingot supports.
std::optional<Target> findLocalGpu();

} // namespace ingot::cuda

#endif
