// The passes that take scheduled kernels to MLIR's LLVM dialect, in the order that they run.

#ifndef INGOT_TARGET_CPU_PASSES_TD
#define INGOT_TARGET_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerKernels : Pass<"cpu-lower-kernels", "::mlir::ModuleOp"> {
  let summary = "Give each kernel the CPU runtime's calling convention, with explicit addresses";
  let description = [{
    Needs kernels scheduled for a CPU: teams of 1, no pairing and no `kernel.attention`. Guarantees
    that no operation of the kernel dialect is left in them. Numerics are unchanged.

    ```mlir
    kernel.func @k symbols <["s0"]> constants [] {
    ^bb0(%x: !kernel.buffer<f32>):
      kernel.parallel <"s0"> team 1 work <1> { ... }
    }
    ```

    becomes a function whose parameters can say that buffers do not overlap, and the entry point
    that unpacks them:

    ```mlir
    llvm.func internal @k.body(%x: !llvm.ptr {llvm.noalias}, %s0: i64, %begin: i64, %end: i64) {
      scf.for %task = %begin to %end step %c1 : i64 { ... }
    }
    llvm.func hidden @k(%buffers: !llvm.ptr, %sizes: !llvm.ptr, %begin: i64, %end: i64)
    ```
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::scf::SCFDialect"];
}

def ExpandMath : Pass<"cpu-expand-math", "::mlir::ModuleOp"> {
  let summary = "Spell out the arithmetic that x86-64-v3 has no instruction for";
  let description = [{
    Needs the result of `cpu-lower-kernels`. Guarantees that no bf16 value and no fast-math flag is
    left, and that every `math` operation left is one instruction or a few. So a value's bits do
    not depend on whether it was computed in a vector or alone, which the number of threads decides.

    | operation | becomes | error |
    |---|---|---|
    | f32 `exp`, `log`, `log1p`, `tanh`, `erf` | inline polynomials | below 2 ulp |
    | other transcendental functions | a call to libm for each lane | libm's |
    | bf16 conversions | integer arithmetic on i16 | none: to nearest even, keeping NaN |
    | `maximumf`, `minimumf` | comparisons | none, but -0 and +0 are equal, as in eager |
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
                           "::mlir::math::MathDialect", "::mlir::vector::VectorDialect"];
}

def ConvertToLlvm : Pass<"cpu-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Apply MLIR's conversions from arith, math, scf and vector to the LLVM dialect";
  let description = [{
    Needs the result of `cpu-expand-math`. Guarantees that every `llvm.func` holds only the LLVM
    dialect: `arith.addf` becomes `llvm.fadd`, and `scf.for` branches. Numerics are unchanged.
  }];
  let dependentDialects = ["::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect"];
}

#endif
