// The pass from the aten dialect to the prim dialect.

#ifndef INGOT_PASSES_DECOMPOSE_TD
#define INGOT_PASSES_DECOMPOSE_TD

include "mlir/Pass/PassBase.td"

def Decompose : Pass<"decompose", "::mlir::ModuleOp"> {
  let summary = "Rewrite each of PyTorch's operators as a few prim operations";
  let description = [{
    Needs every `aten.call` to be functional and on `!prim.tensor`s. Guarantees that none is left,
    or fails after it has reported every call whose arguments are not supported. Type promotion,
    broadcasting and negative axes are spelled out, and each new operation has its call's origin.
    No view leaves its source: sizes that cannot fit are reported too, and where that depends on a
    dynamic size the function gets a guard.

    Numerics follow eager: an operator on 16-bit floats computes in f32 and rounds once. Sums may
    run in another order than eager's.

    ```mlir
    %y = aten.call "mul.Tensor"(%x, 0.1) : (!prim.tensor<[], bf16>) -> !prim.tensor<[], bf16>
    ```

    becomes, leaving out the types,

    ```mlir
    %wide = prim.cast %x                 // to f32
    %tenth = prim.constant(0.1)          // an f32, never rounded to bf16
    %product = prim.map mul %wide, %tenth
    %y = prim.cast %product              // to bf16
    ```
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

#endif
