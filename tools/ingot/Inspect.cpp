// `ingot inspect`

#include "Commands.h"
#include "Metadata.h"
#include "Sharding.h"

#include "ingot/Archive/Description.h"
#include "ingot/Link/Metadata.h"
#include "ingot/Passes/External.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::cli {
namespace {

using Table = std::vector<std::vector<std::string>>;

struct Options {
  std::string path;
  bool json = false, all = false, fragments = false;
};

// An archive is described with the keys of a library's metadata, so one printer serves both.

Json toJson(const archive::Description::Tensor &tensor) {
  Json shape = Json::array();
  for (const std::string &size : tensor.shape) {
    int64_t fixed;
    shape.push_back(to_integer(size, fixed, 10) ? Json(fixed) : Json(size));
  }
  return {{"name", tensor.name}, {"dtype", tensor.dtype}, {"shape", shape}};
}

Json toJson(const archive::Description &archive) {
  Json entry = {{"name", "forward"},        {"inputs", Json::array()},
                {"outputs", Json::array()}, {"constants", Json::array()},
                {"symbols", Json::array()}, {"guards", archive.guards}};
  for (const auto &input : archive.inputs)
    entry["inputs"].push_back(toJson(input));
  for (const auto &output : archive.outputs)
    entry["outputs"].push_back(toJson(output));
  for (const auto &[name, literal] : archive.constantInputs)
    entry["constants"].push_back({{"name", name}, {"value", literal}});
  for (const auto &symbol : archive.symbols)
    entry["symbols"].push_back({{"name", symbol.name},
                                {"min", symbol.min},
                                {"max", symbol.max ? Json(*symbol.max) : Json()}});

  Json weights = Json::array(), operators = Json::array();
  for (const auto &weight : archive.weights) {
    weights.push_back(toJson(weight));
    weights.back().update({{"kind", weight.kind}, {"bytes", weight.bytes}});
  }
  for (const auto &op : archive.operators)
    operators.push_back({{"name", op.name}, {"calls", op.calls}, {"supported", op.supported}});
  return {{"format", kJsonFormat},
          {"torch_version", archive.torchVersion},
          {"schema_version", archive.schemaVersion},
          {"weight_bytes", archive.weightBytes},
          {"entries", Json::array({entry})},
          {"weights", weights},
          {"operators", operators}};
}

Expected<Json> describeArchive(StringRef path) {
  declareCollectives();
  auto opened = archive::Archive::open(path);
  if (!opened)
    return opened.takeError();
  Expected<archive::Description> description = archive::describe(**opened);
  if (!description)
    return description.takeError();
  return toJson(*description);
}

void printEntry(const Json &entry) {
  Table rows;
  for (const Json &input : entry.at("inputs"))
    rows.push_back({"input", text(input.at("name")), typeText(input)});
  for (const Json &constant : entry.value("constants", Json::array()))
    rows.push_back({"constant", text(constant.at("name")), text(constant.at("value"))});
  for (const Json &output : entry.at("outputs"))
    rows.push_back({"output", text(output.at("name")), typeText(output)});
  for (const Json &symbol : entry.at("symbols"))
    rows.push_back({"size", text(symbol.at("name")), rangeText(symbol)});
  for (const Json &guard : entry.at("guards"))
    rows.push_back({"guard", "", text(guard)});
  if (entry.contains("workspace"))
    rows.push_back({"workspace", "", bytesText(entry.at("workspace"))});
  outs() << "\nentry " << text(entry.at("name")) << '\n';
  printTable(rows);
}

void printTensors(StringRef title, const Json &tensors, const Json &bytes, bool list) {
  outs() << formatv("\n{0}: {1} tensors, {2}\n", title, tensors.size(), bytesText(bytes));
  Table rows;
  for (const Json &tensor : tensors)
    rows.push_back({text(tensor.at("name")), typeText(tensor), bytesText(tensor.at("bytes"))});
  if (list)
    printTable(rows);
}

void printOperators(const Json &operators, bool all) {
  outs() << formatv("\noperators: {0}\n", operators.size());
  Table rows;
  for (const Json &op : operators)
    if (bool supported = op.at("supported"); all || !supported)
      rows.push_back({text(op.at("name")), text(op.at("calls")), supported ? "" : "not supported"});
  printTable(rows);
}

void printKernels(const Json &kernels, bool all) {
  outs() << formatv("\nkernels: {0} launches\n", kernels.size());
  Table rows;
  std::map<std::string, int> kinds;
  for (const Json &kernel : kernels) {
    ++kinds[text(kernel.at("kind"))];
    rows.push_back({text(kernel.at("kind")), text(kernel.at("name")), kernel.value("module", "")});
  }
  if (!all) {
    rows.clear();
    for (const auto &[kind, count] : kinds)
      rows.push_back({kind, std::to_string(count)});
  }
  printTable(rows);
}

void printFragments(const Json &kernels) {
  for (auto [index, kernel] : enumerate(kernels)) {
    const std::string module = kernel.value("module", "");
    outs() << formatv("{0}kernel {1}: {2}{3}\n", index ? "\n" : "", index, text(kernel.at("name")),
                      module.empty() ? "" : " in " + printable(module));
    SetVector<StringRef> sources;
    for (const Json &origin : kernel.at("origins"))
      sources.insert(origin.at("source").get_ref<const std::string &>());
    sources.remove("");
    if (!sources.empty())
      outs() << "  # from " << printable(join(sources, ", ")) << '\n';
    for (const Json &producer : kernel.value("producers", Json::array()))
      outs() << formatv("  # not fused with kernel {0}: {1}\n", text(producer.at("kernel")),
                        text(producer.at("reason")));
    const std::string fragment = kernel.value("fragment", "");
    for (StringRef line : split(fragment, '\n'))
      if (!line.empty())
        outs() << "  " << printable(line) << '\n';
  }
}

/// What `forward` leaves for `backward`, and what `backward` computes again.
void printTraining(const Json &info, bool all) {
  const Json &training = info.at("training"), &bytes = info.at("saved_bytes");
  outs() << formatv(
      "\ntraining: {0} tensors saved, {1}; {2} recomputed\n", training.at("saved").size(),
      bytes.is_null() ? "of unbounded size" : bytesText(bytes), training.at("recomputed").size());
  Table rows;
  for (const char *kind : {"saved", "recomputed"})
    for (const Json &value : training.at(kind)) {
      const Json origin = value.at("origins").empty() ? Json::object() : value.at("origins").back();
      rows.push_back({kind, origin.value("node", ""), typeText(value), bytesText(value.at("bytes")),
                      origin.value("module", "")});
    }
  if (all)
    printTable(rows);
}

void printSummary(const Json &info, bool isLibrary, bool all) {
  if (isLibrary)
    outs() << formatv("library {0} for {1}, compiled by ingot {2}\n", text(info.at("name")),
                      text(info.at("target")), text(info.at("compiler_version")));
  else
    outs() << formatv("archive from torch {0}, schema {1}\n", text(info.at("torch_version")),
                      text(info.at("schema_version")));
  for (const Json &entry : info.at("entries"))
    printEntry(entry);
  printTensors("weights", info.at("weights"), info.at("weight_bytes"), all);
  if (!isLibrary)
    return printOperators(info.at("operators"), all);
  if (info.contains("quantized"))
    outs() << formatv("  {0} parameters are quantized to {1}\n",
                      info.at("quantized").at("weights").size(),
                      text(info.at("quantized").at("encoding")));
  if (!info.at("state").empty())
    printTensors("state", info.at("state"), info.at("state_bytes"), all);
  if (info.contains("training"))
    printTraining(info, all);
  printKernels(info.at("kernels"), all);
  printSharding(info, all);
}

Error run(const Options &options) try {
  const bool isLibrary = cli::isLibrary(options.path);
  if (options.fragments && !isLibrary)
    return badInput("only a library has kernels; compile " + options.path + " first");
  Expected<Json> info = isLibrary ? describeLibrary(options.path) : describeArchive(options.path);
  if (!info)
    return info.takeError();
  if (const auto header =
          isLibrary ? findStaleHeader(options.path, info->value("fingerprint", "")) : std::nullopt)
    note(*header + " is from another compile than " + options.path);
  if (options.json)
    outs() << jsonText(*info);
  else if (options.fragments)
    printFragments(info->at("kernels"));
  else
    printSummary(*info, isLibrary, options.all);
  return Error::success();
} catch (const Json::exception &problem) {
  return badInput(options.path + ": its metadata is damaged: " + problem.what());
}

} // namespace

Action defineInspect(CLI::App &command) {
  auto options = std::make_shared<Options>();
  command.add_option("file", options->path, "A .pt2 archive or a compiled library")->required();
  command.add_flag("--all", options->all, "List every weight, and every operator or kernel");
  command.add_flag("--fragments", options->fragments, "Print the nodes that each kernel computes");
  command.add_flag("--json", options->json, "Print everything as JSON");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
