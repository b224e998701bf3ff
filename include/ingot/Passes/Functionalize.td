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

def OrderWritesPass : Pass<"order-writes", "::mlir::ModuleOp"> {
  let summary = "Turns views into index maps, and each mutation into a store at its own place";
  let description = [{
    Takes the place of `functionalize`, and needs and guarantees the same but for the writes: each
    is a `prim.store` into the memory of an argument, a global or a `prim.empty`. A call whose
    results are unused gets a `prim.keep`, and the module is marked so that no later pass merges
    two operators. Neither option removes or merges a store.

    ```mlir
    %row = aten.call "select.int"(%x, 0, 1)
    aten.call "relu_.default"(%row)
    ```

    becomes

    ```mlir
    %row = prim.view %x [1, d0]
    %new = aten.call "relu.default"(%row)
    %after = prim.store %new into %x [1, d0]
    prim.write %after to %x
    ```

    Numerics: unchanged.
  }];
  let options = [Option<"dce", "dce", "bool", "false", "Let dead operators be removed">,
                 Option<"cse", "cse", "bool", "false", "Let repeated operators be merged">];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

def LowerStoresPass : Pass<"lower-stores", "::mlir::ModuleOp"> {
  let summary = "Turns each store into an ordered scatter that is done in place";
  let description = [{
    Needs functions that no pass will simplify again. Guarantees that no `prim.store` is left, and
    that nothing after an ordered scatter reads its destination: a value that would is packed first.

    `%y = neg %x; store %v into %x; return %y` becomes
    `%y = pack (neg %x); scatter %v into %x {prim.ordered}; return %y`. Numerics are unchanged.
  }];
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
