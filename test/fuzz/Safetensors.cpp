// Fuzzes the safetensors reader, as a library calls it and as the command does.

#include "core/safetensors.h"
#include "Files.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

using namespace llvm;
using namespace ingot;
using fuzz::require;

/// Holds the reader against another parser of JSON.
static void checkHeader(StringRef bytes, const IngotTensorFile &file) {
  const StringRef text = bytes.substr(8, support::endian::read64le(bytes.data()));
  const std::optional<json::Value> header = expectedToOptional(json::parse(text));
  require(header && header->getAsObject(), "the header is a JSON object");
  const json::Object &entries = *header->getAsObject();
  require(entries.size() == file.count + (entries.get("__metadata__") != nullptr),
          "each entry is a tensor");
  size_t covered = 8 + text.size();
  for (size_t i = 0; i < file.count; ++i) {
    const DLTensor &tensor = file.tensors[i];
    const ArrayRef<int64_t> shape(tensor.shape, tensor.ndim);
    covered += file.offsets[i][1] - file.offsets[i][0];
    // LLVM decodes some pairs of surrogates wrongly.
    if (text.contains_insensitive("\\ud") || StringRef(file.names[i]).contains("\xc0\x80"))
      continue;
    const json::Object *entry = entries.getObject(file.names[i]);
    require(entry && *entry->getArray("shape") == json::Array(shape), "names and shapes agree");
  }
  require(covered == bytes.size(), "the tensors cover the data");
}

static void read(StringRef bytes) {
  IngotTensorFile file{};
  ingot_error error;
  if (ingot_parse_safetensors(bytes.data(), bytes.size(), "input", &file, &error) == INGOT_OK)
    checkHeader(bytes, file);
  ingot_close_safetensors(&file);
  if (const auto tensors = expectedToOptional(parseTensors("input", bytes)))
    fuzz::checkRoundTrip(*tensors, "output.safetensors");
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const StringRef bytes(data, size);
  read(bytes);
  // A mutation seldom keeps the header's length right, so try the one that the last brace implies.
  if (const size_t brace = bytes.rfind('}'); brace != StringRef::npos && brace > 8) {
    std::vector<char> mended(bytes.begin(), bytes.end());
    support::endian::write64le(mended.data(), brace + 1 - 8);
    read({mended.data(), mended.size()});
  }
  return 0;
}
