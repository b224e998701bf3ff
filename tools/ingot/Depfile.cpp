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

Error writeDepfile(StringRef path, StringRef target, ArrayRef<std::string> inputs) {
  std::set<std::string> files(inputs.begin(), inputs.end());
  for (const std::string &input : inputs) {
    std::error_code code;
    for (sys::fs::recursive_directory_iterator file(input, code), end; !code && file != end;
         file.increment(code))
      files.insert(file->path());
  }
  if (sys::fs::equivalent(path, target))
    return badInput("the depfile would overwrite " + target);
  for (const StringRef file : files) {
    if (sys::fs::equivalent(path, file))
      return badInput("the depfile would overwrite " + file);
    if (file.contains('\n') || target.contains('\n'))
      return badInput("a depfile cannot name a path that has a line break");
  }
  return writeFile(path, [&](raw_ostream &os) {
    os << escape(target) << ':';
    for (const std::string &file : files)
      os << " \\\n  " << escape(file);
    os << '\n';
    // With a rule for each, Make does not stop when an input is no longer there.
    for (const std::string &file : files)
      os << '\n' << escape(file) << ":\n";
    return Error::success();
  });
}

} // namespace ingot::cli
