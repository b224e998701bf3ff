// Reading JSON that may be malformed.
//
// Without exceptions nlohmann_json aborts on a missing key or a wrong type. Every query here
// answers "absent" instead, so that a damaged archive ends in a message.

#ifndef INGOT_LIB_ARCHIVE_JSON_H
#define INGOT_LIB_ARCHIVE_JSON_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

namespace ingot::archive {

/// A value inside a JsonDocument, or nothing.
class Json {
public:
  using Member = std::pair<llvm::StringRef, Json>;

  Json() = default;
  explicit Json(const nlohmann::json *value) : value(value) {}

  /// Present and not null.
  explicit operator bool() const;
  bool isArray() const;

  Json operator[](llvm::StringRef key) const;
  Json at(size_t index) const;
  llvm::SmallVector<Json, 6> elements() const;
  std::vector<Member> members() const;
  /// The tag and payload of a union, which archives write as an object with one key.
  Member variant() const;

  std::optional<int64_t> integer() const;
  /// An integer that needs all 64 bits, and so is not an `integer`.
  std::optional<uint64_t> largeInteger() const;
  /// Also reads the strings "Infinity", "-Infinity" and "NaN".
  std::optional<double> real() const;
  std::optional<bool> boolean() const;
  /// Empty unless this is a string.
  llvm::StringRef string() const;

private:
  const nlohmann::json *value = nullptr;
};

class JsonDocument {
public:
  /// Also accepts the bare `Infinity` and `NaN` that torch 2.6 writes. `name` is for messages.
  static llvm::Expected<JsonDocument> parse(llvm::StringRef text, const llvm::Twine &name);

  JsonDocument() = default;
  Json root() const { return Json(value.get()); }

private:
  std::shared_ptr<const nlohmann::json> value;
};

} // namespace ingot::archive

#endif
