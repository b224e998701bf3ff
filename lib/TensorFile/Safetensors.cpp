// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.

#include "ingot/TensorFile/Safetensors.h"

#include "Formats.h"
#include "core/safetensors.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace ingot {

Expected<SafetensorsView> viewSafetensors(StringRef bytes) {
  IngotTensorFile file{};
  const scope_exit close([&] { ingot_close_safetensors(&file); });
  ingot_error error;
  if (const ingot_status status = ingot_scan_safetensors(bytes.data(), bytes.size(), &file, &error))
    return makeError(status == INGOT_OUT_OF_MEMORY ? Fault::Environment : Fault::BadInput,
                     error.message);
  SafetensorsView view;
  for (size_t i = 0; i < file.count; ++i) {
    const DLTensor &tensor = file.tensors[i];
    const int64_t begin = file.offsets[i][0], end = file.offsets[i][1];
    view.tensors.push_back(
        {file.names[i],
         file.dtypes[i],
         {tensor.shape, tensor.shape + tensor.ndim},
         StringRef(static_cast<const char *>(tensor.data) + begin, end - begin)});
  }
  for (size_t i = 0; i < file.num_notes; ++i)
    view.metadata.emplace_back(file.notes[2 * i], file.notes[(2 * i) + 1]);
  return view;
}

namespace tensorfile {

constexpr std::pair<DType, StringLiteral> spellings[] = {
    {DType::Bool, "BOOL"}, {DType::U8, "U8"},   {DType::I8, "I8"},   {DType::I16, "I16"},
    {DType::I32, "I32"},   {DType::I64, "I64"}, {DType::F16, "F16"}, {DType::BF16, "BF16"},
    {DType::F32, "F32"},   {DType::F64, "F64"}};

Expected<std::vector<HostTensor>> readSafetensors(StringRef bytes) {
  Expected<SafetensorsView> view = viewSafetensors(bytes);
  if (!view)
    return view.takeError();
  std::vector<HostTensor> tensors;
  for (const SafetensorsView::Tensor &tensor : view->tensors) {
    const auto *row = find_if(spellings, [&](auto &row) { return row.second == tensor.dtype; });
    if (row == std::end(spellings))
      return malformed("'" + tensor.name + "' has the dtype " + tensor.dtype +
                       ", which ingot does not read");
    tensors.push_back(
        {tensor.name, row->first, tensor.shape, {tensor.bytes.begin(), tensor.bytes.end()}});
  }
  return tensors;
}

Error writeSafetensors(ArrayRef<HostTensor> tensors, raw_ostream &os) {
  // Wide elements go first, so that every tensor is aligned although the format allows no gaps.
  auto sorted = to_vector(make_pointer_range(tensors));
  sort(sorted, [](auto *a, auto *b) {
    return std::pair(-byteSize(a->dtype), a) < std::pair(-byteSize(b->dtype), b);
  });
  for (const HostTensor &tensor : tensors)
    if (tensor.name == "__metadata__" || !json::isUTF8(tensor.name))
      return malformed("a safetensors file cannot hold a tensor named '" + tensor.name + "'");

  std::string text;
  raw_string_ostream stream(text);
  json::OStream header(stream);
  size_t end = 0;
  header.objectBegin();
  for (const HostTensor *tensor : sorted) {
    const auto *row = find_if(spellings, [&](auto &row) { return row.first == tensor->dtype; });
    const size_t begin = std::exchange(end, end + tensor->bytes.size());
    header.attributeObject(tensor->name, [&] {
      header.attribute("dtype", row->second);
      header.attribute("shape", json::Array(tensor->shape));
      header.attribute("data_offsets", {begin, end});
    });
  }
  header.objectEnd();
  text.resize(alignTo(text.size(), 8), ' ');

  support::endian::write<uint64_t>(os, text.size(), endianness::little);
  os << text;
  for (const HostTensor *tensor : sorted)
    os << bytesOf(*tensor);
  return Error::success();
}

} // namespace tensorfile
} // namespace ingot
