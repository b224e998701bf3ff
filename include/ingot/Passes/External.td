// The passes that turn declared operators into external calls.

#ifndef INGOT_PASSES_EXTERNAL_TD
#define INGOT_PASSES_EXTERNAL_TD

include "mlir/Pass/PassBase.td"

def PurifyDeclared : Pass<"purify-declared", "::mlir::ModuleOp"> {
  let summary = "Make declared operators return what they would have overwritten";
  let description = [{
    Needs calls on references. Guarantees that no declared operator mutates anything, so that
    `functionalize` has no case for them. A mutated argument therefore overlaps no other when the
    implementation runs. Numerics are unchanged.

    ```mlir
    aten.call "lib::bump.default"(%x)
    ```

    becomes

    ```mlir
    %new = aten.call "lib::bump.default.pure"(%x)
    %same = aten.call "copy_.default"(%x, %new)
    ```
  }];
}

def LowerDeclared : Pass<"lower-declared", "::mlir::ModuleOp"> {
  let summary = "Rewrite declared operators as `prim.extern`";
  let description = [{
    Needs functionalized calls. Guarantees that only ingot's own operators are left to `decompose`,
    or fails after it has reported each call that cannot be made. The module's `ingot.operators`
    gives each custom operator's `symbol` and `sharding`. Numerics are unchanged.

    ```mlir
    %new = aten.call "lib::bump.default.pure"(%x)
    ```

    becomes

    ```mlir
    %new = prim.extern "lib.bump.default" = "bump"(%x) [ {input = 0} ] {updates = array<i64: 0>}
    ```
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

#endif
