// The pass that turns fusions into loops.

#ifndef INGOT_PASSES_SCHEDULE_TD
#define INGOT_PASSES_SCHEDULE_TD

include "mlir/Pass/PassBase.td"

def Schedule : Pass<"schedule", "::mlir::ModuleOp"> {
  let summary = "Write each fusion as vectorized loops for the target";
  let description = [{
    Needs partitioned functions. Guarantees that each `kernel.fusion` is now a `kernel.call`, and
    that equal fusions share a `kernel.func`. Views become index expressions. An access is a vector
    wherever its lanes are provably consecutive and, on a GPU, aligned. The messages of index checks
    and assertions go to the module's `ingot.faults`.

    Numerics: a product with one use fuses with the sum that uses it; sums are reordered, and long
    ones accumulate in f64; an epilogue skips roundings to 16 bits between operators; on a GPU,
    exp, tanh, erf and division may be approximate in operators whose result has 16 bits.

    A fusion of `x + y` on 1024 floats becomes 128 tasks that each load, add and store 8.
  }];
  let dependentDialects = [
    "::ingot::kernel::KernelDialect", "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif
