// `ingot compile`

#include "CompileArguments.h"
#include "Depfile.h"
#include "Output.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <chrono>

using namespace llvm;

namespace ingot::cli {
namespace {

const std::vector<std::pair<std::string, Stage>> stages = {
    {"aten", Stage::Aten}, {"prim", Stage::Prim}, {"kernel", Stage::Kernel}, {"plan", Stage::Plan},
    {"shim", Stage::Shim}, {"cuda", Stage::Cuda}, {"ptx", Stage::Ptx},       {"llvm", Stage::Llvm}};

struct Options {
  CompileArguments compile;
  std::string output, emit, kernels, weights, depfile;
};

Error emit(const CompileOptions &compile, const Options &options) {
  Stage stage = find_if(stages, [&](auto &row) { return row.first == options.emit; })->second;
  return writeFile(options.output.empty() ? "-" : options.output,
                   [&](raw_ostream &os) { return printStage(compile, stage, os); });
}

Error build(CompileOptions compile, StringRef depfilePath) {
  std::vector<std::string> inputs;
  for (const EntrySource &entry : compile.entries)
    inputs.push_back(entry.path);
  for (const std::string &path : {compile.tuning, compile.customOps})
    if (!path.empty())
      inputs.push_back(path);
  compile.onRead = [&](StringRef path) { inputs.push_back(path.str()); };
  // A depfile that cannot be written should fail the command before the library is replaced.
  if (!depfilePath.empty())
    if (Error error = joinErrors(printDepfile(depfilePath, compile.output, inputs).takeError(),
                                 checkWritable(depfilePath)))
      return error;

  auto start = std::chrono::steady_clock::now();
  if (Error error = compileLibrary(compile))
    return error;
  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  trace(formatv("wrote {0} in {1:f2} s", compile.output, elapsed.count()));
  if (depfilePath.empty())
    return Error::success();
  Expected<std::string> text = printDepfile(depfilePath, compile.output, inputs);
  return text ? writeFile(depfilePath, *text) : text.takeError();
}

Error run(const Options &options) {
  if (options.output.empty() && options.emit.empty())
    return badInput("name the library with -o, as in `-o libmodel.so`, or a stage with --emit");

  CompileOptions compile;
  if (Error error = options.compile.resolve(options.output).moveInto(compile))
    return error;
  compile.lazy = options.kernels == "lazy";
  compile.weights = options.weights == "external" ? WeightStorage::External : compile.weights;
  if (!options.emit.empty()) {
    // The text must not depend on the name of the file that it goes to.
    compile.output = "libmodel.so";
    return emit(compile, options);
  }

  compile.output = options.output;
  return build(compile, options.depfile);
}

} // namespace

Action defineCompile(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->compile.declare(command);
  command.add_option("-o,--output", options->output,
                     "The library, libNAME.so or static libNAME.a; its header goes beside it");
  command.add_option("--emit", options->emit, "Print this stage as text, and make no library")
      ->check(CLI::IsMember(stages));
  command
      .add_option("--kernels", options->kernels,
                  "Compile GPU kernels now (aot, the default), or compile and tune them at the "
                  "first call (lazy)")
      ->check(CLI::IsMember({"aot", "lazy"}));
  command
      .add_option("--weights", options->weights,
                  "Put the weights in the library (embed, the default), or beside it in "
                  "NAME.weights.safetensors")
      ->check(CLI::IsMember({"embed", "external"}));
  command
      .add_option("--depfile", options->depfile, "List the files that were read, for Make or Ninja")
      ->excludes("--emit");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
