// Reading JSON that may be malformed.

#include "Json.h"

#include <limits>
#include <nlohmann/json.hpp>

using namespace llvm;

namespace ingot::archive {

Json::operator bool() const { return value && !value->is_null(); }

bool Json::isArray() const { return value && value->is_array(); }

Json Json::operator[](StringRef key) const {
  if (!value || !value->is_object())
    return {};
  auto found = value->find(std::string_view(key));
  return found == value->end() ? Json() : Json(&*found);
}

Json Json::at(size_t index) const {
  return isArray() && index < value->size() ? Json(&(*value)[index]) : Json();
}

SmallVector<Json> Json::elements() const {
  SmallVector<Json> result;
  if (isArray())
    for (const nlohmann::json &element : *value)
      result.emplace_back(&element);
  return result;
}

std::vector<Json::Member> Json::members() const {
  std::vector<Member> result;
  if (value && value->is_object())
    for (auto it = value->begin(); it != value->end(); ++it)
      result.emplace_back(it.key(), Json(&*it));
  return result;
}

Json::Member Json::variant() const {
  if (!value || !value->is_object() || value->size() != 1)
    return {};
  return {value->begin().key(), Json(&*value->begin())};
}

std::optional<int64_t> Json::integer() const {
  if (!value || !value->is_number_integer())
    return std::nullopt;
  return value->get<int64_t>();
}

std::optional<double> Json::real() const {
  if (value && value->is_number())
    return value->get<double>();
  using Limits = std::numeric_limits<double>;
  if (string() == "Infinity")
    return Limits::infinity();
  if (string() == "-Infinity")
    return -Limits::infinity();
  if (string() == "NaN")
    return Limits::quiet_NaN();
  return std::nullopt;
}

std::optional<bool> Json::boolean() const {
  if (!value || !value->is_boolean())
    return std::nullopt;
  return value->get<bool>();
}

StringRef Json::string() const {
  return value && value->is_string() ? StringRef(value->get_ref<const std::string &>()) : "";
}

static std::string quoteNonFinite(StringRef text) {
  std::string result;
  result.reserve(text.size());
  bool inString = false;
  while (!text.empty()) {
    size_t length = inString && text.front() == '\\' ? 2 : 1;
    bool bare = false;
    if (text.front() == '"')
      inString = !inString;
    for (StringRef word : {"Infinity", "-Infinity", "NaN"}) {
      if (!inString && text.starts_with(word)) {
        length = word.size();
        bare = true;
      }
    }
    result.append(bare, '"').append(text.take_front(length)).append(bare, '"');
    text = text.substr(length);
  }
  return result;
}

std::optional<JsonDocument> JsonDocument::parse(StringRef text) {
  auto read = [](StringRef source) {
    return nlohmann::json::parse(source.begin(), source.end(), nullptr, /*allow_exceptions=*/false);
  };
  nlohmann::json parsed = read(text);
  if (parsed.is_discarded())
    parsed = read(quoteNonFinite(text));
  if (parsed.is_discarded())
    return std::nullopt;
  JsonDocument document;
  document.value = std::make_shared<nlohmann::json>(std::move(parsed));
  return document;
}

} // namespace ingot::archive
