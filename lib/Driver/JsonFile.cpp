#include "ingot/Driver/JsonFile.h"

#include "ingot/Driver/TextFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot {

constexpr size_t kMostValues = 100'000;
constexpr int64_t kMostDepth = 32;

Error checkJsonLimits(StringRef text, size_t mostValues) {
  int64_t depth = 0;
  size_t values = 0;
  bool inString = false;
  for (const char *at = text.begin(), *end = text.end(); at != end; ++at) {
    if (*at == '"') {
      inString = !inString;
    } else if (inString) {
      at += *at == '\\' && at + 1 != end;
    } else {
      const bool opens = *at == '[' || *at == '{';
      depth += opens - (*at == ']' || *at == '}');
      values += opens || *at == ',';
      if (depth > kMostDepth)
        return createStringError(formatv("it nests over {0} deep", kMostDepth));
      if (values > mostValues)
        return createStringError(formatv("it has more than {0} values", mostValues));
    }
  }
  return Error::success();
}

/// The code unit of a `\uXXXX` at the start of `text`, or 0.
static unsigned escapedUnit(StringRef text) {
  unsigned unit = 0;
  return text.consume_front("\\u") && !text.take_front(4).getAsInteger(16, unit) ? unit : 0;
}

/// LLVM's parser takes the escapes of U+20000 for U+10000, and so in every other plane. This writes
/// each such pair in UTF-8 instead.
static std::string withoutSurrogates(StringRef text) {
  std::string plain;
  while (!text.empty()) {
    const unsigned high = escapedUnit(text) - 0xD800, low = escapedUnit(text.substr(6)) - 0xDC00;
    if (high < 0x400 && low < 0x400) {
      char bytes[UNI_MAX_UTF8_BYTES_PER_CODE_POINT], *end = bytes;
      ConvertCodePointToUTF8(0x10000 + (high << 10) + low, end);
      plain.append(bytes, end);
      text = text.substr(12);
    } else {
      const size_t length = text.front() == '\\' ? 2 : text.find('\\');
      plain += text.take_front(length);
      text = text.substr(length);
    }
  }
  return plain;
}

Expected<json::Object> readJsonObject(StringRef path) {
  Expected<std::string> text = readTextFile(path, kMostJsonMegabytes);
  return text ? parseJsonObject(*text) : text.takeError();
}

Expected<json::Object> parseJsonObject(StringRef text) {
  if (Error error = checkJsonLimits(text, kMostValues))
    return error;
  Expected<json::Value> parsed = json::parse(withoutSurrogates(text));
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

Error checkFormat(const json::Object &root, int64_t known) {
  if (const std::optional<int64_t> format = root.getInteger("format"); format && format != known)
    return createStringError(
        formatv("it has format {0}, and this ingot reads format {1}", *format, known));
  return Error::success();
}

Error readStrings(const json::Object &object, StringRef key, std::vector<std::string> &strings) {
  json::Path::Root root;
  if (const json::Value *value = object.get(key); value && !json::fromJSON(*value, strings, root))
    return createStringError("\"" + key + "\" must be a list of strings");
  return Error::success();
}

} // namespace ingot
