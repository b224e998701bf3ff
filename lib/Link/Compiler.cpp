// Compiles the shim, and links it with the runtime and the kernels for the CPU.

#include "Steps.h"
#include "Tools.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/Progress.h"

#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace ingot {
namespace {

/// What the shim needs, at the paths that it expects.
constexpr StringLiteral kArchive = "libIngotRuntime.a";
constexpr StringLiteral kRuntimeFiles[] = {
    kArchive,    "ingot/ingot.h", "core/shim.h",   "core/host.h", "core/note.h", "core/sources.h",
    "cpu/cpu.h", "cuda/launch.h", "cuda/driver.h", "ingot/op.h",  "core/mesh.h", "core/stages.h"};

Expected<std::string> build(StringRef compiler, StringRef shim, const LinkInputs &inputs,
                            std::optional<StringRef> soname) {
  Expected<std::unique_ptr<TemporaryPath>> temporary = makeTemporaryFolder();
  if (!temporary)
    return temporary.takeError();
  const std::string &folder = (*temporary)->str();
  auto inFolder = [&](const Twine &name) { return (folder + "/" + name).str(); };
  std::vector<std::string> command;
  auto add = [&](std::initializer_list<std::string> words) { append_range(command, words); };

  // The shim is straight-line code that runs once for each call or graph. Optimizing it would gain
  // nothing, and take seconds for a large model.
  add({compiler.str(), "-std=gnu11", "-O0", "-g0", "-w", "-pipe", "-fPIC", "-fwrapv",
       "-fvisibility=hidden", "-I", folder, "-o", inFolder("code"), inFolder("shim.c")});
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
  if (Error error = run(command, folder, Fault::Environment))
    return error;
  return readFile(inFolder("code"));
}

} // namespace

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
