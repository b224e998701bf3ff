// The passes that trade precision for speed, on request. Each needs simplified functions, and
// guarantees that they stay so.

#ifndef INGOT_PASSES_QUANTIZE_TD
#define INGOT_PASSES_QUANTIZE_TD

include "mlir/Pass/PassBase.td"

def QuantizeWeights : Pass<"quantize-weights", "::mlir::ModuleOp"> {
  let summary = "Give the weights of matrix products their quantized values";
  let description = [{
    Needs the weights as the model has them, before any rewrite merges or scales them. Every use of
    a chosen weight, in every entry point, sees the same values. This changes numerics, as
    docs/quantization.md defines.

    `matmul(x, w), gather(w, i)` becomes `matmul(x, quantize(w)), gather(quantize(w), i)`.
  }];
  let options = [Option<"encoding", "encoding", "std::string", "\"int8\"", "int8, int4 or fp8">];
}

def LowerPrecision : Pass<"lower-precision", "::mlir::ModuleOp"> {
  let summary = "Round the f32 operands of products and attention to 16 bits";
  let description = [{
    Sums stay in f32, and so does every other operation. This changes numerics, as autocast does.

    `matmul(x, w)` becomes `matmul(x.to(bf16), w.to(bf16))`.
  }];
  let options = [Option<"bfloat", "bfloat", "bool", "true", "Round to bf16, or else to f16">];
}

def PackWeights : Pass<"pack-weights", "::mlir::ModuleOp"> {
  let summary = "Store quantized weights as codes, in the layout that the target's main loops read";
  let description = [{
    Guarantees that no `prim.quantize` is left. Products and lookups read packed codes, which
    ordinary operations compute, so that they are folded with the other constants. Any other use
    gets the dequantized values. A product no longer rounds a dequantized weight to 16 bits, unless
    it is int4 on a GPU. Weights that are int8 already are packed too, even in integer products.

    `matmul(x, concat(quantize(q), quantize(k)))` becomes `matmul(x, unpack(pack(concat(q, k))))`.
  }];
}

#endif
