#include "Output.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/PendingFile.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Unicode.h"

using namespace llvm;

namespace ingot::cli {
namespace {

bool isStream(StringRef path) {
  return path == "-" || path == "/dev/stdout" || path.starts_with("/dev/fd/") ||
         (sys::fs::exists(path) && !sys::fs::is_regular_file(path));
}

/// Renaming onto a link would replace the link, not the file that it names.
std::string followLink(StringRef path) {
  SmallString<128> target;
  return std::string(
      sys::fs::is_symlink_file(path) && !sys::fs::real_path(path, target) ? target.str() : path);
}

Error writeInPlace(StringRef path, Writer writer) {
  std::error_code code;
  raw_fd_ostream os(path, code);
  if (!code) {
    Error error = writer(os);
    os.close();
    code = os.error();
    os.clear_error();
    if (error || !code)
      return error;
  }
  return makeError(code == std::errc::is_a_directory ? Fault::BadInput : Fault::Environment,
                   "cannot write " + path + ": " + code.message());
}

/// Control characters, what reorders text or breaks a line, and what XML forbids.
bool isUnprintable(UTF32 code) {
  return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

std::string escape(StringRef text, StringRef kept) {
  std::string result;
  for (const UTF8 *at = text.bytes_begin(), *next; at != text.bytes_end(); at = next) {
    next = at;
    UTF32 code = 0;
    if (convertUTF8Sequence(&next, text.bytes_end(), &code, strictConversion) != conversionOK) {
      result += formatv("\\x{0:x-2}", unsigned(*at));
      next = at + 1;
    } else if (isUnprintable(code) && !kept.contains(char(*at))) {
      result += formatv(code < 0x80 ? "\\x{0:x-2}" : "\\u{0:x-4}", code);
    } else {
      result.append(at, next);
    }
  }
  return result;
}

size_t widthOf(StringRef text) {
  const int width = sys::unicode::columnWidthUTF8(text);
  return width < 0 ? text.size() : width;
}

} // namespace

Error writeFile(StringRef path, Writer writer) {
  if (path == "-")
    return writer(outs());
  return isStream(path) ? writeInPlace(path, writer) : writeAtomically(followLink(path), writer);
}

Error writeFile(StringRef path, StringRef text) {
  return writeFile(path, [&](raw_ostream &os) {
    os << text;
    return Error::success();
  });
}

Error checkWritable(StringRef path) {
  return isStream(path) ? Error::success() : PendingFile(followLink(path)).open(0666);
}

std::string jsonText(const Json &value) {
  return value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

std::string printable(StringRef text) { return escape(text, ""); }
std::string printableLines(StringRef text) { return escape(text, "\n\t"); }

void printTable(const std::vector<std::vector<std::string>> &rows) {
  std::vector<size_t> widths;
  for (const auto &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [width, cell] : zip(widths, row))
      width = std::max(width, widthOf(printable(cell)));
  }
  for (const auto &row : rows) {
    std::string line;
    for (auto [width, cell] : zip(widths, row)) {
      const std::string shown = printable(cell);
      line += "  " + shown + std::string(width - widthOf(shown), ' ');
    }
    outs() << StringRef(line).rtrim() << '\n';
  }
}

} // namespace ingot::cli
