// NumPy's .npy format: a Python dictionary literal, then the array's bytes.

#include "Formats.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::tensorfile {
namespace {

/// NumPy's own limit.
constexpr size_t kMostHeaderBytes = 10000;

/// NumPy writes the code. Other programs may write the letter or the type's name, which it reads.
struct Spelling {
  DType dtype;
  StringLiteral code, letter;
};

constexpr Spelling spellings[] = {
    {DType::Bool, "b1", "?"}, {DType::U8, "u1", "B"},  {DType::I8, "i1", "b"},
    {DType::I16, "i2", "h"},  {DType::I32, "i4", "i"}, {DType::I64, "i8", "q"},
    {DType::F16, "f2", "e"},  {DType::F32, "f4", "f"}, {DType::F64, "f8", "d"}};

std::optional<DType> dtypeOf(StringRef descriptor) {
  const StringRef bare = descriptor.substr(descriptor.find_first_of("<>|=") == 0);
  for (const Spelling &row : spellings)
    if (bare == row.code || bare == row.letter || descriptor == dtypeName(row.dtype))
      return row.dtype;
  return std::nullopt;
}

/// The dictionary, in any order and with either kind of quotes.
class Header {
public:
  /// False unless the text has the three keys and no other.
  bool parse(StringRef text) {
    rest = text;
    if (!take("{"))
      return false;
    while (!take("}"))
      if (!parseItem() || !(take(",") || rest.starts_with("}")))
        return false;
    return rest.trim().empty() && descriptor && fortranOrder && shape;
  }

  std::optional<StringRef> descriptor;
  std::optional<bool> fortranOrder;
  std::optional<std::vector<int64_t>> shape;

private:
  bool take(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  std::optional<StringRef> parseString() {
    for (const StringRef quote : {"'", "\""})
      if (take(quote)) {
        const StringRef text = rest.substr(0, rest.find(quote));
        rest = rest.drop_front(text.size());
        return take(quote) ? std::optional(text) : std::nullopt;
      }
    return std::nullopt;
  }

  bool parseItem() {
    const std::optional<StringRef> key = parseString();
    if (!take(":"))
      return false;
    if (key == "descr") {
      descriptor = take("[") ? "structured" : parseString();
      return descriptor.has_value();
    }
    if (key == "fortran_order") {
      fortranOrder = take("True");
      return *fortranOrder || take("False");
    }
    return key == "shape" && parseShape();
  }

  bool parseShape() {
    shape.emplace();
    if (!take("("))
      return false;
    while (!take(")")) {
      if (rest.consumeInteger(10, shape->emplace_back()))
        return false;
      rest.consume_front("L"); // Python 2's long integers
      if (!take(",") && !rest.starts_with(")"))
        return false;
    }
    return true;
  }

  StringRef rest;
};

/// Takes the header's text off the front of `bytes`.
Expected<StringRef> takeHeader(StringRef &bytes) {
  if (!bytes.consume_front(npyMagic))
    return malformed("not a .npy array");
  if (bytes.size() < 6)
    return malformed("the array is truncated inside its header");
  const unsigned major = bytes.bytes_begin()[0], minor = bytes.bytes_begin()[1];
  if (major < 1 || major > 3 || minor != 0)
    return malformed(formatv(
        "the array has version {0}.{1} of its format, and ingot reads 1.0 to 3.0", major, minor));
  const size_t length = major == 1 ? support::endian::read16le(bytes.data() + 2)
                                   : support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(major == 1 ? 4 : 6);
  if (length > kMostHeaderBytes)
    return malformed(formatv("the array's header has more than {0} bytes", kMostHeaderBytes));
  if (length > bytes.size())
    return malformed("the array is truncated inside its header");
  return std::exchange(bytes, bytes.drop_front(length)).take_front(length);
}

} // namespace

Expected<HostTensor> readNpy(StringRef bytes) {
  Expected<StringRef> text = takeHeader(bytes);
  if (!text)
    return text.takeError();
  Header header;
  const bool valid = header.parse(*text);
  const StringRef descriptor = header.descriptor.value_or("");
  const std::optional<DType> dtype = dtypeOf(descriptor);
  if (header.descriptor && !dtype)
    return malformed("the array has the dtype '" + descriptor + "', which ingot does not read");
  if (!valid)
    return malformed("the array's header lacks a valid descr, fortran_order or shape");
  const std::vector<int64_t> &shape = *header.shape;
  if (shape.size() > kMostTensorAxes)
    return malformed(formatv("the array has more than {0} axes", kMostTensorAxes));

  std::optional<int64_t> size = tensorBytes(*dtype, shape);
  if (!size)
    return malformed("the array's shape is impossible");
  if (uint64_t(*size) > bytes.size())
    return malformed(
        formatv("the array is truncated: it has {0} of {1} bytes", bytes.size(), *size));

  HostTensor tensor{"", *dtype, shape, {bytes.begin(), bytes.begin() + *size}};
  if (descriptor.starts_with(">"))
    for (auto at = tensor.bytes.begin(); at != tensor.bytes.end(); at += byteSize(tensor.dtype))
      std::reverse(at, at + byteSize(tensor.dtype));
  if (!*header.fortranOrder)
    return tensor;
  std::ranges::reverse(tensor.shape);
  return permuteAxes(std::move(tensor), to_vector(reverse(seq<int32_t>(int32_t(shape.size())))));
}

Expected<std::string> npyHeader(const HostTensor &tensor) {
  const auto *row = find_if(spellings, [&](auto &row) { return row.dtype == tensor.dtype; });
  if (row == std::end(spellings))
    return malformed("'" + tensor.name + "' is " + dtypeName(tensor.dtype) +
                     ", which NumPy's formats cannot hold; use .safetensors");

  std::string text = ("{'descr': '<" + row->code + "', 'fortran_order': False, 'shape': (").str();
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
