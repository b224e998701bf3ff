// prim's element types and functions, on scalars and vectors of the arith and math dialects.

#ifndef INGOT_PASSES_SCHEDULE_ARITHMETIC_H
#define INGOT_PASSES_SCHEDULE_ARITHMETIC_H

#include "ingot/Dialect/Prim/Prim.h"

namespace ingot::schedule {

/// In memory a bool is an i8. In registers it is an i1, and a 16-bit float is an f32.
mlir::Type memoryType(mlir::MLIRContext *context, DType dtype);
mlir::Type registerType(mlir::MLIRContext *context, DType dtype);

/// Values are in registers. Where vectors and scalars meet, the scalars are broadcast.
class Arithmetic {
public:
  explicit Arithmetic(mlir::ImplicitLocOpBuilder &builder) : b(builder) {}

  mlir::Value constant(DType dtype, double value);
  mlir::Value integer(DType dtype, int64_t value);
  mlir::Value identity(prim::Combiner combiner, DType dtype);

  /// `dtype` is the operands' type. The result of a 16-bit operation is left unrounded.
  mlir::Value apply(prim::Fn fn, DType dtype, llvm::ArrayRef<mlir::Value> operands,
                    bool approximate = false);
  mlir::Value multiplyAdd(mlir::Value x, mlir::Value y, mlir::Value z);
  mlir::Value combine(prim::Combiner combiner, DType dtype, mlir::Value x, mlir::Value y);
  /// Whether the i64 `index` is in [0, size).
  mlir::Value isBelow(mlir::Value index, mlir::Value size);

  mlir::Value cast(mlir::Value value, DType from, DType to);
  mlir::Value bitcast(mlir::Value value, DType from, DType to);
  /// To the nearest value that `dtype` can hold.
  mlir::Value round(mlir::Value value, DType dtype);
  mlir::Value fromMemory(mlir::Value value, DType dtype);
  mlir::Value toMemory(mlir::Value value, DType dtype);

  /// 1 for a scalar.
  static int64_t lanesOf(mlir::Value value);
  static mlir::Type withLanes(mlir::Type element, int64_t lanes);
  mlir::Value broadcast(mlir::Value value, int64_t lanes);
  mlir::Value lane(mlir::Value value, int64_t index);
  mlir::Value join(llvm::ArrayRef<mlir::Value> lanes);

private:
  llvm::SmallVector<mlir::Value, 3> matchLanes(llvm::ArrayRef<mlir::Value> values);
  mlir::Value onFloats(prim::Fn fn, mlir::ValueRange x, bool approximate);
  mlir::Value onIntegers(prim::Fn fn, DType dtype, mlir::Value x, mlir::Value y);

  mlir::ImplicitLocOpBuilder &b;
  /// For f32 values that a 16-bit value was widened to.
  llvm::DenseMap<mlir::Value, mlir::Value> narrowForm;
};

} // namespace ingot::schedule

#endif
