// What is done to the text of a JSON document before it is parsed.

#include "JsonText.h"

#include "Errors.h"
#include "Limits.h"

using namespace llvm;

namespace ingot::archive {

/// The position of the quote that closes the string which opens at `at`, or the end of the text.
static size_t endOfString(StringRef text, size_t at) {
  while ((at = text.find('"', at + 1)) != StringRef::npos) {
    size_t backslashes = 0;
    while (text[at - 1 - backslashes] == '\\')
      ++backslashes;
    if (backslashes % 2 == 0)
      return at;
  }
  return text.size();
}

Error checkJsonLimits(StringRef text, const Twine &name) {
  uint64_t depth = 0, values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
    case '"':
      at = endOfString(text, at);
      break;
    case '[':
    case '{':
      if (++depth > kMaxJsonDepth)
        return pastLimit(name + " nests more than " + Twine(kMaxJsonDepth) + " levels deep");
      [[fallthrough]];
    case ',':
      if (++values > kMaxJsonValues)
        return pastLimit(name + " has more than " + Twine(kMaxJsonValues) + " values");
      break;
    case ']':
    case '}':
      depth -= depth > 0;
      break;
    default:
      break;
    }
  }
  return Error::success();
}

std::string quoteNonFinite(StringRef text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    size_t length = text.front() == '"' ? endOfString(text, 0) + 1 : 1;
    bool bare = false;
    for (StringRef word : {"Infinity", "-Infinity", "NaN"}) {
      if (text.starts_with(word)) {
        length = word.size();
        bare = true;
      }
    }
    result.append(bare, '"').append(text.take_front(length)).append(bare, '"');
    text = text.substr(length);
  }
  return result;
}

} // namespace ingot::archive
