// The prim dialect's call of code that ingot did not generate.

#ifndef INGOT_DIALECT_PRIM_EXTERNAL_TD
#define INGOT_DIALECT_PRIM_EXTERNAL_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Prim_ExternOp : Op<Prim_Dialect, "extern",
    [AlwaysSpeculatableImplTrait, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Calls the `ingot_op_function` named `callee`: a custom operator or a collective";
  let description = [{
    It is never fused, and stays as it is until `plan-launches`. `label` is its name for users.

    `arguments` has an attribute for each of the function's: `unit` for None, an i1, i64, f64,
    string or element type, a `#prim.expr`, `{input = i}` for an operand, or an array of those.
    Result i is input `updates[i]` as the function leaves it or, if that is -1, one of its results.

    `sharding` says which axes it treats independently, as in "rc, c -> rc"; see Sharding.td.
    A call with a `sequence` number runs even if it is unused, and after those with lower numbers.
  }];
  let arguments = (ins StrAttr:$label, StrAttr:$callee, Variadic<Prim_Tensor>:$inputs,
                       ArrayAttr:$arguments, DenseI64ArrayAttr:$updates,
                       OptionalAttr<StrAttr>:$sharding, OptionalAttr<I64Attr>:$sequence);
  let results = (outs Variadic<Prim_Tensor>:$results);
  let assemblyFormat = [{
    $label `=` $callee `(` $inputs `)` $arguments attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

#endif
