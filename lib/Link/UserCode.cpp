#include "ingot/Link/UserCode.h"

#include "Tools.h"

#include "ingot/Support/Temporary.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot {

/// The prerequisites of a Make rule.
static std::vector<std::string> parseRule(StringRef rule) {
  std::vector<std::string> paths(1);
  for (StringRef rest = rule.split(": ").second; !rest.empty(); rest = rest.drop_front()) {
    if (rest.starts_with("\\ ") || rest.starts_with("\\#") || rest.starts_with("$$"))
      paths.back() += (rest = rest.drop_front()).front();
    else if (isSpace(rest.front()) || rest.starts_with("\\\n"))
      paths.emplace_back();
    else
      paths.back() += rest.front();
  }
  std::erase(paths, "");
  return paths;
}

/// Compiles the file at `path` or, without one, `text`.
static Error compile(UserCode &code, std::string path, StringRef text,
                     ArrayRef<std::string> flags) {
  Expected<std::string> compiler = findCompiler();
  if (!compiler)
    return compiler.takeError();
  Expected<std::unique_ptr<TemporaryPath>> temporary = makeTemporaryFolder();
  if (!temporary)
    return temporary.takeError();
  const std::string &folder = (*temporary)->str();
  if (path.empty())
    path = folder + "/generated.c";
  for (auto [name, contents] : {std::pair("/generated.c", text),
                                {"/ingot/ingot.h", embedded("ingot.h")},
                                {"/ingot/op.h", embedded("op.h")}})
    if (Error error = writeFile(folder + name, contents))
      return error;

  // __FILE__ must not make the library depend on where it was built.
  std::vector<std::string> command = {*compiler, "-c", "-O2", "-fPIC", "-fvisibility=hidden"};
  for (const StringRef prefix : {sys::path::parent_path(path), StringRef(folder)})
    command.push_back("-ffile-prefix-map=" + prefix.str() + "=.");
  append_range(command, flags);
  command.insert(command.end(),
                 {"-I", folder, "-MMD", "-MF", folder + "/rule", "-o", folder + "/code.o", path});
  if (Error error = run(command, folder, Fault::BadInput))
    return error;
  for (std::string &file : parseRule(expectedToOptional(readFile(folder + "/rule")).value_or("")))
    if (!file.starts_with(folder))
      code.files.push_back(std::move(file));
  return readFile(folder + "/code.o").moveInto(code.objects.emplace_back());
}

Error addUserFile(UserCode &code, const std::string &path, ArrayRef<std::string> flags) {
  const StringRef extension = sys::path::extension(path);
  if (extension == ".o" || extension == ".a") {
    code.files.push_back(path);
    return readFile(path).moveInto(code.objects.emplace_back());
  }
  if (!is_contained({".c", ".cc", ".cpp", ".cxx", ".s", ".S"}, extension))
    return makeError(
        Fault::BadInput,
        path + " is no C, C++, assembly, .o or .a file" +
            (extension == ".cu" ? "; list it under \"kernels\", or compile it with nvcc" : ""));
  return compile(code, path, "", flags);
}

Error addGeneratedC(UserCode &code, StringRef text) { return compile(code, "", text, {}); }

} // namespace ingot
