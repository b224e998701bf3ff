// The passes that account for the archive's nodes.

#ifndef INGOT_PASSES_ORIGINS_TD
#define INGOT_PASSES_ORIGINS_TD

include "mlir/Pass/PassBase.td"

def RecordNodes : Pass<"record-nodes", "::mlir::ModuleOp"> {
  let summary = "Keep the graph of the archive's nodes, before any rewrite";
  let description = [{
    Needs functions as they were imported. Guarantees that the module's `ingot.nodes` has, for each,
    a node for every origin that computes or views a tensor, with its arguments and the writes that
    it must see. No operation changes, and so no number does.

    `x[0].add_(1); x * 2` gives `select`, `add_` and `mul`, of which the last depends on `add_`.
  }];
}

def DescribeKernels : Pass<"describe-kernels", "::mlir::ModuleOp"> {
  let summary = "Complete each kernel's origins, and note what it costs and why it stands alone";
  let description = [{
    Needs the final kernels, and the graph from `record-nodes`. A rewrite that makes an operation
    vanish, or merges equal ones, leaves too few origins or too many. So each kernel's are found
    again, by walking the graph back from the nodes that it stores to those that are in memory.

    Guarantees that every operand of a kernel's origins is another of them, an input, a weight, a
    folded node or a node of another kernel, and that every live node is in a kernel, is folded,
    is an alias, or is a branch or a loop. Only locations change, and no number does.

    The kernel of `dropout(x) * w.unsqueeze(0)` in eval mode gains `dropout`, which has no operation.
  }];
}

#endif
