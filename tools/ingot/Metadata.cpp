#include "Metadata.h"

#include "Commands.h"

#include "ingot/Driver/JsonFile.h"
#include "ingot/Link/Metadata.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace ingot::cli {

bool isLibrary(StringRef path) {
  if (!sys::fs::is_regular_file(path))
    return false;
  auto file = MemoryBuffer::getFile(path, false, /*RequiresNullTerminator=*/false);
  const StringRef bytes = file ? (*file)->getBuffer() : "";
  return bytes.starts_with("\177ELF") || bytes.starts_with("!<arch>\n");
}

Expected<Json> describeLibrary(StringRef path) {
  Expected<std::string> metadata = readMetadata(path);
  if (!metadata)
    return metadata.takeError();
  Expected<Json> parsed = parseReport(*metadata);
  if (!parsed)
    return badInput(path + ": its metadata is damaged: " + toString(parsed.takeError()));
  return parsed;
}

Expected<Json> parseReport(StringRef text) {
  constexpr size_t kMostValues = 50'000'000;
  if (Error error = checkJsonLimits(text, kMostValues))
    return error;
  Json report = Json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  if (!report.is_object())
    return createStringError("it is not a JSON object");
  return report;
}

std::string text(const Json &value) {
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string bytesText(const Json &size) {
  if (!size.is_number())
    return text(size) + " bytes";
  double amount = size;
  const char *unit = nullptr;
  for (const char *next : {"KiB", "MiB", "GiB"})
    if (amount >= 1024)
      std::tie(amount, unit) = std::pair(amount / 1024, next);
  return unit ? formatv("{0:f1} {1}", amount, unit).str() : text(size) + " bytes";
}

static std::string listText(const Json &list) {
  return "[" + join(map_range(list, text), ", ") + "]";
}

std::string typeText(const Json &tensor) {
  std::string result = text(tensor.at("dtype")) + listText(tensor.at("shape"));
  if (tensor.contains("order") && !is_sorted(tensor.at("order")))
    result += ", stored in axis order " + listText(tensor.at("order"));
  return result + (tensor.value("written", false) ? ", mutated" : "");
}

std::string rangeText(const Json &symbol) {
  const Json &max = symbol.at("max");
  return text(symbol.at("min")) + (max.is_null() ? " or more" : " to " + text(max));
}

} // namespace ingot::cli
