#include "ingot/Driver/JsonFile.h"

#include "ingot/Driver/TextFile.h"

#include "llvm/ADT/StringExtras.h"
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

Expected<json::Object> readJsonObject(StringRef path) {
  Expected<std::string> text = readTextFile(path, kMostJsonMegabytes);
  return text ? parseJsonObject(*text) : text.takeError();
}

Expected<json::Object> parseJsonObject(StringRef text) {
  if (Error error = checkJsonLimits(text, kMostValues))
    return error;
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
