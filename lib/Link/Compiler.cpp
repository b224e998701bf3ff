// Runs the system's C compiler, in a temporary folder and without a shell.

#include "Steps.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/Embedded.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Progress.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace llvm;

extern "C" const ingot::EmbeddedFile ingotRuntimeFiles[];

namespace ingot {
namespace {

/// What the shim needs, at the paths that it expects.
constexpr StringLiteral kArchive = "libIngotRuntime.a";
constexpr StringLiteral kRuntimeFiles[] = {
    kArchive,    "ingot/ingot.h", "core/shim.h",   "core/host.h", "core/note.h", "core/sources.h",
    "cpu/cpu.h", "cuda/launch.h", "cuda/driver.h", "ingot/op.h",  "core/mesh.h", "core/stages.h"};

} // namespace

StringRef embedded(StringRef path) {
  for (const EmbeddedFile *file = ingotRuntimeFiles; file->name; ++file)
    if (file->name == sys::path::filename(path))
      return file->contents();
  llvm_unreachable("CMakeLists.txt embeds every file of the runtime that is named here");
}

Expected<std::string> findCompiler() {
  const std::string chosen = sys::Process::GetEnv("INGOT_CC").value_or("");
  if (!chosen.empty()) {
    if (ErrorOr<std::string> path = sys::findProgramByName(chosen);
        path && sys::fs::can_execute(*path))
      return *path;
    return makeError(Fault::Environment, "INGOT_CC names " + chosen + ", which is not a program");
  }
  for (const StringRef name : {"cc", "gcc", "clang"})
    if (ErrorOr<std::string> path = sys::findProgramByName(name))
      return *path;
  return makeError(Fault::Environment, "linking a library needs a C compiler, and there is no `cc` "
                                       "on PATH; install gcc or clang, or set INGOT_CC");
}

Error writeFile(const std::string &path, StringRef contents) {
  std::error_code code = sys::fs::create_directories(sys::path::parent_path(path));
  if (!code) {
    raw_fd_ostream os(path, code);
    if (!code) {
      os << contents;
      os.close();
      code = os.error();
      os.clear_error();
    }
  }
  if (code)
    return makeError(Fault::Environment, "cannot write " + path + ": " + code.message());
  return Error::success();
}

Expected<std::string> readFile(const std::string &path) {
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return makeError(Fault::Environment,
                     "cannot read " + path + ": " + buffer.getError().message());
  return (*buffer)->getBuffer().str();
}

Error run(ArrayRef<std::string> command, const std::string &logPath) {
  const SmallVector<StringRef> arguments(command.begin(), command.end());
  std::string reason;
  if (sys::ExecuteAndWait(command.front(), arguments, std::nullopt,
                          {StringRef(""), StringRef(logPath), StringRef(logPath)}, 0, 0,
                          &reason) == 0)
    return Error::success();
  const std::string log = expectedToOptional(readFile(logPath)).value_or("");
  return makeError(Fault::Environment, command.front() + " could not build the library: " + reason +
                                           "\n" + StringRef(log).take_front(4000).rtrim());
}

static Expected<std::string> build(StringRef compiler, StringRef shim, const LinkInputs &inputs,
                                   std::optional<StringRef> soname) {
  SmallString<128> folder;
  if (const std::error_code code = sys::fs::createUniqueDirectory("ingot", folder))
    return makeError(Fault::Environment,
                     "cannot make a temporary folder (see TMPDIR): " + code.message());
  const scope_exit cleanUp([&] { std::ignore = sys::fs::remove_directories(folder); });
  auto inFolder = [&](const Twine &name) { return (folder + "/" + name).str(); };
  std::vector<std::string> command;
  auto add = [&](std::initializer_list<std::string> words) { append_range(command, words); };

  // The shim is straight-line code that runs once for each call or graph. Optimizing it would gain
  // nothing, and take seconds for a large model.
  add({compiler.str(), "-std=gnu11", "-O0", "-g0", "-w", "-pipe", "-fPIC", "-fwrapv",
       "-fvisibility=hidden", "-I", folder.str().str(), "-o", inFolder("code"),
       inFolder("shim.c")});
  if (Error error = writeFile(inFolder("shim.c"), shim))
    return error;
  for (auto [index, object] : enumerate(inputs.objects)) {
    add({inFolder("kernels" + Twine(index) + ".o")});
    if (Error error = writeFile(command.back(), object))
      return error;
  }
  for (const StringRef path : kRuntimeFiles)
    if (Error error = writeFile(inFolder(path), embedded(path)))
      return error;
  add({inFolder(kArchive), "-Wl,--build-id=none,-z,noexecstack"}); // An ID would miss the weights.

  if (soname) {
    // Before glibc 2.34, threads and dlopen were libraries.
    add({"-shared", "-Xlinker", "--soname=" + soname->str(),
         "-Wl,--no-undefined,--as-needed,-z,relro,-z,now"});
    add({"-lm", "-ldl", "-pthread"});
    append_range(command, inputs.flags);
  } else {
    // The program that uses a static library links the libraries that it needs.
    add({"-DINGOT_STATIC", "-r", "-nostdlib"});
    copy_if(inputs.flags, std::back_inserter(command),
            [](StringRef flag) { return !flag.starts_with("-l"); });
  }
  if (Error error = run(command, inFolder("log")))
    return error;
  return readFile(inFolder("code"));
}

StringRef interfaceHeader() { return embedded("ingot.h"); }

Error cannotUse(Error cause) {
  return makeError(Fault::Environment,
                   "the system's linker made a library that ingot cannot use: " +
                       toString(std::move(cause)));
}

Expected<std::string> compileAndLink(StringRef shim, const LinkInputs &inputs,
                                     std::optional<StringRef> soname) {
  Expected<std::string> compiler = findCompiler();
  if (!compiler)
    return compiler.takeError();
  const Progress progress("linking");
  // What the user's flags link is not known here.
  if (!inputs.flags.empty())
    return build(*compiler, shim, inputs, soname);

  CacheKey key("link");
  key.addSelf().addTool(*compiler).add(soname.value_or("")).add(shim);
  for (const StringRef tool : {"as", "ld"})
    if (const ErrorOr<std::string> path = sys::findProgramByName(tool))
      key.addTool(*path);
  // Installing another C library rewrites the loader's cache.
  key.addTool("/etc/ld.so.cache");
  for (const StringRef variable : {"COMPILER_PATH", "CPATH", "C_INCLUDE_PATH", "GCC_EXEC_PREFIX",
                                   "LD_RUN_PATH", "LIBRARY_PATH"})
    key.add(sys::Process::GetEnv(variable).value_or(""));
  for (const std::string &object : inputs.objects)
    key.add(object);
  return cached(key, [&] { return build(*compiler, shim, inputs, soname); });
}

} // namespace ingot
