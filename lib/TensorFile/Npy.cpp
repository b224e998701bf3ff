// NumPy's .npy format: a Python dictionary literal, then the array's bytes.

#include "Formats.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::tensorfile {
namespace {

constexpr std::pair<DType, StringLiteral> spellings[] = {
    {DType::Bool, "b1"}, {DType::U8, "u1"},  {DType::I8, "i1"},
    {DType::I16, "i2"},  {DType::I32, "i4"}, {DType::I64, "i8"},
    {DType::F16, "f2"},  {DType::F32, "f4"}, {DType::F64, "f8"}};

/// The header from the start of the value of `key`, or nothing if it has no such key.
StringRef valueOf(StringRef header, StringRef key) {
  return header.split(("'" + key + "'").str()).second.split(':').second.ltrim();
}

std::optional<std::vector<int64_t>> parseShape(StringRef text) {
  if (!text.consume_front("("))
    return std::nullopt;
  std::vector<int64_t> shape;
  for (; !text.starts_with(")"); text = text.ltrim(", "))
    if (text.consumeInteger(10, shape.emplace_back()))
      return std::nullopt;
  return shape;
}

} // namespace

Expected<HostTensor> readNpy(StringRef bytes) {
  if (!bytes.consume_front(npyMagic))
    return malformed("not a .npy array");
  if (bytes.size() < 6)
    return malformed("the array is truncated inside its header");
  bool shortLength = bytes.front() == 1;
  size_t length = shortLength ? support::endian::read16le(bytes.data() + 2)
                              : support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(shortLength ? 4 : 6);
  if (length > bytes.size())
    return malformed("the array is truncated inside its header");
  StringRef header = bytes.take_front(length), data = bytes.drop_front(length);

  StringRef descriptor = valueOf(header, "descr"), fortran = valueOf(header, "fortran_order");
  std::optional<std::vector<int64_t>> shape = parseShape(valueOf(header, "shape"));
  if (descriptor.empty() || fortran.empty() || !shape)
    return malformed("the array's header lacks a valid descr, fortran_order or shape");
  descriptor = descriptor.consume_front("'") ? descriptor.split('\'').first : "structured";
  const auto *row =
      find_if(spellings, [&](auto &row) { return row.second == descriptor.ltrim("<>|="); });
  if (row == std::end(spellings))
    return malformed("the array has the dtype '" + descriptor + "', which ingot does not read");

  std::optional<int64_t> size = tensorBytes(row->first, *shape);
  if (!size)
    return malformed("the array's shape is impossible");
  if (uint64_t(*size) > data.size())
    return malformed(
        formatv("the array is truncated: it has {0} of {1} bytes", data.size(), *size));

  HostTensor tensor{"", row->first, *shape, {data.begin(), data.begin() + *size}};
  if (descriptor.starts_with(">"))
    for (auto at = tensor.bytes.begin(); at != tensor.bytes.end(); at += byteSize(tensor.dtype))
      std::reverse(at, at + byteSize(tensor.dtype));
  if (!fortran.starts_with("True"))
    return tensor;
  std::ranges::reverse(tensor.shape);
  return permuteAxes(std::move(tensor), to_vector(reverse(seq<int32_t>(shape->size()))));
}

Expected<std::string> npyHeader(const HostTensor &tensor) {
  const auto *row = find_if(spellings, [&](auto &row) { return row.first == tensor.dtype; });
  if (row == std::end(spellings))
    return malformed("'" + tensor.name + "' is " + dtypeName(tensor.dtype) +
                     ", which NumPy's formats cannot hold; use .safetensors");

  std::string text = ("{'descr': '<" + row->second + "', 'fortran_order': False, 'shape': (").str();
  for (int64_t size : tensor.shape)
    text += std::to_string(size) + ",";
  text += ")}";

  char prefix[] = {1, 0, 0, 0}; // The version, then the text's length.
  size_t lead = npyMagic.size() + sizeof prefix;
  text.resize(alignTo(lead + text.size() + 1, 64) - lead, ' ');
  text.back() = '\n';
  support::endian::write16le(prefix + 2, text.size());
  return (npyMagic + StringRef(prefix, sizeof prefix) + text).str();
}

} // namespace ingot::tensorfile
