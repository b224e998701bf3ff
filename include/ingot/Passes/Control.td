// The passes that hand what a program's functions share from one to the next.

#ifndef INGOT_PASSES_CONTROL_TD
#define INGOT_PASSES_CONTROL_TD

include "mlir/Pass/PassBase.td"

def NumberDraws : Pass<"number-draws", "::mlir::ModuleOp"> {
  let summary = "Make each random draw a pure function of the generator's state on entry";
  let description = [{
    Needs decomposed functions. Guarantees that no `prim.draw` is left. An entry point that draws
    reads the state `@ingot.random`, a seed and an offset, gives its draws the counters offset,
    offset + 1, ..., and writes the next one back. The state is on the device, so a replayed CUDA
    graph draws new numbers. Branches and loops take the state as an operand and give it back, so
    only the draws that run advance it. Numerics are unchanged.

    ```mlir
    %a = prim.draw : !prim.tensor<[8], i64>
    ```

    becomes, leaving out the views,

    ```mlir
    %state = prim.read @ingot.random
    %a = prim.random %seed, %offset
    prim.write %advanced to %state
    ```
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

def SinkWeights : Pass<"sink-weights", "::mlir::ModuleOp"> {
  let summary = "Let branches and loops read their weights themselves";
  let description = [{
    Needs decomposed functions. Guarantees that no function has an argument that is always a view
    of a weight or a constant: it reads the weight instead, so that what it computes from weights
    alone is folded at compile time. Numerics are unchanged.

    `prim.if then @a else @b(%weight, %x, %c)` becomes `prim.if then @a else @b(%x, %c)`, with a
    `prim.read` in each of `@a` and `@b`.
  }];
}

#endif
