// The prim dialect. PrimOps.td documents the operations; Tensor.h builds them.

#ifndef INGOT_DIALECT_PRIM_PRIM_H
#define INGOT_DIALECT_PRIM_PRIM_H

#include "ingot/Support/DType.h"
#include "ingot/Symbolic/Expr.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "ingot/Dialect/Prim/PrimDialect.h.inc"
#include "ingot/Dialect/Prim/PrimEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ingot/Dialect/Prim/PrimAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "ingot/Dialect/Prim/PrimTypes.h.inc"
#define GET_OP_CLASSES
#include "ingot/Dialect/Prim/PrimOps.h.inc"

namespace ingot::prim {

inline TensorType typeOf(mlir::Value value) { return mlir::cast<TensorType>(value.getType()); }
inline llvm::ArrayRef<sym::Expr> shapeOf(mlir::Value value) { return typeOf(value).getShape(); }
inline DType dtypeOf(mlir::Value value) { return typeOf(value).getDType(); }

/// The variables d0, d1, ... that index expressions use for the axes of `shape`.
sym::Shape axisVariables(llvm::ArrayRef<sym::Expr> shape);
/// `map`, which is written in axis variables, at `indices`.
sym::Shape applyMap(llvm::ArrayRef<sym::Expr> map, llvm::ArrayRef<sym::Expr> indices);

/// The type that products of `dtype` are summed in.
inline DType accumulationType(DType dtype) {
  return isFloat(dtype) ? computeType(dtype) : DType::I64;
}
inline bool isComparison(Fn fn) { return fn >= Fn::Eq && fn <= Fn::Le; }

/// An expression is spelled as an integer or a string, and a list as `[a, b]`.
void printExpr(mlir::AsmPrinter &printer, sym::Expr expr);
void printExprs(mlir::AsmPrinter &printer, llvm::ArrayRef<sym::Expr> exprs);
mlir::ParseResult parseExpr(mlir::AsmParser &parser, sym::Expr &expr);
mlir::ParseResult parseExprs(mlir::AsmParser &parser, llvm::SmallVectorImpl<sym::Expr> &exprs);

} // namespace ingot::prim

#endif
