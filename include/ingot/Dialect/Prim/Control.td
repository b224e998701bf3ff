// The operations at which the host steers a run by what the device has computed.
//
// The code of a branch or a loop is a private function, so every other pass sees straight-line
// code alone. No work is moved or fused across one of these operations.

#ifndef INGOT_DIALECT_PRIM_CONTROL_TD
#define INGOT_DIALECT_PRIM_CONTROL_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Prim_ControlOp<string mnemonic> : Op<Prim_Dialect, mnemonic, [MemoryEffects<[MemWrite]>]> {
  let hasVerifier = 1;
}

def Prim_SizeOp : Prim_ControlOp<"size"> {
  let summary = "Gives a size symbol the value of an i64 of rank 0";
  let description = [{
    Only later operations may mention `symbol`. A value outside its range makes the run fail.
    `bound` is an expression of earlier symbols that the value never exceeds.
  }];
  let arguments = (ins Prim_Tensor:$value, Prim_ExprAttr:$symbol,
                       OptionalAttr<Prim_ExprAttr>:$bound);
  let assemblyFormat = [{
    $value `as` $symbol (`bound` $bound^)? attr-dict `:` qualified(type($value))
  }];
}

def Prim_IfOp : Prim_ControlOp<"if"> {
  let summary = "Calls one of two functions";
  let description = [{
    It calls `onTrue` if `holds` is not zero. Without `holds`, the last operand is the condition,
    an i64 of rank 0, and is not passed on. Where the two functions give a result different sizes,
    the result's size is a new symbol, which takes the value that the function gave it.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, FlatSymbolRefAttr:$onTrue,
                       FlatSymbolRefAttr:$onFalse, OptionalAttr<Prim_ExprAttr>:$holds);
  let results = (outs Variadic<Prim_Tensor>:$outputs);
  let assemblyFormat = [{
    ($holds^)? `then` $onTrue `else` $onFalse `(` $inputs `)` attr-dict `:`
    functional-type(operands, results)
  }];
}

def Prim_LoopOp : Prim_ControlOp<"loop"> {
  let summary = "Calls a function again and again";
  let description = [{
    Each result starts as the operand in its place, and `body` updates it by writing to that
    argument. It only reads the other operands. The loop runs `count` times. Without a count, it
    runs while its first result, an i64 of rank 0, is not zero.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, FlatSymbolRefAttr:$body,
                       OptionalAttr<Prim_ExprAttr>:$count);
  let results = (outs Variadic<Prim_Tensor>:$outputs);
  let assemblyFormat = [{
    ($count^ `times`)? $body `(` $inputs `)` attr-dict `:` functional-type(operands, results)
  }];
}

#endif
