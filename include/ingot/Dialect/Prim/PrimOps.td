// The prim dialect's operations.
//
// Index expressions use the variables of `axisVariables(shape)`, named d0, d1, ... after the axes.

#ifndef INGOT_DIALECT_PRIM_OPS_TD
#define INGOT_DIALECT_PRIM_OPS_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Prim_Op<string mnemonic, list<Trait> traits = []> : Op<Prim_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

class Prim_ValueOp<string mnemonic, string format, list<Trait> traits = []>
    : Prim_Op<mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = format # " attr-dict `:` functional-type(operands, results)";
}

//===- Weights, state and checks ----------------------------------------------------------------===//

def Prim_GlobalOp : Prim_Op<"global", [Symbol]> {
  let summary = "One storage of weights or state";
  let description = [{
    Its bytes are the start of `file` in the archive numbered `archive`; without a file, a
    `prepare` function computes them. `state` marks a storage that some entry point writes.
    `tensors` lists the named tensors that lie in it, each as a dictionary of `name`, `sizes`,
    `strides` and `offset` (a string, two i64 arrays and an integer, counting elements).
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<Prim_Tensor>:$type,
                       DefaultValuedAttr<I64Attr, "0">:$archive, OptionalAttr<StrAttr>:$file,
                       UnitAttr:$state, OptionalAttr<DictArrayAttr>:$tensors);
  let assemblyFormat = "$sym_name `:` $type attr-dict";
}

def Prim_ReadOp : Prim_Op<"read", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The value that a global had when the function was entered";
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$global attr-dict `:` qualified(type($result))";
  let hasVerifier = 0;
}

def Prim_WriteOp : Prim_Op<"write", [MemoryEffects<[MemWrite]>, AllTypesMatch<["value", "target"]>]> {
  let summary = "Sets the value that an argument or a global has when the function returns";
  let description = [{ `target` is an argument or a `prim.read`, and is written at most once. }];
  let arguments = (ins Prim_Tensor:$value, Prim_Tensor:$target);
  let assemblyFormat = "$value `to` $target attr-dict `:` qualified(type($value))";
}

def Prim_AssertOp : Prim_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Makes the run fail with `message` unless every element is true";
  let arguments = (ins Prim_Tensor:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` qualified(type($condition))";
}

//===- Elementwise ------------------------------------------------------------------------------===//

def Prim_ConstantOp : Prim_ValueOp<"constant", "$value"> {
  let summary = "A tensor filled with one number";
  let description = [{
    `value` is an f64 for a float tensor, to whose type it is rounded, and otherwise an i64.
  }];
  let arguments = (ins AnyAttrOf<[F64Attr, I64Attr]>:$value);
  let assemblyFormat = "`(` $value `)` attr-dict `:` qualified(type($result))";
}

def Prim_EmptyOp : Prim_Op<"empty", [MemoryEffects<[MemAlloc]>]> {
  let summary = "A tensor with unspecified contents, for scatters to fill";
  let results = (outs Res<Prim_Tensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let hasVerifier = 0;
}

def Prim_IotaOp : Prim_ValueOp<"iota", "$value"> {
  let summary = "An i64 tensor whose elements are an expression of their indices and of sizes";
  let arguments = (ins Prim_ExprAttr:$value);
  let assemblyFormat = "$value attr-dict `:` qualified(type($result))";
}

def Prim_MapOp : Prim_ValueOp<"map", "$fn $inputs"> {
  let summary = "Applies a function to each element";
  let description = [{
    16-bit floats are computed in f32, and a chain of maps may skip the roundings between them.
  }];
  let arguments = (ins Prim_Fn:$fn, Variadic<Prim_Tensor>:$inputs);
}

def Prim_CastOp : Prim_ValueOp<"cast", "$source"> {
  let summary = "Converts each element as `Tensor.to` does";
  let arguments = (ins Prim_Tensor:$source);
}

def Prim_BitcastOp : Prim_ValueOp<"bitcast", "$source"> {
  let summary = "Reads each element's bits as another type of the same width";
  let arguments = (ins Prim_Tensor:$source);
}

//===- Data movement ----------------------------------------------------------------------------===//

def Prim_ViewOp : Prim_ValueOp<"view", "$source $map"> {
  let summary = "result[d...] = source[map(d...)]";
  let description = [{
    Any reshape, permutation, slice, broadcast, flip or sliding window. `map` has one expression
    for each axis of the source, and stays within its bounds.
  }];
  let arguments = (ins Prim_Tensor:$source, Prim_ExprsAttr:$map);
}

def Prim_PackOp : Prim_ValueOp<"pack", "$source", [AllTypesMatch<["source", "result"]>]> {
  let summary = "The same elements, stored in the result's own order";
  let arguments = (ins Prim_Tensor:$source);
  let hasVerifier = 0;
}

def Prim_PadOp : Prim_ValueOp<"pad", "$source $map `,` $fill"> {
  let summary = "A view that may leave the source's bounds, where it gives `fill`";
  let description = [{ `fill` has the result's type. }];
  let arguments = (ins Prim_Tensor:$source, Prim_Tensor:$fill, Prim_ExprsAttr:$map);
}

def Prim_ConcatOp : Prim_ValueOp<"concat", "$inputs `along` $axis"> {
  let summary = "Joins tensors along an axis";
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, I64Attr:$axis);
}

def Prim_GatherOp : Prim_ValueOp<"gather", "$source $map `at` $axes `=` $indices"> {
  let summary = "A view that takes the positions on some axes from tensors";
  let description = [{
    On axis `axes[k]` of the source the position is `indices[k][d...]`, and `map` holds 0. Each
    index tensor is i64 and has the result's shape. A position outside the axis, a negative one
    included, makes the run fail.
  }];
  let arguments = (ins Prim_Tensor:$source, Variadic<Prim_Tensor>:$indices, Prim_ExprsAttr:$map,
                       DenseI64ArrayAttr:$axes);
}

def Prim_ScatterOp : Prim_ValueOp<"scatter",
    "$updates `into` $dest $map (`at` $axes^ `=` $indices)? (`with` $combiner^)?"> {
  let summary = "A copy of `dest` with result[map(d...)] = updates[d...]";
  let description = [{
    The inverse of a view or gather: the variables run over the shape of `updates`, which the index
    tensors share. With a combiner, every update is combined with the element it lands on, in
    row-major order. Without, one of the updates that land together wins.
  }];
  let arguments = (ins Prim_Tensor:$dest, Prim_Tensor:$updates, Variadic<Prim_Tensor>:$indices,
                       Prim_ExprsAttr:$map, DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes,
                       OptionalAttr<Prim_Combiner>:$combiner);
}

//===- Reductions -------------------------------------------------------------------------------===//

def Prim_ReduceOp : Prim_ValueOp<"reduce", "$combiner $source"> {
  let summary = "Combines the elements along the last axis, which the result lacks";
  let description = [{
    A view brings other axes there. 16-bit floats accumulate in f32. No elements give the identity.
  }];
  let arguments = (ins Prim_Combiner:$combiner, Prim_Tensor:$source);
}

def Prim_ScanOp : Prim_ValueOp<"scan", "$combiner $source"> {
  let summary = "The inclusive running combination along the last axis";
  let arguments = (ins Prim_Combiner:$combiner, Prim_Tensor:$source);
}

def Prim_ArgsortOp : Prim_ValueOp<"argsort", "$source"> {
  let summary = "The i64 positions that sort the last axis stably, with NaN as the largest";
  let description = [{ A result with a shorter last axis holds the first of them. }];
  let arguments = (ins Prim_Tensor:$source, UnitAttr:$descending);
}

//===- Contractions and composites --------------------------------------------------------------===//

def Prim_MatmulOp : Prim_ValueOp<"matmul", "$lhs `,` $rhs"> {
  let summary = "result[b..., m, n] = sum over k of lhs[b..., m, k] * rhs[b..., n, k]";
  let description = [{
    The operands have one type and the same batch sizes. The result has the type that the sum is
    accumulated in: f32 for 16-bit floats, i64 for integers.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs);
}

def Prim_GroupedMatmulOp : Prim_ValueOp<"grouped_matmul", "$lhs `,` $rhs `ends` $ends"> {
  let summary = "result[m, n] = sum over k of lhs[m, k] * rhs[group of m, n, k]";
  let description = [{
    `ends` is i32 and does not fall: group g has the rows from ends[g - 1], or 0, to ends[g]. Rows
    after the last group are zero. The result has the accumulation type, as for `prim.matmul`.
  }];
  let arguments = (ins Prim_Tensor:$lhs, Prim_Tensor:$rhs, Prim_Tensor:$ends);
}

def Prim_ConvOp : Prim_ValueOp<"conv", "$input `,` $filter"> {
  let summary = "Convolution with channels last";
  let description = [{
    `input` is [batch, space..., channels], `filter` [features, window..., channels / groups] and
    the result [batch, space..., features], of the accumulation type, as for `prim.matmul`.
    `padding` counts the zeros before each spatial axis; the result's shape implies those after.
  }];
  let arguments = (ins Prim_Tensor:$input, Prim_Tensor:$filter, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$dilation, I64Attr:$groups);
}

def Prim_SoftmaxOp : Prim_ValueOp<"softmax", "$source"> {
  let summary = "Softmax, or its logarithm, along the last axis of an f32 or f64 tensor";
  let arguments = (ins Prim_Tensor:$source, UnitAttr:$log);
}

def Prim_NormOp : Prim_ValueOp<"norm", "$source"> {
  let summary = "x / sqrt(mean(x * x) + epsilon) along the last axis of an f32 or f64 tensor";
  let description = [{ If `centered`, x is the source less its mean. }];
  let arguments = (ins Prim_Tensor:$source, F64Attr:$epsilon, UnitAttr:$centered);
}

def Prim_AttentionOp : Prim_ValueOp<"attention",
    "$query `,` $key `,` $value (`mask` $mask^)? (`cells` $cells^)?", [AttrSizedOperandSegments]> {
  let summary = "softmax(scale * query . key + mask) . value";
  let description = [{
    `query` is [batch, heads, queries, depth], `key` [batch, key heads, keys, depth] and `value`
    [batch, key heads, keys, width]; head h uses key head h / (heads / key heads). The result is
    [batch, queries, heads, width], of the operands' type. `mask` is [batch, heads, queries, keys]:
    a bool that is true where a key is seen, or a float to add. `causal` hides the keys whose index
    is above the query's. A query that sees no key gives zeros, or NaN if `nanIfHidden`.

    `cells` is a hint, a u8 for each 64 queries by 64 keys of each batch: 0 if the mask gives none
    of those keys any weight, 2 if it adds zero to every score, and otherwise 1.
  }];
  let arguments = (ins Prim_Tensor:$query, Prim_Tensor:$key, Prim_Tensor:$value,
                       Optional<Prim_Tensor>:$mask, F64Attr:$scale, UnitAttr:$causal,
                       UnitAttr:$nanIfHidden, Optional<Prim_Tensor>:$cells);
}

#endif
