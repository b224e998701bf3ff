// The prim dialect's random numbers.

#ifndef INGOT_DIALECT_PRIM_RANDOM_TD
#define INGOT_DIALECT_PRIM_RANDOM_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Prim_RandomOp : Op<Prim_Dialect, "random",
    [Pure, AllTypesMatch<["seed", "counter", "result"]>]> {
  let summary = "64 random bits for each element, as an i64";
  let description = [{
    The first two words of Philox4x32-10, low word first. Its key is `seed`, and its counter is
    `counter` followed by the element's row-major position. Equal operands give equal bits, so a
    draw may be recomputed wherever it is needed.
  }];
  let arguments = (ins Prim_Tensor:$seed, Prim_Tensor:$counter);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$seed `,` $counter attr-dict `:` qualified(type($result))";
}

def Prim_DrawOp : Op<Prim_Dialect, "draw", [MemoryEffects<[MemWrite]>]> {
  let summary = "The next draw of the context's generator";
  let description = [{ `number-draws` replaces it with a `prim.random`. }];
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

#endif
