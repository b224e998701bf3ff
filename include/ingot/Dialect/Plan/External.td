// The plan dialect's call of code that ingot did not generate.

#ifndef INGOT_DIALECT_PLAN_EXTERNAL_TD
#define INGOT_DIALECT_PLAN_EXTERNAL_TD

include "ingot/Dialect/Plan/Plan.td"

def Plan_ExternOp : Op<Plan_Dialect, "extern"> {
  let summary = "`prim.extern` on buffers";
  let description = [{
    `tensors` has the type of what each buffer holds. The last `outputs` buffers are the function's
    results, and `arguments` refers to the others.
  }];
  let arguments = (ins StrAttr:$label, StrAttr:$callee, Variadic<Plan_Buffer>:$buffers,
                       ArrayAttr:$arguments, TypeArrayAttr:$tensors, I64Attr:$outputs);
  let assemblyFormat = [{
    $label `=` $callee `(` $buffers `)` $arguments `outputs` $outputs attr-dict `:` $tensors
  }];
  let hasVerifier = 1;
}

#endif
