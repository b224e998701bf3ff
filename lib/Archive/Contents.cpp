// What an open archive holds, whichever version of PyTorch laid it out.

#include "Contents.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace ingot::archive {

static constexpr std::pair<int64_t, ElementType> kElementTypes[] = {
    {1, {"uint8", 1, DType::U8}},
    {2, {"int8", 1, DType::I8}},
    {3, {"int16", 2, DType::I16}},
    {4, {"int32", 4, DType::I32}},
    {5, {"int64", 8, DType::I64}},
    {6, {"float16", 2, DType::F16}},
    {7, {"float32", 4, DType::F32}},
    {8, {"float64", 8, DType::F64}},
    {9, {"complex32", 4}},
    {10, {"complex64", 8}},
    {11, {"complex128", 16}},
    {12, {"bool", 1, DType::Bool}},
    {13, {"bfloat16", 2, DType::BF16}},
    {28, {"uint16", 2}},
    {29, {"float8_e4m3fn", 1, DType::U8}},
    {30, {"float8_e5m2", 1}},
    {31, {"float8_e4m3fnuz", 1}},
    {32, {"float8_e5m2fnuz", 1}},
    {33, {"float8_e8m0fnu", 1}},
    {34, {"uint32", 4}},
    {35, {"uint64", 8}},
};

ElementType ElementType::fromCode(Json code) {
  const std::optional<int64_t> wanted = code.integer();
  for (const auto &[number, type] : kElementTypes)
    if (wanted == number)
      return type;
  return {};
}

ElementType ElementType::fromName(StringRef name) {
  for (const ElementType &type : make_second_range(kElementTypes))
    if (type.name == name)
      return type;
  return {};
}

StoredTensor StoredTensor::movedTo(std::string otherFile) const {
  StoredTensor moved{std::move(otherFile), type, sizes, sizes};
  int64_t stride = 1;
  for (auto [size, step] : reverse(zip(sizes, moved.strides)))
    step = std::exchange(stride, stride * size);
  return moved;
}

int64_t StoredTensor::extent() const {
  if (isEmpty())
    return 0;
  uint64_t last = offset;
  for (auto [size, stride] : zip(sizes, strides))
    last = SaturatingMultiplyAdd<uint64_t>(size - 1, stride, last);
  return static_cast<int64_t>(std::min<uint64_t>(last, INT64_MAX - 1)) + 1;
}

} // namespace ingot::archive
