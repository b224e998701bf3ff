// The aten dialect: a PyTorch graph as it was exported.

#ifndef INGOT_DIALECT_ATEN_TD
#define INGOT_DIALECT_ATEN_TD

include "ingot/Dialect/Prim/Prim.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Aten_Dialect : Dialect {
  let name = "aten";
  let cppNamespace = "::ingot::aten";
  let summary = "Calls of PyTorch's operators, with their views and mutations";
  let description = [{
    One operation stands for every operator, and OperatorTable.h says what each takes and does.
  }];
  let dependentDialects = ["::ingot::prim::PrimDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Aten_Tensor : TypeDef<Aten_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "reference to elements of a storage";
  let description = [{
    `!aten.tensor<[3, 2], f32, strides [1, 6], offset 2>`. Row-major strides and a zero offset are
    left out. The strides are those that eager had: they decide whether `reshape` copies and what
    `as_strided` reads, and say nothing about how the compiled model lays the tensor out.
  }];
  let parameters = (ins Prim_ExprsParameter:$shape, "::mlir::Type":$elementType,
                        Prim_ExprsParameter:$strides, Prim_ExprParameter:$offset);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let builders = [
    TypeBuilder<(ins "::llvm::ArrayRef<::ingot::sym::Expr>":$shape, "::ingot::DType":$dtype), [{
      return $_get($_ctxt, shape, toType($_ctxt, dtype), sym::rowMajorStrides(shape), sym::Expr());
    }]>
  ];
  let extraClassDeclaration = [{
    DType getDType() const { return *toDType(getElementType()); }
    int64_t getRank() const { return getShape().size(); }
    /// The type of the elements that it refers to, in logical shape.
    prim::TensorType getValueType() const {
      return prim::TensorType::get(getContext(), getShape(), getElementType());
    }
    /// The axes from outermost to innermost, if the elements lie without gaps or overlaps.
    std::optional<::llvm::SmallVector<int64_t>> getDenseOrder() const;
    bool isContiguous() const;
  }];
}

def Aten_OperandAttr : AttrDef<Aten_Dialect, "Operand"> {
  let mnemonic = "operand";
  let summary = "the place of an operand among a call's arguments";
  let description = [{
    With `scalar`, the operand has rank 0 and stands for a Python number known only at run time.
  }];
  let parameters = (ins "unsigned":$index, "bool":$scalar);
  let assemblyFormat = "`<` $index `,` $scalar `>`";
}

def Aten_GlobalOp : Op<Aten_Dialect, "global",
                       [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A reference to the whole storage of a `prim.global`";
  let arguments = (ins FlatSymbolRefAttr:$global);
  let results = (outs Aten_Tensor:$result);
  let assemblyFormat = "$global attr-dict `:` qualified(type($result))";
}

def Aten_CallOp : Op<Aten_Dialect, "call", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Calls a row of the operator table";
  let description = [{
    ```mlir
    %sum = aten.call "sum.dim_IntList"(%x, [0, 2], false, none)
        : (!aten.tensor<[2, 3, 4], f32>) -> !aten.tensor<[3], f32>
    ```

    `args` has one attribute for each argument of the schema: `unit` for None, an i1, i64, f64,
    string or element type, a `#prim.expr`, an `#aten.operand`, or an array of those. The text form
    may leave out trailing defaults. A list of results is spread over the operation's results.

    Before functionalization every tensor is an `!aten.tensor`. After it every tensor is a
    `!prim.tensor`, and every operator is functional.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyTypeOf<[Aten_Tensor, Prim_Tensor]>>:$inputs,
                       ArrayAttr:$args);
  let results = (outs Variadic<AnyTypeOf<[Aten_Tensor, Prim_Tensor]>>:$outputs);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    const Operator &getOperator();
    Argument arg(unsigned position);
    /// The schema must have an argument of this name.
    Argument arg(::llvm::StringRef name);
    Argument arg(int position) { return arg(static_cast<unsigned>(position)); }
    std::optional<Argument> findArg(::llvm::StringRef name);
    /// The tensors whose elements the call overwrites, whatever its schema claims.
    ::llvm::SmallVector<::mlir::Value> getWrittenTensors();
  }];
}

#endif
