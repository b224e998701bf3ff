// The prim dialect's types, attributes and enumerations.

#ifndef INGOT_DIALECT_PRIM_TD
#define INGOT_DIALECT_PRIM_TD

include "ingot/Dialect/Enum.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Prim_Dialect : Dialect {
  let name = "prim";
  let cppNamespace = "::ingot::prim";
  let summary = "A few pure operations on dense tensors with symbolic sizes";
  let description = [{
    Nothing is implicit: operands of an elementwise operation have one shape and one type, and
    broadcasts and casts are operations. Nothing is mutated before the function returns.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Prim_ExprParameter : AttrOrTypeParameter<"::ingot::sym::Expr", "symbolic expression">;
def Prim_ExprsParameter : ArrayRefParameter<"::ingot::sym::Expr", "symbolic expressions">;

def Prim_Tensor : TypeDef<Prim_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "dense row-major tensor";
  let description = [{ `!prim.tensor<["s0{1..64}", 768], bf16>` }];
  let parameters = (ins Prim_ExprsParameter:$shape, "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let builders = [
    TypeBuilder<(ins "::llvm::ArrayRef<::ingot::sym::Expr>":$shape, "::ingot::DType":$dtype), [{
      return $_get($_ctxt, shape, ::ingot::toType($_ctxt, dtype));
    }]>
  ];
  let extraClassDeclaration = [{
    DType getDType() const { return *toDType(getElementType()); }
    int64_t getRank() const { return getShape().size(); }
    sym::Expr getNumElements() const { return sym::product(getShape()); }
    TensorType with(DType dtype) const { return get(getContext(), getShape(), dtype); }
    TensorType with(::llvm::ArrayRef<sym::Expr> shape) const {
      return get(getContext(), shape, getElementType());
    }
  }];
}

def Prim_ExprAttr : AttrDef<Prim_Dialect, "Expr"> {
  let mnemonic = "expr";
  let summary = "symbolic expression";
  let description = [{ `#prim.expr<"4*s0 + 1">`, or `#prim.expr<12>` }];
  let parameters = (ins Prim_ExprParameter:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::ingot::sym::Expr";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::ingot::prim::ExprAttr::get($_builder.getContext(), $0)";
}

def Prim_ExprsAttr : AttrDef<Prim_Dialect, "Exprs"> {
  let mnemonic = "exprs";
  let summary = "list of symbolic expressions";
  let description = [{ `#prim.exprs<["s0", 12]>` }];
  let parameters = (ins Prim_ExprsParameter:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::llvm::ArrayRef<::ingot::sym::Expr>";
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::ingot::prim::ExprsAttr::get($_builder.getContext(), $0)";
}

def Prim_Fn : Ingot_Enum<"prim", "Fn", "elementwise function", [
  // One float operand. Round goes to the nearest even.
  "Exp", "Exp2", "Expm1", "Log", "Log2", "Log10", "Log1p", "Sqrt", "Rsqrt", "Sin", "Cos", "Tan",
  "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Erf", "Erfc",
  "Floor", "Ceil", "Trunc", "Round",
  // One operand: a number for Neg and Abs, an integer or bool for Not.
  "Neg", "Abs", "Not",
  // Two numbers. Integers wrap; their Div and Rem truncate, and give 0 for a divisor of 0.
  // Max and Min propagate NaN.
  "Add", "Sub", "Mul", "Div", "Rem", "Max", "Min",
  // Two floats.
  "Pow", "Atan2", "CopySign",
  // Two integers or bools; shifts take integers, and shift everything out past the width.
  "And", "Or", "Xor", "Shl", "Shr",
  // Two operands of any type, giving bool.
  "Eq", "Ne", "Lt", "Le",
  // A bool and two operands of any type.
  "Select"]>;

// On bools, Max is "any" and Min is "all". Max and Min propagate NaN.
def Prim_Combiner : Ingot_Enum<"prim", "Combiner", "associative function", ["Sum", "Prod", "Max", "Min"]>;

#endif
