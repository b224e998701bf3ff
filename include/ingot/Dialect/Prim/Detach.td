// The operation that says where gradients go. None is left after differentiation.

#ifndef INGOT_DIALECT_PRIM_DETACH_TD
#define INGOT_DIALECT_PRIM_DETACH_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Prim_DetachOp : Op<Prim_Dialect, "detach", [Pure, SameOperandsAndResultType]> {
  let summary = "The elements of `source`, which gets no gradient from them";
  let description = [{
    The gradient goes to `like` instead, if there is one. So an operator's formula and its
    derivative can be stated apart: `detach(max(x, 0)) like where(x > 0, x, 0)`. With `refused`, a
    gradient that `like` would get is an error.
  }];
  let arguments = (ins Prim_Tensor:$source, Optional<Prim_Tensor>:$like, UnitAttr:$refused);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$source (`like` $like^)? attr-dict `:` qualified(type($result))";
}

#endif
