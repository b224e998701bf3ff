// Writes a model's original tensors as a safetensors file, straight from where they are mapped.

#include "Steps.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/Progress.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace ingot {
namespace {

/// runtime/core/safetensors.c refuses any other.
constexpr StringLiteral kFormat = "1";
constexpr StringLiteral kMetadataKey = "__metadata__";

struct Item {
  const shim::Source *source;
  const shim::NamedTensor *tensor;
  DType dtype;

  int64_t bytes() const { return product_of(tensor->shape) * byteSize(dtype); }
};

std::string spell(DType dtype) {
  if (dtype == DType::Bool)
    return "BOOL";
  const StringRef family = dtype == DType::BF16 ? "BF"
                           : dtype == DType::U8 ? "U"
                           : isFloat(dtype)     ? "F"
                                                : "I";
  return (family + Twine(8 * byteSize(dtype))).str();
}

/// Tensors that share a storage are written once, under the first name that has all of it.
std::vector<Item> listItems(const shim::Sources &sources, const LinkInputs &inputs) {
  std::vector<Item> items;
  for (const shim::Source &source : sources.list) {
    const auto *filler = find_if(source.names, [](auto &named) { return named.fills; });
    for (const shim::NamedTensor &tensor : source.names)
      if (source.needed && !inputs.isDeferred(source.global) &&
          (filler == source.names.end() || filler == &tensor))
        items.push_back({&source, &tensor, prim::GlobalOp(source.global).getType().getDType()});
  }
  // Wide elements go first, so that every tensor is aligned although the format allows no gaps.
  stable_sort(items, [](auto &a, auto &b) { return byteSize(a.dtype) > byteSize(b.dtype); });
  return items;
}

std::string printHeader(ArrayRef<Item> items, StringRef fingerprint) {
  std::string text(sizeof(uint64_t), '\0');
  raw_string_ostream os(text);
  json::OStream out(os);
  out.object([&] {
    out.attribute(kMetadataKey, json::Object{{"format", "pt"},
                                             {"ingot.format", kFormat},
                                             {"ingot.fingerprint", fingerprint}});
    int64_t end = 0;
    for (const Item &item : items) {
      const int64_t begin = std::exchange(end, end + item.bytes());
      out.attribute(item.tensor->name, json::Object{{"dtype", spell(item.dtype)},
                                                    {"shape", json::Array(item.tensor->shape)},
                                                    {"data_offsets", {begin, end}}});
    }
  });
  text.resize(alignTo(text.size(), 64), ' ');
  support::endian::write64le(text.data(), text.size() - sizeof(uint64_t));
  return text;
}

/// Writes the tensor's elements in row-major order, from `start` on.
Error writeTensor(const Item &item, ArrayRef<char> storage, PendingFile &file, uint64_t start) {
  constexpr size_t kPieceBytes = 4 << 20;
  const int64_t width = byteSize(item.dtype);
  ArrayRef<int64_t> shape = item.tensor->shape;
  const ArrayRef<int64_t> strides = item.tensor->strides;
  int64_t run = 1;
  while (!shape.empty() && (shape.back() == 1 || strides[shape.size() - 1] == run))
    run *= shape.consume_back();
  const char *first = storage.data() + (item.tensor->offset * width);
  const auto runBytes = static_cast<size_t>(run * width);
  std::vector<char> piece;
  for (int64_t number = 0, count = product_of(shape); number < count; ++number) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(shape) - 1, rest = number; axis >= 0; rest /= shape[axis--])
      offset += rest % shape[axis] * strides[axis];
    ArrayRef<char> bytes(first + (offset * width), runBytes);
    if (runBytes < kPieceBytes) {
      append_range(piece, bytes);
      if (piece.size() < kPieceBytes && number + 1 < count)
        continue;
      bytes = piece;
    }
    if (Error error = file.write(std::exchange(start, start + bytes.size()), bytes))
      return error;
    piece.clear();
  }
  return Error::success();
}

} // namespace

Expected<uint64_t> writeWeightsFile(const shim::Sources &sources, const LinkInputs &inputs,
                                    PendingFile &file, uint64_t start) {
  const std::vector<Item> items = listItems(sources, inputs);
  if (any_of(items, [](const Item &item) { return item.tensor->name == kMetadataKey; }))
    return makeError(Fault::Unsupported, "a safetensors file cannot hold a weight named '" +
                                             kMetadataKey + "'; rename it, and export again");
  const std::string header = printHeader(items, sources.fingerprint);
  if (Error error = file.write(start, asBytes(header)))
    return error;
  uint64_t end = start + header.size();
  Progress progress("writing weights", std::ssize(items));
  for (const Item &item : items) {
    Expected<ArrayRef<char>> storage =
        contentsOf(inputs, item.source->global, item.source->wholeBytes);
    if (!storage)
      return storage.takeError();
    if (Error error = writeTensor(item, *storage, file, end))
      return error;
    end += item.bytes();
    progress.advance();
  }
  return end - start;
}

} // namespace ingot
