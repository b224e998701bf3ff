// `ingot explain`: gathers what is known of a model, for the page in explain/ to show.

#include "CompileArguments.h"
#include "Metadata.h"
#include "Profile.h"

#include "ingot/Archive/Stacks.h"
#include "ingot/Driver/TextFile.h"
#include "ingot/Support/Embedded.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

extern "C" const ingot::EmbeddedFile ingotExplainFiles[];

using namespace llvm;

namespace ingot::cli {
namespace {

struct Options {
  CompileArguments compile;
  std::string output, profile;
};

Expected<std::string> printed(const CompileOptions &compile, Stage stage) {
  std::string result;
  raw_string_ostream os(result);
  if (Error error = printStage(compile, stage, os))
    return error;
  return result;
}

/// Each CUDA kernel is a source of its own, which begins with its includes.
Json splitCuda(StringRef listing, const Json &kernels) {
  std::vector<std::string> sources;
  bool inIncludes = false;
  for (StringRef line : split(listing, '\n')) {
    const bool wasInIncludes = std::exchange(inIncludes, line.starts_with("#include"));
    if (sources.empty() || (inIncludes && !wasInIncludes))
      sources.emplace_back();
    sources.back() += line.str() + "\n";
  }
  Json code = Json::object();
  for (const Json &kernel : kernels) {
    const std::string symbol = text(kernel.at("symbol"));
    if (!code.contains(symbol))
      for (StringRef source : sources)
        if (source.contains(" " + symbol + "(") || source.contains("\n" + symbol + "("))
          code[symbol] = source.rtrim();
  }
  return code;
}

/// A CPU kernel is the functions whose names begin with its symbol.
Json splitLlvm(StringRef listing) {
  std::map<std::string, std::string> code;
  std::string *function = nullptr;
  for (StringRef line : split(listing, '\n')) {
    if (line.starts_with("define "))
      function = &code[line.split('@').second.split('(').first.split('.').first.str()];
    if (function)
      *function += line.str() + (line == "}" ? "\n\n" : "\n");
    if (line == "}")
      function = nullptr;
  }
  return code;
}

/// Gives each node its `stack`, as indices into the page's `lines`.
Error addStacks(const CompileOptions &compile, Json &page) {
  std::map<std::pair<std::string, unsigned>, size_t> numbers;
  for (Json &entry : page["model"].at("entries")) {
    auto source =
        find_if(compile.entries, [&](auto &item) { return entry.at("name") == item.name; });
    auto archive = archive::Archive::open(
        (source == compile.entries.end() ? compile.entries.front() : *source).path);
    if (!archive)
      return archive.takeError();
    const archive::Stacks stacks = archive::readStacks(**archive);
    for (Json &node : entry.at("nodes")) {
      auto found = stacks.find({node.value("node", ""), node.value("source", "")});
      if (found == stacks.end())
        continue;
      for (const archive::Frame &frame : found->second) {
        auto [number, isNew] = numbers.try_emplace({frame.file.str(), frame.line}, numbers.size());
        if (isNew)
          page["lines"].push_back(
              {{"file", frame.file}, {"line", frame.line}, {"text", frame.text}});
        node["stack"].push_back(number->second);
      }
    }
  }
  return Error::success();
}

Error describeArchives(const Options &options, Json &page) {
  CompileArguments arguments = options.compile;
  if (arguments.target.empty() && page.contains("bench"))
    arguments.target = text(page["bench"].at("target"));
  CompileOptions compile;
  if (Error error = arguments.resolve(options.output).moveInto(compile))
    return error;
  if (StringRef(compile.target).contains(','))
    return badInput("explain shows one target at a time");
  compile.output = "libmodel.so";
  const bool isCpu = compile.target == "cpu";
  std::string metadata, listing;
  if (Error error = printed(compile, Stage::Metadata).moveInto(metadata))
    return error;
  compile.note = [](const Twine &) {};
  if (Error error = printed(compile, isCpu ? Stage::Llvm : Stage::Cuda).moveInto(listing))
    return error;
  page["model"] = Json::parse(metadata);
  page["title"] =
      join(map_range(compile.entries, [](auto &entry) { return sys::path::filename(entry.path); }),
           ", ");
  page["language"] = isCpu ? "LLVM IR" : "CUDA";
  page["code"] = isCpu ? splitLlvm(listing) : splitCuda(listing, page["model"].at("kernels"));
  return addStacks(compile, page);
}

Expected<Json> readProfile(const std::string &path) {
  constexpr size_t kMostMegabytes = 64;
  Expected<std::string> contents = readTextFile(path, kMostMegabytes);
  Expected<Json> bench = contents ? parseReport(*contents) : contents.takeError();
  if (!bench)
    return badInput("cannot use the profile " + path + ": " + toString(bench.takeError()));
  const Json::json_pointer format("/profile/format");
  if (!bench->contains(format) || bench->at(format) != kProfileFormat)
    return badInput(path + " is not what this version of `ingot bench --profile --json` prints");
  return bench;
}

Error matchProfile(const std::string &path, const Json &page) {
  const Json &bench = page.at("bench");
  const Json &kernels = page.at("model").at("kernels");
  for (const Json &timed : bench.at("profile").at("kernels")) {
    const size_t index = timed.at("kernel");
    if (index >= kernels.size() || kernels[index].at("symbol") != timed.at("symbol") ||
        bench.at("target") != page.at("model").at("target"))
      return badInput(path + " is the profile of another library: it has " +
                      text(timed.at("name")) + " for " + text(bench.at("target")) + " as kernel " +
                      Twine(index) + "\n  note: give explain the flags that compile had");
  }
  return Error::success();
}

/// JSON in which no text can end the element that holds it.
std::string embed(const Json &page) {
  std::string result;
  for (const char c : page.dump(-1, ' ', false, Json::error_handler_t::replace))
    result += c == '<' ? "\\u003c" : std::string(1, c);
  return result;
}

StringRef embedded(StringRef name) {
  const EmbeddedFile *file = ingotExplainFiles;
  while (file->name != name)
    ++file;
  return file->contents();
}

/// A line of page.html that reads `@include NAME` stands for that file.
void printPage(const Json &page, raw_ostream &os) {
  for (StringRef line : split(embedded("page.html").rtrim(), '\n')) {
    if (StringRef name = line.ltrim(); !name.consume_front("@include "))
      os << line << '\n';
    else if (name == "data")
      os << embed(page) << '\n';
    else
      os << embedded(name);
  }
}

Error run(const Options &options) try {
  const std::string &first = options.compile.archives.front();
  Json page = {{"lines", Json::array()}, {"code", Json::object()}};
  if (sys::fs::equivalent(options.profile, options.output))
    return badInput("the output would overwrite " + options.profile);
  if (!options.profile.empty())
    if (Error error = readProfile(options.profile).moveInto(page["bench"]))
      return error;
  if (options.compile.archives.size() == 1 && isLibrary(first)) {
    if (sys::fs::equivalent(first, options.output))
      return badInput("the output would overwrite the library " + first);
    if (Error error = describeLibrary(first).moveInto(page["model"]))
      return error;
    if (!page["model"].at("entries").at(0).contains("nodes"))
      return badInput(first + " is from a version of ingot that kept no graph; compile it again");
    page["title"] = sys::path::filename(first);
    note("a library holds neither source text nor generated code; explain its archive to see them");
  } else if (Error error = describeArchives(options, page)) {
    return error;
  }
  if (!options.profile.empty())
    if (Error error = matchProfile(options.profile, page))
      return error;

  if (Error error = writeFile(options.output, [&](raw_ostream &os) {
        printPage(page, os);
        return Error::success();
      }))
    return error;
  if (options.output != "-")
    note("wrote " + options.output);
  return Error::success();
} catch (const Json::exception &problem) {
  return badInput(Twine("the metadata or the profile is damaged: ") + problem.what());
}

} // namespace

Action defineExplain(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->compile.declare(command);
  command.get_option("archives")->description("As for compile, or else one library");
  options->output = "explain.html";
  command.add_option("-o,--output", options->output, "The page (default: explain.html)");
  command.add_option("--profile", options->profile,
                     "The output of `ingot bench --profile --json`, for the kernels' times");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
