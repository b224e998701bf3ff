// Spells text, types and sizes in C.

#include "Printers.h"

#include "ingot/Support/Error.h"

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
    else if (c == '\0')
      os << "\\\\0";
    else if (isPrint(c))
      os << c;
    else
      os << format("\\%03o", static_cast<unsigned char>(c));
  }
  return result + '"';
}

Error checkText(StringRef what, StringRef text) {
  if (!text.contains('\0'))
    return Error::success();
  return makeError(Fault::Unsupported,
                   what + " " + quote(text) + " has a NUL character, which a C string cannot hold");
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

std::string spellCodeAndBits(DType dtype) {
  StringRef code = isFloat(dtype) ? "kDLFloat" : "kDLInt";
  if (dtype == DType::Bool)
    code = "kDLBool";
  else if (dtype == DType::U8)
    code = "kDLUInt";
  else if (dtype == DType::BF16)
    code = "kDLBfloat";
  return formatv("{0}, {1}", code, 8 * byteSize(dtype));
}

std::string spellDType(DType dtype) { return "{" + spellCodeAndBits(dtype) + ", 1}"; }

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
