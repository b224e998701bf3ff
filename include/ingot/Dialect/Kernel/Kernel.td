// The kernel dialect: first regions of prim operations, then the loops that compute them.

#ifndef INGOT_DIALECT_KERNEL_TD
#define INGOT_DIALECT_KERNEL_TD

include "ingot/Dialect/Kernel/KernelEnums.td"
include "ingot/Dialect/Prim/Prim.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kernel_Dialect : Dialect {
  let name = "kernel";
  let cppNamespace = "::ingot::kernel";
  let summary = "What one launch computes, before and after it is scheduled";
  let description = [{
    Scheduled code uses this dialect for indices and memory, and otherwise only:

    - `arith` and `math`, on signless scalars and one-dimensional vectors. 16-bit floats are only
      converted to and from f32. An `afn` flag allows an error that is small for a 16-bit result.
      Only `math.fma` fuses a product with a sum.
    - `scf.for` over i64, and `scf.if`.
    - `vector.broadcast` of a scalar, `vector.extract` at a constant, and `vector.from_elements`.
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Kernel_Buffer : TypeDef<Kernel_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "pointer to elements";
  let description = [{ The element type is signless; bools are i8. }];
  let parameters = (ins "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
}

class Kernel_Op<string mnemonic, list<Trait> traits = []> : Op<Kernel_Dialect, mnemonic, traits>;

//===- On tensors -------------------------------------------------------------------------------===//

def Kernel_FusionOp : Kernel_Op<"fusion", [IsolatedFromAbove, RecursiveMemoryEffects]> {
  let summary = "The prim operations of one launch";
  let description = [{
    `domain` is what the launch iterates over, in row-major positions:

    | kind | domain | holds, beside elementwise operations, views and short reductions |
    |---|---|---|
    | pointwise | [elements] | nothing |
    | reduction | [rows, columns] | reductions of rows; a result has a value for each row or element |
    | scan | [rows, columns] | one scan, which is the result |
    | scatter | [updates] | one scatter, which is the result |
    | gemm | [batches, m, n] | one product of strided views of operands, then its epilogue, which may scatter |
    | attention | [elements] | one attention and its statistics, or one gradient, on strided views of operands |

    A scatter's destination is an operand of its own. The left operand of a gemm of a few rows may
    instead be computed by a prologue, which is what a reduction kernel holds.

    Result i of a gemm comes from the product's columns `spans[2i]` to `spans[2i + 1]`, and has as
    many columns or, in a gate, half as many. A `paired` epilogue reads columns 32 apart together.
  }];
  let arguments = (ins Variadic<Prim_Tensor>:$inputs, Kernel_Kind:$kind, StrAttr:$name,
                       Prim_ExprsAttr:$domain, OptionalAttr<Prim_ExprsAttr>:$spans,
                       UnitAttr:$paired);
  let results = (outs Variadic<Prim_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $kind $name $domain `(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $body
  }];
  let hasRegionVerifier = 1;
}

def Kernel_YieldOp : Kernel_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "($values^ `:` type($values))? attr-dict";
}

def Kernel_CallOp : Kernel_Op<"call", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Launches a scheduled kernel";
  let description = [{
    Result i is input `updates[i]`, updated in place, or is new if that is -1. The kernel's buffers
    are the inputs, then the new results, then the fault word if it `faults`.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<Prim_Tensor>:$inputs, Kernel_Kind:$kind,
                       StrAttr:$name, DenseI64ArrayAttr:$updates, UnitAttr:$faults);
  let results = (outs Variadic<Prim_Tensor>:$results);
  let assemblyFormat = [{
    $kind $name $callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
}

//===- On buffers -------------------------------------------------------------------------------===//

def Kernel_FuncOp : Kernel_Op<"func", [IsolatedFromAbove, Symbol, NoTerminator, SingleBlock]> {
  let summary = "A scheduled kernel";
  let description = [{
    The block's arguments are the buffers, and it holds one `kernel.parallel`, `kernel.gemm` or
    `kernel.attention`. `symbols` are the sizes that a launch passes, in order; any expression
    inside may use them. `constants` lists the buffers that hold weights. A buffer that is stored
    to overlaps no other.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Prim_ExprsAttr:$symbols,
                       DenseI64ArrayAttr:$constants);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = "$sym_name `symbols` $symbols `constants` $constants attr-dict-with-keyword $bodyRegion";
  let hasRegionVerifier = 1;
}

def Kernel_ParallelOp : Kernel_Op<"parallel", [HasParent<"FuncOp">]> {
  let summary = "Runs `count` independent tasks, each on a team of threads";
  let description = [{
    The block's arguments are the task and the thread's place in its team, both i64. A team is a
    power of two in size, and is 1 on a CPU. `work` is roughly the elements that a task computes.
  }];
  let arguments = (ins Prim_ExprAttr:$count, I64Attr:$team, Prim_ExprAttr:$work);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$count `team` $team `work` $work attr-dict-with-keyword $body";
}

def Kernel_GemmOp : Kernel_Op<"gemm", [HasParent<"FuncOp">, AttrSizedOperandSegments]> {
  let summary = "C[batch..., m, n] = sum over k of lhs[batch..., m, k] * rhs[batch..., n, k]";
  let description = [{
    `sizes` is [batch..., m, n, k], with at most four batch sizes. An operand's layout is its
    strides and then its offset, in elements of `dtype`, the operands' prim element type.

    The epilogue runs once for each run of `width` columns, and does every store. Its arguments are
    the flat batch, m and n (a multiple of `width`) as i64, and the sums: a vector, or a scalar if
    `width` is 1. On a GPU it may be `paired`: it then runs only for n % 64 < 32, and also takes
    the sums at n + 32.

    A GPU also takes one of three other forms, none with a batch:

    - With `ends`, it is `prim.grouped_matmul` over `groups` groups, whose stride leads `rhsLayout`.
    - With `patches`, it is `prim.conv` on a dense `lhs`. They are the images, a group's channels,
      two each of input sizes, output sizes, window, strides, padding and dilation, and then the
      number of groups if that is above 1.
    - With a `prologue`, there is no `lhs`. The block takes a row and a place in a team, as that of
      `kernel.parallel` does, and a buffer for the dense left operand, where it stores that row.
  }];
  let arguments = (ins Optional<Kernel_Buffer>:$lhs, Kernel_Buffer:$rhs,
                       Optional<Kernel_Buffer>:$ends, TypeAttr:$dtype, Prim_ExprsAttr:$sizes,
                       Prim_ExprsAttr:$lhsLayout, Prim_ExprsAttr:$rhsLayout, I64Attr:$width,
                       UnitAttr:$paired, OptionalAttr<I64Attr>:$groups,
                       OptionalAttr<Prim_ExprsAttr>:$patches);
  let regions = (region SizedRegion<1>:$epilogue, MaxSizedRegion<1>:$prologue);
  let assemblyFormat = [{
    $sizes ($lhs^)? $lhsLayout `,` $rhs $rhsLayout (`ends` $ends^)? attr-dict `:` type(operands)
    $epilogue (`prologue` $prologue^)?
  }];
}

def Kernel_AttentionOp : Kernel_Op<"attention", [HasParent<"FuncOp">, AttrSizedOperandSegments]> {
  let summary = "`prim.attention` or its gradient on a GPU";
  let description = [{
    `sizes` is [batch, heads, key heads, queries, keys, depth, width], and layouts are as for
    `kernel.gemm`. The mask's block, if any, takes the batch, head, query and key as i64, and
    yields the f32 to add to the score.

    With a `gradient` it is `prim.attention_gradient`. Otherwise it stores the `statistics`, if any.
  }];
  let arguments = (ins Kernel_Buffer:$query, Kernel_Buffer:$key, Kernel_Buffer:$value,
                       Kernel_Buffer:$out, Prim_ExprsAttr:$sizes, Prim_ExprsAttr:$queryLayout,
                       Prim_ExprsAttr:$keyLayout, Prim_ExprsAttr:$valueLayout, F64Attr:$scale,
                       UnitAttr:$causal, UnitAttr:$nanIfHidden, Optional<Kernel_Buffer>:$cells,
                       OptionalAttr<Prim_ExprsAttr>:$cellsLayout, UnitAttr:$fills,
                       Optional<Kernel_Buffer>:$statistics, Optional<Kernel_Buffer>:$gradient,
                       OptionalAttr<Prim_ExprsAttr>:$gradientLayout, Optional<Kernel_Buffer>:$deltas,
                       UnitAttr:$ofQuery, UnitAttr:$ofKeys);
  let regions = (region MaxSizedRegion<1>:$mask);
  let assemblyFormat = [{
    $sizes $query $queryLayout `,` $key $keyLayout `,` $value $valueLayout `into` $out
    (`cells` $cells^ $cellsLayout)? (`statistics` $statistics^)?
    (`from` $gradient^ $gradientLayout `,` $deltas)? attr-dict `:` type(operands) $mask
  }];
}

def Kernel_IndexOp : Kernel_Op<"index", [Pure]> {
  let summary = "Computes an expression of the kernel's symbols and of variables";
  let description = [{ Operand i is the value of `variables[i]`, and lies within its extent. }];
  let arguments = (ins Prim_ExprAttr:$value, Prim_ExprsAttr:$variables, Variadic<I64>:$bindings);
  let results = (outs I64:$result);
  let assemblyFormat = "$value `where` $variables `=` `(` $bindings `)` attr-dict";
  let hasVerifier = 1;
}

def Kernel_LoadOp : Kernel_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads an element, or a vector of consecutive ones";
  let description = [{ On a GPU, a vector's offset is a multiple of its length. }];
  let arguments = (ins Kernel_Buffer:$buffer, I64:$offset);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$buffer `[` $offset `]` attr-dict `:` type($buffer) `->` type($result)";
  let hasVerifier = 1;
}

def Kernel_StoreOp : Kernel_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes as `kernel.load` reads";
  let arguments = (ins AnyType:$value, Kernel_Buffer:$buffer, I64:$offset);
  let assemblyFormat = "$value `,` $buffer `[` $offset `]` attr-dict `:` type($value) `->` type($buffer)";
  let hasVerifier = 1;
}

def Kernel_ExchangeOp : Kernel_Op<"exchange", [AllTypesMatch<["value", "result"]>]> {
  let summary = "The scalar that the teammate at `place ^ distance` passes";
  let description = [{ The whole team executes it together. It never appears on a CPU. }];
  let arguments = (ins AnyType:$value, I64Attr:$distance);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$value `across` $distance attr-dict `:` type($value)";
}

#endif
