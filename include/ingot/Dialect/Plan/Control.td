// The operations that the host carries out itself, between the stages of a call.
//
// A stage is the work from one of these to the next. A plan stays one flat list, with jumps, so
// whatever only lists its work or its buffers need not know about them.

#ifndef INGOT_DIALECT_PLAN_CONTROL_TD
#define INGOT_DIALECT_PLAN_CONTROL_TD

include "ingot/Dialect/Plan/Plan.td"

class Plan_ControlOp<string mnemonic> : Op<Plan_Dialect, mnemonic>;

def Plan_FetchOp : Plan_ControlOp<"fetch"> {
  let summary = "Waits for the work so far, and gives a symbol the i64 that a buffer holds";
  let description = [{
    A value outside the symbol's range ends the run with a fault. `bound`, an expression of the
    inputs' sizes, is the most that a successful run can give it.
  }];
  let arguments = (ins Plan_Buffer:$buffer, Prim_ExprAttr:$symbol,
                       OptionalAttr<Prim_ExprAttr>:$bound);
  let assemblyFormat = "$buffer `as` $symbol (`bound` $bound^)? attr-dict";
}

def Plan_AssignOp : Plan_ControlOp<"assign"> {
  let summary = "Gives a symbol the value of an expression; `bound` is as for `plan.fetch`";
  let arguments = (ins Prim_ExprAttr:$symbol, Prim_ExprAttr:$value,
                       OptionalAttr<Prim_ExprAttr>:$bound);
  let assemblyFormat = "$symbol `=` $value (`bound` $bound^)? attr-dict";
}

def Plan_CheckOp : Plan_ControlOp<"check"> {
  let summary = "Ends the run with a fault if `holds` is zero";
  let arguments = (ins Prim_ExprAttr:$holds, StrAttr:$text);
  let assemblyFormat = "$holds `,` $text attr-dict";
}

def Plan_LabelOp : Plan_ControlOp<"label"> {
  let summary = "The target of jumps";
  let arguments = (ins I64Attr:$number);
  let assemblyFormat = "$number attr-dict";
}

def Plan_JumpOp : Plan_ControlOp<"jump"> {
  let summary = "Goes on at a label, unless a condition is not zero";
  let description = [{
    The condition is the expression `holds`, or else the i64 in `word`, which has to be waited for.
    With neither, the jump is always taken. Jumps nest as `if` and `while` do.
  }];
  let arguments = (ins I64Attr:$label, OptionalAttr<Prim_ExprAttr>:$holds,
                       Optional<Plan_Buffer>:$word);
  let assemblyFormat = "$label (`unless` $holds^)? (`unless_set` $word^)? attr-dict";
}

def Plan_CountOp : Plan_ControlOp<"count"> {
  let summary = "Starts a loop of `count` iterations, whose body follows";
  let description = [{ It jumps to label `exit` once control has come back here `count` times. }];
  let arguments = (ins Prim_ExprAttr:$count, I64Attr:$exit);
  let assemblyFormat = "$count `then` $exit attr-dict";
}

def Plan_DeliverOp : Plan_ControlOp<"deliver"> {
  let summary = "Reports the shape of an output that depends on data, and hands over its elements";
  let arguments = (ins Plan_Buffer:$buffer, I64Attr:$output);
  let assemblyFormat = "$buffer `as` $output attr-dict";
}

#endif
