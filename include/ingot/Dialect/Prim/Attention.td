// The operations that train through a fused `prim.attention`.

#ifndef INGOT_DIALECT_PRIM_ATTENTION_TD
#define INGOT_DIALECT_PRIM_ATTENTION_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Prim_AttentionPart<string mnemonic, string format>
    : Op<Prim_Dialect, mnemonic, [Pure, AttrSizedOperandSegments]> {
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$query `,` $key `,` $value " # format # [{
    (`mask` $mask^)? (`cells` $cells^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Prim_AttentionStatisticsOp : Prim_AttentionPart<"attention_statistics", ""> {
  let summary = "The log-sum-exp of each query's scores, in base 2";
  let description = [{
    Operands and attributes are those of a `prim.attention`, whose kernel computes this too. The
    result is f32 [batch, heads, queries, 2]: the logarithm, and what rounding it lost. That rest
    matters when a mask adds a huge number to all of a query's scores. A query that sees no key
    has infinity, or NaN if `nanIfHidden`.
  }];
  let arguments = (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value,
                       Optional<Prim_Tensor>:$mask, F64Attr:$scale, UnitAttr:$causal,
                       UnitAttr:$nanIfHidden, Optional<Prim_Tensor>:$cells);
}

def Prim_AttentionGradientOp : Prim_AttentionPart<"attention_gradient",
    "`from` $gradient `,` $statistics `,` $deltas"> {
  let summary = "The gradients of the operands of a `prim.attention`";
  let description = [{
    `gradient` is that of the attention's result, as [batch, heads, queries, width]. `deltas` is
    f32 [batch, queries, heads], the dot products of the result with its gradient.

    The result is [batch, positions, features]. A position has the gradients of all its heads' queries
    if `ofQuery`, and then, if `ofKeys`, those of its keys and of its values: the order in which one
    projection makes them. Both flags together need as many queries as keys.
  }];
  let arguments = (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value,
                       Prim_Tensor:$gradient, Prim_Tensor:$statistics, Prim_Tensor:$deltas,
                       Optional<Prim_Tensor>:$mask, Optional<Prim_Tensor>:$cells, F64Attr:$scale,
                       UnitAttr:$causal, UnitAttr:$ofQuery, UnitAttr:$ofKeys);
}

#endif
