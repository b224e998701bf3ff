// PyTorch operator schemas.

#include "ingot/Dialect/Aten/Schema.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace llvm;

namespace ingot::aten {
namespace {

Error malformed(const Twine &what, StringRef text) {
  return createStringError(what + " in schema '" + text + "'");
}

/// The position of the first `wanted` outside brackets and quotes.
size_t findOutermost(StringRef text, char wanted) {
  int depth = 0;
  char quote = 0;
  for (auto [i, c] : enumerate(text)) {
    if (quote)
      quote = c == quote ? 0 : quote;
    else if (depth == 0 && c == wanted)
      return i;
    else if (c == '"' || c == '\'')
      quote = c;
    else if (c == '(' || c == '[')
      ++depth;
    else if (c == ')' || c == ']')
      --depth;
  }
  return StringRef::npos;
}

std::optional<ValueKind> kindNamed(StringRef type) {
  return StringSwitch<std::optional<ValueKind>>(type)
      .Case("Tensor", ValueKind::Tensor)
      .Case("Scalar", ValueKind::Scalar)
      .Cases({"int", "SymInt"}, ValueKind::Int)
      .Case("float", ValueKind::Float)
      .Cases({"bool", "SymBool"}, ValueKind::Bool)
      .Case("str", ValueKind::String)
      .Case("ScalarType", ValueKind::DType)
      .Case("MemoryFormat", ValueKind::MemoryFormat)
      .Cases({"Device", "Layout", "Generator"}, ValueKind::Placement)
      .Default(std::nullopt);
}

/// Parses `Tensor(a!)?[] name=default`.
std::optional<Parameter> parseParameter(StringRef text) {
  Parameter parameter;
  StringRef type = text.take_while(isAlpha);
  std::optional<ValueKind> kind = kindNamed(type);
  if (!kind)
    return std::nullopt;
  parameter.kind = *kind;
  parameter.symbolic = type.starts_with("Sym");
  text = text.drop_front(type.size());
  if (text.consume_front("(")) {
    auto [mark, rest] = text.split(')');
    parameter.aliased = true;
    parameter.written = mark.contains('!');
    text = rest;
  }
  parameter.optionalElements = text.starts_with("?[") && text.consume_front("?");
  if (text.consume_front("[")) {
    auto [length, rest] = text.split(']');
    parameter.list = true;
    if (!length.empty() && length.getAsInteger(10, parameter.length))
      return std::nullopt;
    text = rest;
  }
  parameter.optional = text.consume_front("?");
  auto [name, value] = text.trim().split('=');
  parameter.name = name;
  if (!value.empty())
    parameter.defaultValue = value;
  return parameter;
}

Error parseParameters(StringRef list, StringRef schema, SmallVectorImpl<Parameter> &parameters) {
  bool keywordOnly = false;
  while (!list.trim().empty()) {
    StringRef item = list.take_front(findOutermost(list, ','));
    list = list.substr(item.size() + 1);
    item = item.trim();
    if (item == "*") {
      keywordOnly = true;
      continue;
    }
    std::optional<Parameter> parameter = parseParameter(item);
    if (!parameter)
      return malformed("unknown type '" + item + "'", schema);
    parameter->keywordOnly = keywordOnly;
    parameters.push_back(*parameter);
  }
  return Error::success();
}

} // namespace

Expected<Schema> Schema::parse(StringRef text) {
  auto [name, rest] = text.split('(');
  size_t close = findOutermost(rest, ')');
  if (name.empty() || close == StringRef::npos)
    return malformed("no argument list", text);
  StringRef results = rest.drop_front(close + 1).trim();
  if (!results.consume_front("->"))
    return malformed("no results", text);
  results = results.trim();
  if (results.consume_front("(") && !results.consume_back(")"))
    return malformed("unclosed results", text);

  Schema schema;
  name.consume_front("aten::");
  schema.name = name.contains('.') ? name.str() : (name + ".default").str();
  if (Error error = parseParameters(rest.take_front(close), text, schema.arguments))
    return error;
  if (Error error = parseParameters(results, text, schema.results))
    return error;
  return schema;
}

std::string Schema::qualifiedName() const {
  auto [space, rest] = StringRef(name).split("::");
  return rest.empty() ? "aten." + name : (space + "." + rest).str();
}

std::optional<unsigned> Schema::positionOf(StringRef argument) const {
  for (auto [position, parameter] : enumerate(arguments))
    if (parameter.name == argument)
      return position;
  return std::nullopt;
}

} // namespace ingot::aten
