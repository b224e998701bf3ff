// The plan dialect's operations.
//
// The module also holds the `prim.global`s, and may have `ingot.faults`: an array of messages, of
// which a kernel reports number c - 1 by storing c in the fault word.

#ifndef INGOT_DIALECT_PLAN_OPS_TD
#define INGOT_DIALECT_PLAN_OPS_TD

include "ingot/Dialect/Plan/Plan.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_EntryOp : Op<Plan_Dialect, "entry",
    [Symbol, IsolatedFromAbove, SingleBlock, NoTerminator, NoRegionArguments]> {
  let summary = "An entry point of the library";
  let description = [{
    Its `plan.input`s and `plan.output`s are its signature. Each guard is a dictionary of `holds`,
    an expression that must not be zero, and its `text`. `calling` is JSON for the metadata.

    The verifier ensures that slices which are live together do not overlap.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<DictArrayAttr>:$guards,
                       OptionalAttr<StrAttr>:$calling);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
  let skipDefaultBuilders = 1;
  let builders = [
    // Also makes the block, which is `getBody()`.
    OpBuilder<(ins "::llvm::StringRef":$name, CArg<"::mlir::ArrayAttr", "{}">:$guards,
                   CArg<"::mlir::StringAttr", "{}">:$calling)>
  ];
  let hasRegionVerifier = 1;
}

class Plan_Op<string mnemonic, list<Trait> traits = []>
    : Op<Plan_Dialect, mnemonic, !listconcat([HasParent<"EntryOp">], traits)> {
  let hasVerifier = 1;
}

//===- Buffers ---------------------------------------------------------------------------------===//

class Plan_BufferOp<string mnemonic, list<Trait> traits = []> : Plan_Op<mnemonic, traits> {
  let results = (outs Plan_Buffer:$result);
}

def Plan_InputOp : Plan_BufferOp<"input"> {
  let summary = "The caller's input number `index`, which has one such operation even if unused";
  let description = [{
    `tensor` has the logical shape. In memory, axis p is logical axis `order[p]`; without an order
    the tensor is contiguous. `written` marks an input that the entry mutates.
  }];
  let arguments = (ins I64Attr:$index, StrAttr:$label, TypeAttrOf<Prim_Tensor>:$tensor,
                       OptionalAttr<DenseI64ArrayAttr>:$order, UnitAttr:$written);
  let assemblyFormat = [{
    $index $label (`order` $order^)? (`written` $written^)? attr-dict `:` $tensor
  }];
}

def Plan_OutputOp : Plan_BufferOp<"output"> {
  let summary = "The caller's output number `index`, which is contiguous";
  let arguments = (ins I64Attr:$index, TypeAttrOf<Prim_Tensor>:$tensor, OptionalAttr<StrAttr>:$label);
  let assemblyFormat = "$index ($label^)? attr-dict `:` $tensor";
  let hasVerifier = 0;
}

def Plan_OffsetOp : Plan_BufferOp<"offset", [Pure]> {
  let summary = "The part of an input or an output that begins so many bytes into it";
  let arguments = (ins Plan_Buffer:$buffer, Prim_ExprAttr:$bytes);
  let assemblyFormat = "$buffer `by` $bytes attr-dict";
  let hasVerifier = 0;
}

def Plan_GlobalOp : Plan_BufferOp<"global",
    [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A `prim.global`: the model's weight, or the context's state";
  let arguments = (ins FlatSymbolRefAttr:$global);
  let assemblyFormat = "$global attr-dict";
  let hasVerifier = 0;
}

def Plan_FaultOp : Plan_BufferOp<"fault", [Pure]> {
  let summary = "The context's fault word, an i32";
  let assemblyFormat = "attr-dict";
  let hasVerifier = 0;
}

def Plan_AllocOp : Plan_BufferOp<"alloc"> {
  let summary = "Memory with unspecified contents, live from its first use to its last";
  let arguments = (ins Prim_ExprAttr:$bytes);
  let assemblyFormat = "$bytes attr-dict";
}

def Plan_SliceOp : Plan_BufferOp<"slice"> {
  let summary = "An allocation that has its place in the workspace";
  let description = [{
    `begin` and `end` are multiples of 256. They are the place at typical sizes, where comparing
    integers shows that slices keep apart. A slice whose size is dynamic also has `bytes`. At the
    sizes of a call, each slice begins above those that are live with it and lie lower here.
  }];
  let arguments = (ins I64Attr:$begin, I64Attr:$end, OptionalAttr<Prim_ExprAttr>:$bytes);
  let assemblyFormat = "$begin `to` $end (`bytes` $bytes^)? attr-dict";
}

def Plan_TensorMapOp : Plan_Op<"tensor_map", [Pure]> {
  let summary = "A TMA descriptor of part of a buffer";
  let description = [{
    Axes go innermost first, and the first has no stride. Reads out of bounds give zero. It is
    encoded only for a launch that is not skipped; if a size is then 0, the kernel must not use it.
    With `tf32`, loads round f32 to TensorFloat-32.

    With `im2col`, the axes are channels, x, y and images, and `box` counts channels and patches.
    The six numbers are pairs for x and y: the first patch's corner, the bound on the last one's
    relative to the image's last pixel, and the distance from one corner to the next.
  }];
  let arguments = (ins Plan_Buffer:$buffer, Prim_ExprAttr:$byteOffset, TypeAttr:$elementType,
                       Prim_ExprsAttr:$sizes, Prim_ExprsAttr:$byteStrides, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzleBytes, UnitAttr:$tf32,
                       OptionalAttr<DenseI64ArrayAttr>:$im2col);
  let results = (outs Plan_Descriptor:$result);
  let assemblyFormat = [{
    $buffer `at` $byteOffset `sizes` $sizes `strides` $byteStrides `box` $box
    `swizzle` $swizzleBytes (`im2col` $im2col^)? attr-dict `:` $elementType
  }];
}

//===- Work ------------------------------------------------------------------------------------===//

def Plan_LaunchOp : Plan_Op<"launch"> {
  let summary = "Runs a generated kernel, unless it has no tasks or blocks";
  let description = [{
    `kernel` is the function's symbol, which equal kernels share. `label`, `kind` and the location
    say what this launch is for. The kernel takes `arguments`, then `sizes`.
  }];
  let arguments = (ins StrAttr:$kernel, StrAttr:$label, StrAttr:$kind,
                       Variadic<AnyTypeOf<[Plan_Buffer, Plan_Descriptor]>>:$arguments,
                       Prim_ExprsAttr:$sizes, AnyAttrOf<[Plan_Tasks, Plan_Grid]>:$schedule,
                       OptionalAttr<Plan_Candidate>:$candidate);
  let assemblyFormat = [{
    $kind $label `=` $kernel `(` ($arguments^ `:` type($arguments))? `)` `sizes` $sizes
    `over` $schedule (`as` $candidate^)? attr-dict
  }];
  let extraClassDeclaration = [{
    bool isAlternative() { return getCandidateAttr() && getCandidateAttr().getCount() > 1; }
    /// Empty for a kernel that has only one.
    ::llvm::StringRef getScheduleName() {
      return getCandidateAttr() ? getCandidateAttr().getSchedule() : "";
    }
  }];
}

def Plan_GemmOp : Plan_Op<"gemm"> {
  let summary = "The CPU runtime's GEMM, with a generated epilogue";
  let description = [{
    C[batch..., m, n] is the sum over k of a[batch..., m, k] * b[batch..., n, k], and `shape` is
    [batch..., m, n, k]. The function `epilogue` stores C, and takes `arguments` and `sizes`.
  }];
  let arguments = (ins StrAttr:$epilogue, StrAttr:$label, Prim_ExprsAttr:$shape,
                       Plan_Buffer:$a, Plan_Matrix:$aLayout, Plan_Buffer:$b, Plan_Matrix:$bLayout,
                       Variadic<Plan_Buffer>:$arguments, Prim_ExprsAttr:$sizes);
  let assemblyFormat = [{
    $label $shape $a $aLayout `,` $b $bLayout `then` $epilogue `(` $arguments `)` `sizes` $sizes
    attr-dict
  }];
}

def Plan_CopyOp : Plan_Op<"copy"> {
  let summary = "Copies the start of one buffer to the start of another";
  let arguments = (ins Plan_Buffer:$source, Plan_Buffer:$target, Prim_ExprAttr:$bytes);
  let assemblyFormat = "$source `to` $target `bytes` $bytes attr-dict";
}

#endif
