// Rewrites from prim to prim. Each needs functions of prim operations, and leaves them simplified.

#ifndef INGOT_PASSES_SIMPLIFY_TD
#define INGOT_PASSES_SIMPLIFY_TD

include "mlir/Pass/PassBase.td"

def Simplify : Pass<"simplify", "::mlir::ModuleOp"> {
  let summary = "Compose views, fold index arithmetic, and drop repeated and unused work";
  let description = [{
    Guarantees that no view's source is a view, a constant or an iota, that no two pure operations
    are alike, and that every weight left is read. What replaces several operations has all their
    origins. Numerics are unchanged.

    ```mlir
    %0 = prim.view %x <["d1{<3}", "d0{<2}"]>
    %1 = prim.view %0 <[1, "d0{<3}"]>
    ```

    becomes `%1 = prim.view %x <["d0{<3}", 1]>`.
  }];
}

def AssignLayouts : Pass<"assign-layouts", "::mlir::ModuleOp"> {
  let summary = "Order each operation's axes as its operands lie in memory";
  let description = [{
    Every tensor is row-major, so a layout is a permutation. This moves permutations from operands
    to results, where they cancel or vanish into strides: a network of convolutions runs with
    channels last throughout. Numerics are unchanged.

    `exp(transpose(x))` becomes `transpose(exp(x))`.
  }];
}

def RefineAttention : Pass<"refine-attention", "::mlir::ModuleOp"> {
  let summary = "Find the causal masks and repeated heads that a graph computes";
  let description = [{
    A factor of the mask that is provably `key <= query` becomes the `causal` flag, and keys and
    values that repeat each head become grouped heads. Numerics are unchanged.

    `attention(q, repeat(k), repeat(v), mask = (key <= query) & padding)` becomes
    `attention(q, k, v, mask = padding, causal)`.
  }];
}

def ExpandComposites : Pass<"expand-composites", "::mlir::ModuleOp"> {
  let summary = "Write out the operations that the target has no kernel for";
  let description = [{
    Guarantees that no softmax, norm, convolution or argsort is left, nor an attention that no
    fused kernel takes, nor a matmul with more than four batch axes. Long reductions of few rows are
    split in two, which changes the order of summation.

    `conv(x, w)` becomes `matmul(patches of x, w)`.
  }];
}

#endif
