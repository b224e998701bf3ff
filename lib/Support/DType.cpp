#include "ingot/Support/DType.h"

#include "mlir/IR/BuiltinTypes.h"

#include <array>

using namespace mlir;

namespace ingot {
namespace {

struct Row {
  llvm::StringLiteral name;
  int64_t bytes;
};

constexpr std::array<Row, 10> rows{{{"bool", 1},
                                    {"uint8", 1},
                                    {"int8", 1},
                                    {"int16", 2},
                                    {"int32", 4},
                                    {"int64", 8},
                                    {"float16", 2},
                                    {"bfloat16", 2},
                                    {"float32", 4},
                                    {"float64", 8}}};

} // namespace

int64_t byteSize(DType dtype) { return rows[static_cast<size_t>(dtype)].bytes; }
StringRef dtypeName(DType dtype) { return rows[static_cast<size_t>(dtype)].name; }

Type toType(MLIRContext *context, DType dtype) {
  switch (dtype) {
  case DType::Bool:
    return IntegerType::get(context, 1);
  case DType::U8:
    return IntegerType::get(context, 8, IntegerType::Unsigned);
  case DType::F16:
    return Float16Type::get(context);
  case DType::BF16:
    return BFloat16Type::get(context);
  case DType::F32:
    return Float32Type::get(context);
  case DType::F64:
    return Float64Type::get(context);
  default:
    return IntegerType::get(context, 8 * byteSize(dtype));
  }
}

std::optional<DType> toDType(Type type) {
  for (size_t i = rows.size(); i-- > 0;)
    if (toType(type.getContext(), static_cast<DType>(i)) == type)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace ingot
