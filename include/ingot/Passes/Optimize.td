// Rewrites from prim to prim that only save time. Each needs simplified functions, and guarantees
// that they stay so. `--numerics eager` runs none.

#ifndef INGOT_PASSES_OPTIMIZE_TD
#define INGOT_PASSES_OPTIMIZE_TD

include "mlir/Pass/PassBase.td"

def RefineAttention : Pass<"refine-attention", "::mlir::ModuleOp"> {
  let summary = "Find the attentions, causal masks and repeated heads that a graph computes";
  let description = [{
    Two products around a softmax over the keys become `prim.attention`, if nothing else uses the
    scores or the weights; the scores are then no longer rounded to 16 bits. A factor of the mask
    that is provably `key <= query` becomes the `causal` flag, and keys and values that repeat each
    head become grouped heads, with numerics unchanged.

    `attention(q, repeat(k), repeat(v), mask = (key <= query) & padding)` becomes
    `attention(q, k, v, mask = padding, causal)`.
  }];
  let options = [Option<"differentiable", "differentiable", "bool", "false",
                        "Keep gradients unchanged too, for queries whose keys are all hidden">];
}

def NarrowRows : Pass<"narrow-rows", "::mlir::ModuleOp"> {
  let summary = "Compute only the rows that are used";
  let description = [{
    Where every use of a result selects the same rows, the selection moves to the operands, through
    elementwise operations, reductions, norms and matmuls. Numerics are unchanged.

    `mlp(x)[:, -1]` becomes `mlp(x[:, -1])`.
  }];
}

def MergeProducts : Pass<"merge-products", "::mlir::ModuleOp"> {
  let summary = "Join the projections of one input, and put a gate's halves side by side";
  let description = [{
    Matmuls of one left operand with different weights become one, with their biases. On a GPU,
    where two halves of a product's columns are combined elementwise, the weight's rows are
    interleaved in runs of 32, so that one epilogue sees both. Numerics are unchanged.

    `x @ q, x @ k` becomes two slices of `x @ concat(q, k)`.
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

def AlignProducts : Pass<"align-products", "::mlir::ModuleOp"> {
  let summary = "Pad the unaligned rows that 16-bit products write and read, on a GPU";
  let description = [{
    TMA and vector accesses need rows that start at multiples of 16 bytes. A product whose result is
    not returned gets more columns, and so does what is computed from it element by element, or
    into an operand of another product. Users read a slice, and reductions ignore the extra
    columns. Sums may be taken in another order.

    With 509 columns, `max(exp(matmul(x, w)))` becomes
    `max(select(column < 509, exp(matmul(x, pad(w) to 512 rows)), -inf))`.
  }];
}

def SortScatters : Pass<"sort-scatters", "::mlir::ModuleOp"> {
  let summary = "Sort the rows that a scatter adds, so that a GPU can add them in parallel";
  let description = [{
    It takes float sums of many whole rows, such as an embedding's gradient, and marks them
    `sorted`. Rows with equal indices are then summed in float32, in a fixed order, before they are
    added to the destination. A tensor that is added to a scatter into zeros becomes its
    destination.

    `a + scatter(zeros, rows, at = i)` becomes `scatter(a, rows[argsort(i)], at = sort(i), sorted)`.
  }];
}

def ConcatInPlace : Pass<"concat-in-place", "::mlir::ModuleOp"> {
  let summary = "Let epilogues store straight into a concatenation";
  let description = [{
    A concatenation that must be in memory, and has parts that only it takes from products, becomes
    scatters into an empty tensor. Numerics are unchanged.

    `concat(relu(a @ b), c)` becomes `scatter(scatter(empty, relu(a @ b)), c)`.
  }];
}

#endif
