// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.

#include "Formats.h"

#include "llvm/Support/EndianStream.h"

#include <nlohmann/json.hpp>

using namespace llvm;
using Json = nlohmann::json;

namespace ingot::tensorfile {
namespace {

constexpr std::pair<DType, StringLiteral> spellings[] = {
    {DType::Bool, "BOOL"}, {DType::U8, "U8"},   {DType::I8, "I8"},   {DType::I16, "I16"},
    {DType::I32, "I32"},   {DType::I64, "I64"}, {DType::F16, "F16"}, {DType::BF16, "BF16"},
    {DType::F32, "F32"},   {DType::F64, "F64"}};

std::optional<std::vector<int64_t>> readSizes(const Json &entry, const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json &size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

Expected<HostTensor> readEntry(const std::string &name, const Json &entry, StringRef data) {
  auto dtype = entry.find("dtype");
  auto shape = readSizes(entry, "shape"), offsets = readSizes(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2)
    return malformed("'" + name + "' lacks a valid dtype, shape or data_offsets");

  const auto &text = dtype->get_ref<const std::string &>();
  const auto *row = find_if(spellings, [&](auto &row) { return row.second == text; });
  if (row == std::end(spellings))
    return malformed("'" + name + "' has the dtype " + text + ", which ingot does not read");

  int64_t begin = (*offsets)[0], end = (*offsets)[1];
  if (tensorBytes(row->first, *shape) != end - begin)
    return malformed("the data_offsets of '" + name + "' do not fit its shape and dtype");
  if (uint64_t(end) > data.size())
    return malformed("the file is truncated inside '" + name + "'");
  return HostTensor{name, row->first, *shape, {data.begin() + begin, data.begin() + end}};
}

} // namespace

Expected<std::vector<HostTensor>> readSafetensors(StringRef bytes) {
  uint64_t length = support::endian::read64le(bytes.data());
  bytes = bytes.drop_front(sizeof length);
  if (length > bytes.size())
    return malformed("the file is truncated inside its header");
  Json header = Json::parse(bytes.begin(), bytes.begin() + length, nullptr,
                            /*allow_exceptions=*/false);
  if (!header.is_object())
    return malformed("the header is not valid JSON");

  std::vector<HostTensor> tensors;
  for (const auto &item : header.items())
    if (item.key() != "__metadata__")
      if (Error error = readEntry(item.key(), item.value(), bytes.drop_front(length))
                            .moveInto(tensors.emplace_back()))
        return error;
  return tensors;
}

void writeSafetensors(ArrayRef<HostTensor> tensors, raw_ostream &os) {
  // Wide elements go first, so that every tensor is aligned although the format allows no gaps.
  auto sorted = to_vector(make_pointer_range(tensors));
  sort(sorted, [](auto *a, auto *b) {
    return std::pair(-byteSize(a->dtype), a) < std::pair(-byteSize(b->dtype), b);
  });

  Json header = Json::object();
  size_t offset = 0;
  for (const HostTensor *tensor : sorted) {
    const auto *row = find_if(spellings, [&](auto &row) { return row.first == tensor->dtype; });
    header[tensor->name] = {{"dtype", row->second.str()},
                            {"shape", tensor->shape},
                            {"data_offsets", {offset, offset + tensor->bytes.size()}}};
    offset += tensor->bytes.size();
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(alignTo(text.size(), 8), ' ');

  support::endian::write<uint64_t>(os, text.size(), endianness::little);
  os << text;
  for (const HostTensor *tensor : sorted)
    os.write(tensor->bytes.data(), tensor->bytes.size());
}

} // namespace ingot::tensorfile
