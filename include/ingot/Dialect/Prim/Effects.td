// The operations that hold mutations and dead code in place, where functionalization is off.

#ifndef INGOT_DIALECT_PRIM_EFFECTS_TD
#define INGOT_DIALECT_PRIM_EFFECTS_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Prim_StoreOp : Op<Prim_Dialect, "store",
                      [MemoryEffects<[MemWrite]>, AllTypesMatch<["storage", "result"]>]> {
  let summary = "Writes storage[map(d...)] = updates[d...], here and in place";
  let description = [{
    `storage` is an argument, a `prim.read`, a `prim.empty` or the result of the store before. The
    result is the same memory after the write, so each read names the writes that it follows. No
    pass removes a store, or moves work across one. As values go it is a `prim.scatter`: a later use
    of `storage` itself sees the elements from before, at the price of a copy.
  }];
  let arguments = (ins Prim_Tensor:$storage, Prim_Tensor:$updates, Prim_ExprsAttr:$map);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat =
      "$updates `into` $storage $map attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Prim_KeepOp : Op<Prim_Dialect, "keep", [MemoryEffects<[MemWrite]>]> {
  let summary = "Has a value computed although nothing uses it";
  let arguments = (ins Prim_Tensor:$value);
  let assemblyFormat = "$value attr-dict `:` qualified(type($value))";
}

#endif
