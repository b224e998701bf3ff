// Element types, and their spelling as MLIR types.

#ifndef INGOT_SUPPORT_DTYPE_H
#define INGOT_SUPPORT_DTYPE_H

#include "mlir/IR/Types.h"

#include <optional>

namespace ingot {

/// In MLIR: i1, ui8, i8, i16, i32, i64, f16, bf16, f32, f64. A Bool takes one byte, 0 or 1.
enum class DType { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

inline bool isFloat(DType dtype) { return dtype >= DType::F16; }
inline bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
/// True for the integers proper, not for Bool.
inline bool isInteger(DType dtype) { return dtype >= DType::U8 && dtype <= DType::I64; }
/// The type that arithmetic on `dtype` is done in.
inline DType computeType(DType dtype) { return isHalf(dtype) ? DType::F32 : dtype; }

int64_t byteSize(DType dtype);
/// PyTorch's name, such as "bfloat16".
llvm::StringRef dtypeName(DType dtype);

mlir::Type toType(mlir::MLIRContext *context, DType dtype);
std::optional<DType> toDType(mlir::Type type);

} // namespace ingot

#endif
