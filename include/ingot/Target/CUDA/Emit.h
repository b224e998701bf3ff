// Prints scheduled kernels as CUDA C++, and compiles them with NVRTC.

#ifndef INGOT_TARGET_CUDA_EMIT_H
#define INGOT_TARGET_CUDA_EMIT_H

#include "ingot/Dialect/Kernel/Kernel.h"
#include "ingot/Support/Target.h"
#include "ingot/Target/CUDA/Templates.h"

namespace ingot::cuda {

struct KernelSource {
  std::string name;
  /// Defines an `extern "C"` kernel that takes the buffers, the launch's tensor maps, and then the
  /// symbols.
  std::string text;
  Launch launch;
  /// For a kernel that has several candidates: this one's name, and a stable description of the
  /// problem that they all solve.
  std::string schedule, problem;
};

/// The name of the candidate that a `kernel.func` must use, as a string attribute on it.
constexpr llvm::StringLiteral kScheduleAttribute = "ingot.schedule";
/// On a module: products of f32 may be done in TensorFloat-32.
constexpr llvm::StringLiteral kTf32Attribute = "ingot.tf32";

/// The names of all the ways to run the kernel, with the cost model's choice first.
llvm::SmallVector<std::string> listSchedules(kernel::FuncOp kernel, Target target);
/// Those of them that are worth measuring.
std::vector<KernelSource> emitCandidates(kernel::FuncOp kernel, Target target);
/// The schedule that the kernel names, if there is one such, or else the first.
KernelSource emitKernel(kernel::FuncOp kernel, Target target);
/// What the source and the launch call a kernel's buffer.
std::string bufferName(size_t index);

/// Whether one kernel can run `attention`, once its operands are aligned.
bool hasFusedKernel(prim::AttentionOp attention, Target target);

/// The sizes and operand layouts of a product. An operand that is not strided counts as dense.
GemmProblem describeProduct(mlir::Operation *product);
/// As `kernel.gemm` lists them.
sym::Shape listPatches(const Patches &patches);

struct GemmForm {
  bool paired = false;
  bool prologue = false;
};
/// Whether a GPU kernel runs `product` in that form.
bool hasMainLoop(mlir::Operation *product, Target target, GemmForm form = {});

Gpu describe(Target target);

enum class Binary { Cubin, Ptx };

/// Compiles on up to `jobs` threads, or on all if it is 0. Needs NVRTC, but no GPU.
llvm::Expected<std::vector<std::string>>
compileKernels(llvm::ArrayRef<KernelSource> kernels, Target target, Binary binary, unsigned jobs);

/// The first GPU of this machine, if it has a driver and one that ingot supports.
std::optional<Target> findLocalGpu();

} // namespace ingot::cuda

#endif
