// Reading JSON that may be malformed.

#include "Json.h"

#include "Errors.h"
#include "JsonText.h"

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
  if (!value || !value->is_number_integer() || largeInteger())
    return std::nullopt;
  return value->get<int64_t>();
}

std::optional<uint64_t> Json::largeInteger() const {
  if (!value || !value->is_number_unsigned() || value->get<uint64_t>() <= INT64_MAX)
    return std::nullopt;
  return value->get<uint64_t>();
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

Expected<JsonDocument> JsonDocument::parse(StringRef text, const Twine &name) {
  if (Error error = checkJsonLimits(text, name))
    return error;
  auto read = [](StringRef source) {
    return nlohmann::json::parse(source.begin(), source.end(), nullptr, /*allow_exceptions=*/false);
  };
  nlohmann::json parsed = read(text);
  if (parsed.is_discarded())
    parsed = read(quoteNonFinite(text));
  if (parsed.is_discarded())
    return damaged(name + " is not valid JSON");
  JsonDocument document;
  document.value = std::make_shared<nlohmann::json>(std::move(parsed));
  return document;
}

} // namespace ingot::archive
