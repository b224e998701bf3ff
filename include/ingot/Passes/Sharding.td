// The passes that turn a program for one device into the program that every rank runs.

#ifndef INGOT_PASSES_SHARDING_TD
#define INGOT_PASSES_SHARDING_TD

include "mlir/Pass/PassBase.td"

def Place : Pass<"place", "::mlir::ModuleOp"> {
  let summary = "Mark the tensors that a sharding plan names";
  let description = [{
    Needs prim that is not simplified yet, so that modules still have their own operations, and on
    the module `ingot.mesh` and `ingot.shard_plan`. That is "auto", or a dictionary of
    `placements`, which gives each pattern a string for each axis of the mesh, and `local`, a list
    of names.

    Guarantees `ingot.placement` on each global, argument and result that is named, and on a
    `prim.pack` around each value that is. Styles become placements of weights. It fails if a
    pattern matches nothing, or does not fit its tensor. Numerics are unchanged.

    With `placements = {"up" = ["colwise"]}`, the weight of the product in module `up` becomes

    ```mlir
    prim.global @up.weight : !prim.tensor<[8, 4], f32> {ingot.placement = ["Blocks(0)"]}
    ```
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

def Shard : Pass<"shard", "::mlir::ModuleOp"> {
  let summary = "Give each rank its part of the work, and insert the collectives";
  let description = [{
    Needs what `place` leaves, simplified. Guarantees that every type is that of one rank's part,
    and that the program, run on all ranks, computes what it did. A global, argument or result that
    is now a part has `ingot.shard`. A rank's coordinates are the size symbols `rank_AXIS`. The
    axes of the mesh are taken one after another, from the last, each on what the one before left.

    Each operation has one rule in Rules.cpp. Those with an index map use it, and the others name
    their tensors' axes, as in "...mk, ...nk -> ...mn":

    | term | means |
    |---|---|
    | a letter | An axis that ranks may divide, with all the others of that letter. If a result lacks it, that result is a sum over it. A shorter one serves a group, as a head of keys does. |
    | `_` | An axis that stays whole |
    | `...` | Any number of axes that may be divided |
    | `*` | Any number of axes that stay whole |

    A sum that is divided is taken in another order, and its terms may be rounded to a 16-bit
    result's type before they are added.

    With both operands split along k over two ranks,

    ```mlir
    %y = prim.matmul %x, %w : (!prim.tensor<[3, 8], f32>, !prim.tensor<[5, 8], f32>) -> ...
    ```

    becomes

    ```mlir
    %term = prim.matmul %x, %w : (!prim.tensor<[3, 4], f32>, !prim.tensor<[5, 4], f32>) -> ...
    %y = prim.extern "all_reduce" = "ingot_mesh_all_reduce"(%term) ...
    ```
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
}

#endif
