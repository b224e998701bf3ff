// Rewrites from prim to prim without which the target could not run a function. Each needs
// simplified functions, and guarantees that they stay so.

#ifndef INGOT_PASSES_LEGALIZE_TD
#define INGOT_PASSES_LEGALIZE_TD

include "mlir/Pass/PassBase.td"

def ResolveCollisions : Pass<"resolve-collisions", "::mlir::ModuleOp"> {
  let summary = "Let the last of the updates that land together win, on a GPU too";
  let description = [{
    Guarantees that no two threads of a scatter store different values in one place. Each update
    claims its place in a table with an atomic maximum of its number, and those that lose are
    dropped. Indices that are a run of positions or come from a sort need no table.
    Numerics are unchanged.

    `scatter(x, v, i)` becomes `scatter(x, v, where(table[i] == arange(n), i, -1))`.
  }];
}

def ExpandComposites : Pass<"expand-composites", "::mlir::ModuleOp"> {
  let summary = "Write out the operations that the target has no kernel for";
  let description = [{
    Guarantees that no softmax, norm or argsort is left, nor an attention, convolution or grouped
    matmul that no kernel takes, a matmul with more than four batch axes, or a concatenation of more
    than 64 parts. Long reductions of few rows are split in two, which changes the order of
    summation. Under `--numerics eager`, sums, softmax and exponentials take eager's steps instead,
    and the operands of products are packed.

    `conv(x, w)` becomes `matmul(patches of x, w)`.
  }];
}

#endif
