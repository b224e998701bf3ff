#include "Depfile.h"

#include "Commands.h"
#include "Output.h"

#include "llvm/Support/FileSystem.h"

#include <set>

using namespace llvm;

namespace ingot::cli {

static std::string escape(StringRef path) {
  std::string text;
  for (const char c : path) {
    if (StringRef(" \t#:").contains(c))
      text.append(1 + text.size() - StringRef(text).rtrim('\\').size(), '\\');
    else if (c == '$')
      text += '$';
    text += c;
  }
  return text;
}

Expected<std::string> printDepfile(StringRef path, StringRef target, ArrayRef<std::string> inputs) {
  std::set<std::string> files(inputs.begin(), inputs.end());
  for (const std::string &input : inputs) {
    std::error_code code;
    for (sys::fs::recursive_directory_iterator file(input, code), end; !code && file != end;
         file.increment(code))
      files.insert(file->path());
  }
  auto checkName = [&](StringRef file) -> Error {
    if (file == path || sys::fs::equivalent(path, file))
      return badInput("the depfile would overwrite " + file);
    // Make would run what follows a semicolon, and no spelling of these suits Ninja too.
    if (file.find_first_of(";|\n\r") != StringRef::npos || file.ends_with("\\"))
      return badInput("a depfile cannot name '" + printable(file) +
                      "', which has ';', '|', a line break or a final backslash");
    return Error::success();
  };
  for (const StringRef file : files)
    if (Error error = checkName(file))
      return error;
  if (Error error = checkName(target))
    return error;

  std::string text = escape(target) + ":";
  // Make takes a rule whose first input has '=' for an assignment.
  if (StringRef(*files.begin()).contains('='))
    text += " " + escape(sys::fs::getMainExecutable(nullptr, nullptr));
  for (const std::string &file : files)
    text += " \\\n  " + escape(file);
  text += '\n';
  // With a rule for each, Make does not stop when an input is no longer there.
  for (const StringRef file : files)
    if (file.find_first_of("=%") == StringRef::npos)
      text += "\n" + escape(file) + ":\n";
  return text;
}

} // namespace ingot::cli
