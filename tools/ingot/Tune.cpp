// `ingot tune`: compiles a lazy library, calls each entry point once, and saves what it chose.

#include "CompileArguments.h"
#include "Metadata.h"
#include "Session.h"

#include "ingot/Driver/JsonFile.h"
#include "ingot/Driver/TextFile.h"
#include "ingot/Support/Progress.h"
#include "ingot/Support/Temporary.h"
#include "ingot/Target/CUDA/Toolkit.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot::cli {
namespace {

struct Options {
  CompileArguments compile;
  SessionOptions session;
  std::vector<std::string> shapes;
  std::string output = "-";
};

Expected<std::vector<HostTensor>> inputsFor(const Session &session, const Options &options) {
  if (!options.session.inputs.empty())
    return session.readInputs(options.session.inputs);
  // Entry points often name their inputs alike, and a shape is meant for those that leave it open.
  std::vector<std::string> shapes = options.shapes;
  if (session.info().num_entries > 1 && options.session.entry.empty())
    erase_if(shapes, [&](StringRef shape) {
      return none_of(session.inputInfos(), [&](const ingot_tensor_info *input) {
        return input->name == shape.split('=').first &&
               is_contained(ArrayRef(input->shape, input->ndim), -1);
      });
    });
  return session.makeInputs(shapes);
}

/// The tuning file of one entry point.
Expected<Json> tuneEntry(const Options &options, const SessionOptions &which) {
  std::unique_ptr<Session> session;
  std::vector<HostTensor> inputs;
  if (Error error = Session::open(which).moveInto(session))
    return error;
  if (Error error = inputsFor(*session, options).moveInto(inputs))
    return error;
  if (Error error = session->bind(std::move(inputs)))
    return error;
  note("tuning " + which.entry);
  if (Error error = session->run())
    return error;

  std::string text;
  size_t length = 0;
  ingot_error failure;
  do {
    text.resize(length);
    if (ingot_tuning(session->handle(), text.data(), text.size() + 1, &length, &failure))
      return makeError(Fault::Environment, failure.message);
  } while (length != text.size());
  return Json::parse(text);
}

/// Adds the choices of `more`. One that `file` has otherwise was no longer a candidate.
void merge(Json &file, const Json &more) {
  if (file.is_null()) {
    file = more;
    return;
  }
  Json &choices = file["choices"];
  for (const Json &choice : more["choices"]) {
    const auto known = find_if(choices, [&](const Json &other) {
      return other["target"] == choice["target"] && other["problem"] == choice["problem"];
    });
    if (known == choices.end())
      choices.push_back(choice);
    else if ((*known)["schedule"] != choice["schedule"])
      *known = choice;
  }
}

void summarize(StringRef entry, const Json &choices) {
  size_t changed = 0;
  double saved = 0;
  for (const Json &choice : choices) {
    changed += choice["schedule"] != choice["untuned"];
    saved += choice["saved_us"].get<double>();
  }
  note(formatv("{0}: {1} of {2} problems have a faster schedule, which saves {3:f1} us a call",
               entry, changed, choices.size(), saved));
}

Error run(const Options &options) {
  CompileOptions compile;
  if (Error error = options.compile.resolve(options.output).moveInto(compile))
    return error;
  if (defaultTarget() == "cpu")
    return makeError(Fault::Environment,
                     "tuning measures kernels on a GPU, and there is none here");
  if (Error error = cuda::loadNvrtc())
    return error;

  if (Error error = checkWritable(options.output))
    return error;

  std::unique_ptr<TemporaryPath> folder;
  if (Error error = makeTemporaryFolder().moveInto(folder))
    return error;
  compile.output = folder->str() + "/libtuned.so";
  compile.lazy = true;
  compile.note = [](const Twine &) {};
  if (Error error = compileLibrary(compile))
    return error;

  Json file;
  if (!compile.tuning.empty()) {
    Expected<std::string> text = readTextFile(compile.tuning, kMostJsonMegabytes);
    if (Error error = text ? parseReport(*text).moveInto(file) : text.takeError())
      return badInput("cannot read " + compile.tuning + " again: " + toString(std::move(error)));
  }

  // Cubins may come from the cache, but every time is measured afresh.
  setenv("INGOT_RETUNE", "1", /*overwrite=*/1);
  if (!options.session.entry.empty())
    compile.entries = {{options.session.entry, ""}};
  for (const EntrySource &entry : compile.entries) {
    SessionOptions which = options.session;
    which.library = compile.output;
    which.entry = entry.name;
    const Progress progress("tuning " + entry.name);
    Expected<Json> tuned = tuneEntry(options, which);
    if (!tuned)
      return tuned.takeError();
    summarize(entry.name, (*tuned)["choices"]);
    merge(file, *tuned);
  }

  return writeFile(options.output, jsonText(file));
}

} // namespace

Action defineTune(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->compile.declare(command);
  // Ranks that tuned themselves would fall out of step.
  for (const char *flag : {"--mesh", "--shard"})
    command.remove_option(command.get_option(flag));
  command.get_option("--tuning")->description("Keep the choices in this file, and tune the rest");
  command.add_option("-o,--output", options->output, "The tuning file (default: stdout)");
  command
      .add_option("-i,--input", options->session.inputs,
                  "Tensors to tune on, as for `ingot run` (default: generated ones)")
      ->allow_extra_args(false);
  command
      .add_option("--shape", options->shapes,
                  "The sizes of a generated input, as in ids=8x128; may be repeated")
      ->allow_extra_args(false)
      ->excludes("--input");
  command.add_option("--entry", options->session.entry, "Tune this entry point only");
  command.add_option("--device", options->session.device, "The GPU's ordinal (default: 0)")
      ->check(CLI::Range(0, 4096));
  return [options] { return run(*options); };
}

} // namespace ingot::cli
