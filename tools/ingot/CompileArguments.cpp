#include "CompileArguments.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace ingot::cli {
namespace {

const std::map<std::string, Precision> precisions = {
    {"tf32", Precision::TF32}, {"bf16", Precision::BF16}, {"fp16", Precision::F16}};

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

} // namespace

void CompileArguments::declare(CLI::App &command) {
  command
      .add_option("archives", archives,
                  "An archive from torch.export.save, or NAME=ARCHIVE for each entry point")
      ->required();
  command.add_option(
      "--target", target,
      "cpu, or GPUs such as sm_90a or sm_80,sm_90a (default: this machine's GPU, else cpu)");
  command.add_option("--precision", precision, "Multiply a float32 model's matrices in this type")
      ->check(CLI::IsMember(precisions));
  command.add_option("--quantize", quantize, "Store the weights of matrix products in this type")
      ->check(
          CLI::IsMember(std::vector<std::string>(kEncodingNames.begin(), kEncodingNames.end())));
  command
      .add_option("--weights-from", weightsFrom,
                  "Take weights from this safetensors file or folder; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--tuning", tuning, "Use the schedules in this file from `ingot tune`");
  command.add_option("--mesh", mesh, "The ranks that run the library, such as tp=2 or dp=2,tp=4");
  command.add_option("--shard", shard, "Divide the model among the ranks by this plan, or auto");
  command.add_option("--custom-ops", customOps, "Link in the operators that this file declares");
  command.add_flag("--no-fuse", noFuse, "Give every operation a kernel of its own");
  command.add_flag("--no-functionalize", noFunctionalize,
                   "Keep each mutation in its place, and all dead and repeated operators");
  command.add_flag("--dce", dce, "Remove dead operators even so");
  command.add_flag("--cse", cse, "Merge repeated operators even so");
  command.add_option("--numerics", numerics, "fast (the default), or eager to round as eager does")
      ->check(CLI::IsMember({"fast", "eager"}));
  command.add_option("-j,--jobs", jobs, "Threads to compile on (default: every core)")
      ->check(CLI::Range(1, 4096));
  training.declare(command);
}

Expected<CompileOptions> CompileArguments::resolve(StringRef output) const {
  CompileOptions options;
  if (Error error = parseEntries(archives).moveInto(options.entries))
    return error;
  for (const EntrySource &entry : options.entries)
    if (sys::fs::equivalent(entry.path, output))
      return badInput("the output would overwrite the archive " + entry.path);
  for (const std::string &input :
       concat<const std::string>(std::array{customOps, shard}, weightsFrom))
    if (sys::fs::equivalent(input, output))
      return badInput("the output would overwrite " + input);
  options.pipeline.fuse = !noFuse;
  options.pipeline.functionalize = !noFunctionalize;
  options.pipeline.dce = dce;
  options.pipeline.cse = cse;
  options.pipeline.numerics = numerics == "eager" ? Numerics::Eager : Numerics::Fast;
  options.pipeline.precision = precision.empty() ? Precision::Exported : precisions.at(precision);
  options.pipeline.quantize = parseEncoding(quantize);
  if (Error error =
          training.resolve(!options.pipeline.functionalize).moveInto(options.pipeline.training))
    return error;
  options.weightsFrom = weightsFrom;
  options.tuning = tuning;
  options.customOps = customOps;
  options.mesh = mesh;
  options.shard = shard;
  options.pipeline.shard = !shard.empty();
  if (options.pipeline.quantize && options.pipeline.shard)
    return badInput("--quantize cannot be combined with --shard");
  options.note = note;
  options.jobs = jobs;
  options.target = target;
  if (target.empty()) {
    options.target = defaultTarget();
    note("compiling for " + options.target + " (--target chooses another)");
  }
  return options;
}

} // namespace ingot::cli
