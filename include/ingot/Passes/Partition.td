// The passes that decide what each launch computes.

#ifndef INGOT_PASSES_PARTITION_TD
#define INGOT_PASSES_PARTITION_TD

include "mlir/Pass/PassBase.td"

def Partition : Pass<"partition", "::mlir::ModuleOp"> {
  let summary = "Group prim operations into fused kernels";
  let description = [{
    Needs simplified functions with composites expanded. Guarantees that all work lies in
    `kernel.fusion`s; beside them stay only reads, writes, and reshapes of what is written or
    returned. Work on weights alone never shares a kernel with other work. Fusion skips roundings to
    16 bits between arithmetic operations.

    It first picks the values that are worth storing; every other is recomputed where it is used.
    A stored value then joins the kernel of one of its operands if it reads that kernel's values
    only where the same thread has just computed them. A kernel stops growing at about a thousand
    operations.

    `relu(matmul(a, b) + bias)` becomes one gemm kernel, and the five operations of a softmax one
    reduction kernel.
  }];
  let options = [
    Option<"fuse", "fuse", "bool", "true", "If false, one kernel for each operation">,
    Option<"siblings", "siblings", "bool", "false",
           "Also merge kernels that read the same values, and recompute more so that they do">
  ];
  let dependentDialects = ["::ingot::kernel::KernelDialect"];
}

def FusePrologues : Pass<"fuse-prologues", "::mlir::ModuleOp"> {
  let summary = "Let a matrix-vector kernel normalize its own input";
  let description = [{
    Needs partitioned functions, and guarantees that they stay so. On a GPU, a reduction kernel of a
    few rows whose one result is only a gemm's left operand moves into that gemm, where every block
    repeats it while its weights are on their way. Sums are reordered.

    `reduction_layer_norm` followed by `gemm_bias` becomes `gemm_layer_norm_bias`.
  }];
}

def HoistConstants : Pass<"hoist-constants", "::mlir::ModuleOp"> {
  let summary = "Move the kernels that read only weights to compile time";
  let description = [{
    Needs partitioned functions. Guarantees that the moved kernels form the function `@prepare` of a
    nested CPU module, whose arguments and results each name their global in `ingot.global`. State
    is never folded, nor is a result much larger than what it is made from. Numerics are the CPU's.

    A kernel that reorders a convolution's filter becomes a read of a new global.
  }];
}

def UpdateInPlace : Pass<"update-in-place", "::mlir::ModuleOp"> {
  let summary = "Let a pointwise kernel store a new value over the old one";
  let description = [{
    Needs partitioned functions. A fusion that is the last to read some state or input, reads it
    element by element, and computes its new value, gets `kernel.updates`. Guarantees that no thread
    reads what another has overwritten. Numerics are unchanged.

    `m = 0.9 * m + g` becomes one launch, and not a launch and a copy.
  }];
}

#endif
