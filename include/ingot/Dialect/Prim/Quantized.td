// The prim operations on quantized weights.

#ifndef INGOT_DIALECT_PRIM_QUANTIZED_TD
#define INGOT_DIALECT_PRIM_QUANTIZED_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Prim_EncodingAttr : StringBasedAttr<And<[
    StrAttr.predicate, CPred<"::ingot::parseEncoding(::llvm::cast<::mlir::StringAttr>($_self))">]>,
    "int8, int4 or fp8"> {
  let returnType = "::ingot::Encoding";
  let convertFromStorage = "::ingot::parseEncoding($_self).value_or(::ingot::Encoding::Int8)";
  let constBuilderCall = "$_builder.getStringAttr(::ingot::nameOf($0))";
}

def Prim_QuantizeOp : Op<Prim_Dialect, "quantize", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "The values that the rows of floats have once quantized and dequantized";
  let description = [{
    Each row along the last axis is quantized by itself, so rows may be chosen and joined before or
    after. If `exact`, each element is already the value of a code, and the result is the source.
  }];
  let arguments = (ins Prim_Tensor:$source, Prim_EncodingAttr:$encoding, UnitAttr:$exact);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$encoding $source attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Prim_UnpackOp : Op<Prim_Dialect, "unpack", [Pure]> {
  let summary = "The matrices that packed codes and scales stand for";
  let description = [{
    `words` is i32, in the target's own layout. The result is never stored: it is only the right
    operand of products, whose main loops decode it.
  }];
  let arguments = (ins Prim_Tensor:$words, Prim_EncodingAttr:$encoding);
  let results = (outs Prim_Tensor:$result);
  let assemblyFormat = "$encoding $words attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif
