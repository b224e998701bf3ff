// The pass that keeps prim in the form that all later ones expect.

#ifndef INGOT_PASSES_SIMPLIFY_TD
#define INGOT_PASSES_SIMPLIFY_TD

include "mlir/Pass/PassBase.td"

def Simplify : Pass<"simplify", "::mlir::ModuleOp"> {
  let summary = "Compose views, fold index arithmetic, and drop repeated and unused work";
  let description = [{
    Needs functions of prim operations. Guarantees that no view's source is a view, a constant or an
    iota, that no two pure operations are alike, and that every weight left is read. What replaces
    several operations has their origins, up to a limit. Numerics are unchanged.

    ```mlir
    %0 = prim.view %x <["d1{<3}", "d0{<2}"]>
    %1 = prim.view %0 <[1, "d0{<3}"]>
    ```

    becomes `%1 = prim.view %x <["d0{<3}", 1]>`.
  }];
}

#endif
