// `ingot compile`

#include "Commands.h"
#include "Output.h"

#include "ingot/Driver/Compile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

#include <chrono>

using namespace llvm;

namespace ingot::cli {
namespace {

const std::vector<std::pair<std::string, Stage>> stages = {
    {"aten", Stage::Aten}, {"prim", Stage::Prim}, {"kernel", Stage::Kernel}, {"plan", Stage::Plan},
    {"shim", Stage::Shim}, {"cuda", Stage::Cuda}, {"ptx", Stage::Ptx},       {"llvm", Stage::Llvm}};

struct Options {
  std::vector<std::string> archives;
  std::string output, target, emit;
  bool noFuse = false;
  unsigned jobs = 0;
};

bool isIdentifier(StringRef text) {
  return !text.empty() && !isDigit(text.front()) &&
         all_of(text, [](char c) { return isAlnum(c) || c == '_'; });
}

Expected<std::vector<EntrySource>> parseEntries(ArrayRef<std::string> archives) {
  std::vector<EntrySource> entries;
  for (StringRef argument : archives) {
    auto [name, path] = argument.split('=');
    // A file may have '=' in its name, as in lr=0.1.pt2.
    if (path.empty() || name.contains('/') || sys::fs::exists(argument)) {
      if (archives.size() > 1)
        return badInput("with several archives, name each entry point: NAME=" + argument);
      name = "forward";
      path = argument;
    }
    if (!isIdentifier(name))
      return badInput("the name of an entry point must be an identifier, not '" + name + "'");
    if (any_of(entries, [&](const EntrySource &entry) { return entry.name == name; }))
      return badInput("two entry points are named '" + name + "'");
    entries.push_back({name.str(), path.str()});
  }
  return entries;
}

Error emit(const CompileOptions &compile, const Options &options) {
  Stage stage = find_if(stages, [&](auto &row) { return row.first == options.emit; })->second;
  if (options.output.empty() || options.output == "-")
    return printStage(compile, stage, outs());
  return writeFile(options.output, [&](raw_ostream &os) { return printStage(compile, stage, os); });
}

Error run(const Options &options) {
  if (options.output.empty() && options.emit.empty())
    return badInput("name the library with -o, as in `-o libmodel.so`, or a stage with --emit");

  CompileOptions compile;
  if (Error error = parseEntries(options.archives).moveInto(compile.entries))
    return error;
  for (const EntrySource &entry : compile.entries)
    if (sys::fs::equivalent(entry.path, options.output))
      return badInput("the output would overwrite the archive " + entry.path);
  compile.fuse = !options.noFuse;
  compile.jobs = options.jobs;
  compile.target = options.target;
  if (compile.target.empty()) {
    compile.target = defaultTarget();
    note("compiling for " + compile.target + " (--target chooses another)");
  }
  if (!options.emit.empty()) {
    // The text must not depend on the name of the file that it goes to.
    compile.output = "libmodel.so";
    return emit(compile, options);
  }

  compile.output = options.output;
  auto start = std::chrono::steady_clock::now();
  if (Error error = compileLibrary(compile))
    return error;
  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  trace(formatv("wrote {0} in {1:f2} s", options.output, elapsed.count()));
  return Error::success();
}

} // namespace

Action defineCompile(CLI::App &command) {
  auto options = std::make_shared<Options>();
  command
      .add_option("archives", options->archives,
                  "An archive from torch.export.save, or NAME=ARCHIVE for each entry point")
      ->required();
  command.add_option("-o,--output", options->output, "The library; its header goes beside it");
  command.add_option("--target", options->target,
                     "cpu, or a GPU such as sm_90a (default: this machine's GPU, else cpu)");
  command.add_option("--emit", options->emit, "Print this stage as text, and make no library")
      ->check(CLI::IsMember(stages));
  command.add_flag("--no-fuse", options->noFuse, "Give every operation a kernel of its own");
  command.add_option("-j,--jobs", options->jobs, "Threads to compile on (default: every core)")
      ->check(CLI::Range(1, 4096));
  return [options] { return run(*options); };
}

} // namespace ingot::cli
