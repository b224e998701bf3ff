// The passes that remove views and mutation.

#ifndef INGOT_PASSES_FUNCTIONALIZE_TD
#define INGOT_PASSES_FUNCTIONALIZE_TD

include "mlir/Pass/PassBase.td"

def FunctionalizePass : Pass<"functionalize", "::mlir::ModuleOp"> {
  let summary = "Turns references into values, views into index maps and writes into scatters";
  let description = [{
    Needs: functions of `aten.call`s on `!aten.tensor`s, as the importer makes them.

    Guarantees: every tensor is a `!prim.tensor`, and every remaining `aten.call` is functional.
    A view is a `prim.view` of its storage's current value, and is taken again after a write. A
    write through a view is a `prim.scatter`, or just the new value if the view covers the storage.
    Each written argument and global has one `prim.write`, and such a global is marked `state`.
    An argument has its physical shape, with `ingot.order` if that is not its logical one. Where a
    view is right only for some sizes, `ingot.guards` says so.

    ```mlir
    %row = aten.call "select.int"(%x, 0, 1)
    aten.call "relu_.default"(%row)
    ```

    becomes

    ```mlir
    %row = prim.view %x [1, d0]
    %new = aten.call "relu.default"(%row)
    %all = prim.scatter %new into %x [1, d0]
    prim.write %all to %x
    ```

    Numerics: unchanged.
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

def PrintViewOriginsPass : Pass<"print-view-origins", "::mlir::ModuleOp"> {
  let summary = "Prints the storage that each reference lies in, for tests of that analysis";
  let description = [{
    Needs: what `functionalize` needs. Guarantees: the IR is unchanged, and so are its numerics.

    ```
    %arg0: storage, written
    %0: view of %arg0 in %arg0
    ```
  }];
}

#endif
