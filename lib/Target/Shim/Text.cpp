#include "Printers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::shim {

std::string quote(StringRef text) {
  std::string result = "\"";
  raw_string_ostream os(result);
  for (const char c : text) {
    // A question mark could begin a trigraph.
    if (c == '"' || c == '\\' || c == '?')
      os << '\\' << c;
    else if (isPrint(c))
      os << c;
    else
      os << format("\\%03o", static_cast<unsigned char>(c));
  }
  return result + '"';
}

std::string comment(StringRef text) {
  std::string result;
  for (const char c : text) {
    const char previous = result.empty() ? ' ' : result.back();
    if ((previous == '*' && c == '/') || (previous == '/' && c == '*'))
      result += ' ';
    result += isPrint(c) && c != '\\' && c != '?' ? c : '_';
  }
  return result;
}

std::string Speller::nameOf(const sym::Atom &symbol) {
  // PyTorch's own names, such as s77, can clash with nothing else in the shim.
  StringRef number = symbol.name;
  if (number.consume_front("s") && all_of(number, isDigit))
    return symbol.name.str();
  return "size_" + symbol.name.str();
}

std::string Speller::operator()(sym::Expr expr) {
  if (std::optional<int64_t> value = expr.constant())
    return itostr(*value) + "L";
  return expr.toC([&](const sym::Atom &leaf) {
    if (!isDefined(leaf) && undefined.empty())
      undefined = leaf.name;
    return nameOf(leaf);
  });
}

std::string ConstantPool::addressOf(const std::string &fields) {
  auto [found, isNew] = names.try_emplace(fields, (prefix + Twine(names.size())).str());
  if (isNew)
    text += formatv("static const {0} {1} = {{{2}};\n", type, found->second, fields);
  return "&" + found->second;
}

} // namespace ingot::shim
