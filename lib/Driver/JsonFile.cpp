#include "JsonFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace ingot {

constexpr size_t kMaxBytes = 16 << 20;
constexpr int kMaxDepth = 32;

/// LLVM's parser recurses without a limit.
static bool nestsTooDeeply(StringRef text) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    const char c = text[i];
    if (c == '"')
      inString = !inString;
    else if (inString)
      i += c == '\\';
    else
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxDepth;
}

Expected<json::Object> readJsonObject(StringRef path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createStringError(buffer.getError().message());
  StringRef text = (*buffer)->getBuffer();
  text.consume_front("\xef\xbb\xbf");
  if (text.size() > kMaxBytes || nestsTooDeeply(text))
    return createStringError(
        formatv("it is over {0} MB, or nests over {1} deep", kMaxBytes >> 20, kMaxDepth));
  Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return createStringError("it is not JSON: " + toString(parsed.takeError()));
  if (!parsed->getAsObject())
    return createStringError("it is not a JSON object");
  return std::move(*parsed->getAsObject());
}

SmallVector<StringRef> sortedKeys(const json::Object &object) {
  SmallVector<StringRef> keys;
  for (const auto &member : object)
    keys.push_back(member.first);
  sort(keys);
  return keys;
}

Error checkKeys(const json::Object &object, ArrayRef<StringRef> known) {
  for (const StringRef key : sortedKeys(object))
    if (!is_contained(known, key))
      return createStringError("\"" + key + "\" is none of the keys " + join(known, ", "));
  return Error::success();
}

} // namespace ingot
