#include "ingot/TensorFile/Elements.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"

#include <charconv>
#include <cmath>

using namespace llvm;

namespace ingot {
namespace {

const fltSemantics &semanticsOf(DType dtype) {
  switch (dtype) {
  case DType::F16:
    return APFloat::IEEEhalf();
  case DType::BF16:
    return APFloat::BFloat();
  case DType::F32:
    return APFloat::IEEEsingle();
  default:
    return APFloat::IEEEdouble();
  }
}

uint64_t bitsAt(const HostTensor &tensor, size_t index) {
  const size_t size = byteSize(tensor.dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &tensor.bytes[index * size], size);
  return bits;
}

std::optional<double> parseReal(StringRef word) {
  double value = 0;
  auto [end, status] = std::from_chars(word.begin(), word.end(), value);
  return status == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> parseBits(StringRef word, DType dtype) {
  if (isFloat(dtype)) {
    std::optional<double> value = parseReal(word);
    return value ? std::optional(roundToBits(*value, dtype)) : std::nullopt;
  }
  int64_t value = 0;
  if (word.getAsInteger(10, value))
    return std::nullopt;
  bool fits = dtype == DType::Bool ? isUIntN(1, value)
              : dtype == DType::U8 ? isUIntN(8, value)
                                   : isIntN(8 * byteSize(dtype), value);
  return fits ? std::optional<uint64_t>(value) : std::nullopt;
}

} // namespace

std::string typeText(const HostTensor &tensor) {
  return dtypeName(tensor.dtype).str() + "[" + join(map_range(tensor.shape, itostr), ", ") + "]";
}

uint64_t roundToBits(double value, DType dtype) {
  APFloat number(value);
  bool inexact = false;
  number.convert(semanticsOf(dtype), APFloat::rmNearestTiesToEven, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

double realAt(const HostTensor &tensor, size_t index) {
  const uint64_t bits = bitsAt(tensor, index);
  switch (tensor.dtype) {
  case DType::F16:
    return APFloat(APFloat::IEEEhalf(), APInt(16, bits)).convertToDouble();
  case DType::BF16:
    return bit_cast<float>(uint32_t(bits << 16));
  case DType::F32:
    return bit_cast<float>(uint32_t(bits));
  case DType::F64:
    return bit_cast<double>(bits);
  default:
    return double(integerAt(tensor, index));
  }
}

int64_t integerAt(const HostTensor &tensor, size_t index) {
  const uint64_t bits = bitsAt(tensor, index);
  bool isSigned = tensor.dtype != DType::Bool && tensor.dtype != DType::U8;
  return isSigned ? SignExtend64(bits, 8 * byteSize(tensor.dtype)) : int64_t(bits);
}

std::string elementText(const HostTensor &tensor, size_t index) {
  if (!isFloat(tensor.dtype))
    return itostr(integerAt(tensor, index));
  const double value = realAt(tensor, index);
  if (std::isnan(value))
    return "nan";
  std::array<char, 32> buffer;
  for (int digits = 1;; ++digits) {
    char *end =
        std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::general, digits).ptr;
    StringRef word(buffer.data(), end - buffer.data());
    // 100 reads better than 1e+02.
    bool isTerse = word.contains("e+") && std::abs(value) < 1e6;
    if (!isTerse && parseBits(word, tensor.dtype) == bitsAt(tensor, index))
      return word.str();
  }
}

bool appendElement(HostTensor &tensor, StringRef word) {
  std::optional<uint64_t> bits = parseBits(word, tensor.dtype);
  if (bits)
    append_range(tensor.bytes,
                 ArrayRef(reinterpret_cast<const char *>(&*bits), byteSize(tensor.dtype)));
  return bits.has_value();
}

} // namespace ingot
