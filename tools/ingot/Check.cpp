// `ingot check`

#include "Golden.h"
#include "Metadata.h"
#include "Session.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace ingot::cli {
namespace {

/// The exit status that only this command has.
constexpr auto kDiffers = static_cast<Fault>(1);
constexpr const char *kOwnSource = "the library";

struct Options {
  SessionOptions session;
  std::string folder, only, junit;
  bool update = false;
  // These describe a case to record.
  std::string name, after, expected, precise, source;
  std::vector<std::string> shapes;
  std::optional<double> rtol, atol;

  bool describesCase() const {
    return !session.inputs.empty() || !session.entry.empty() || !shapes.empty() || !name.empty() ||
           !after.empty() || !expected.empty();
  }
};

struct Verdict {
  enum Kind { Same, Differs, NotRun } kind;
  std::string name, path, detail;
};

/// A recorded call, made again.
struct Outcome {
  GoldenCase golden;
  std::vector<HostTensor> results;
  /// Why the library refused the call, which is a finding and no failure of the command.
  std::string refusal;
};

std::string escapeXml(StringRef raw) {
  std::string result;
  raw_string_ostream os(result);
  printHTMLEscaped(printableLines(raw), os);
  return result;
}

void printJunit(StringRef suite, ArrayRef<Verdict> verdicts, raw_ostream &os) {
  auto count = [&](Verdict::Kind kind) {
    return count_if(verdicts, [&](const Verdict &verdict) { return verdict.kind == kind; });
  };
  os << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
     << formatv("<testsuite name=\"{0}\" tests=\"{1}\" failures=\"{2}\" errors=\"{3}\">\n",
                escapeXml(suite), verdicts.size(), count(Verdict::Differs), count(Verdict::NotRun));
  for (const Verdict &verdict : verdicts) {
    os << formatv("  <testcase classname=\"{0}\" name=\"{1}\" file=\"{2}\">", escapeXml(suite),
                  escapeXml(verdict.name), escapeXml(verdict.path));
    if (verdict.kind != Verdict::Same)
      os << formatv("<{0} message=\"{1}\">{2}</{0}>",
                    verdict.kind == Verdict::Differs ? "failure" : "error",
                    verdict.kind == Verdict::Differs ? "differs from its golden file" : "not run",
                    escapeXml(verdict.detail));
    os << "</testcase>\n";
  }
  os << "</testsuite>\n</testsuites>\n";
}

class Checker {
public:
  Checker(const Options &options, Json metadata)
      : options(options), metadata(std::move(metadata)), folder(options.folder),
        target(text(this->metadata.at("target"))), structurePath(folder.structurePath(target)) {
    if (options.only != "structure")
      names = folder.listCases();
  }

  Error check() {
    const bool hasStructure = options.only != "numerics" && sys::fs::exists(structurePath);
    if (!hasStructure && names.empty())
      return badInput(formatv("{0} has no golden {1} for this library; --update records {2}",
                              options.folder, options.only.empty() ? "files" : options.only,
                              options.only == "structure" ? "it" : "them"));
    if (options.only.empty() && !hasStructure)
      note("checking only numerics, as there is no " + structurePath);
    if (options.only.empty() && names.empty())
      note("checking only structure, as " + options.folder + " has no recorded call");

    if (hasStructure) {
      Expected<std::string> diff = folder.compareStructure(target, describeStructure(metadata));
      if (!diff)
        return diff.takeError();
      judge("structure", structurePath, *diff);
    }
    return conclude(checkCases());
  }

  Error update() {
    if (std::error_code code = sys::fs::create_directories(options.folder))
      return makeError(code == std::errc::not_a_directory ? Fault::BadInput : Fault::Environment,
                       "cannot make the folder " + options.folder + ": " + code.message());
    if (options.only != "structure")
      if (Error error = updateCases())
        return error;
    if (options.only == "numerics")
      return Error::success();
    const std::string structure = describeStructure(metadata);
    if (expectedToOptional(folder.compareStructure(target, structure)) == "")
      return Error::success();
    return announce(structurePath, writeFile(structurePath, structure));
  }

private:
  static Error announce(StringRef path, Error error) {
    if (!error)
      outs() << "wrote " << printable(path) << '\n';
    return error;
  }

  void judge(const std::string &name, const std::string &path, const std::string &difference) {
    verdicts.push_back(
        {difference.empty() ? Verdict::Same : Verdict::Differs, name, path, difference});
    if (difference.empty())
      outs() << "ok       " << printable(name) << '\n';
    else
      outs() << "DIFFERS  " << printable(name + ", from " + path) << '\n'
             << printableLines(difference);
  }

  /// A difference outranks a missing GPU, so that a machine without one still fails on structure.
  Error conclude(Error failure) {
    const size_t checked = verdicts.size();
    const size_t differing =
        count_if(verdicts, [](const Verdict &verdict) { return verdict.kind == Verdict::Differs; });
    if (failure)
      verdicts.push_back(
          {Verdict::NotRun, "numerics", options.folder, toStringWithoutConsuming(failure)});
    if (!options.junit.empty())
      if (Error error = writeFile(options.junit, [&](raw_ostream &os) {
            printJunit(text(metadata.at("name")), verdicts, os);
            return Error::success();
          }))
        return joinErrors(std::move(failure), std::move(error));
    outs().flush();
    if (differing == 0)
      return failure;
    if (failure)
      note("numerics were not all checked: " + toString(std::move(failure)));
    return makeError(kDiffers, formatv("{0} of {1} checks failed; if the change is meant, "
                                       "run again with --update",
                                       differing, checked));
  }

  Error checkCases() {
    for (const std::string &name : names) {
      Expected<Outcome> outcome = rerun(name);
      if (!outcome)
        return outcome.takeError();
      judge("case " + name, folder.casePath(name),
            outcome->refusal.empty() ? outcome->golden.compare(outcome->results)
                                     : "the call fails: " + outcome->refusal + "\n");
    }
    return Error::success();
  }

  Error updateCases() {
    if (Error error = Session::peek(options.session).moveInto(session))
      return error;
    if (options.describesCase())
      return record(options.session.entry);
    if (names.empty())
      for (const Json &entry : metadata.at("entries")) {
        if (Error error = record(text(entry.at("name"))))
          return error;
        // The entries after `forward` need what it saved, which no generated input stands for.
        if (metadata.contains("training"))
          break;
      }
    for (const std::string &name : names)
      if (Error error = refresh(name))
        return error;
    return Error::success();
  }

  /// Rewrites a case's results, unless they still hold: noise must not churn the files.
  Error refresh(const std::string &name) {
    Expected<Outcome> outcome = rerun(name);
    if (!outcome)
      return outcome.takeError();
    auto &[golden, results, refusal] = *outcome;
    if (!refusal.empty())
      return badInput(formatv("the inputs in {0} no longer fit: {1}\n  note: delete that file, or "
                              "record it anew with --case {2}",
                              folder.casePath(name), refusal, name));
    if (golden.compare(results).empty() && !options.rtol && !options.atol)
      return Error::success();
    if (golden.source != kOwnSource)
      note(formatv("the results of case {0} came from {1}, and are now the library's own", name,
                   golden.source));
    golden.source = kOwnSource;
    return save(name, golden, std::move(results));
  }

  Error record(StringRef entry) {
    if (!options.after.empty() && !isCaseName(options.after))
      return badInput("'" + options.after + "' is not the name of a case");
    if (Error error = session->chooseEntry(entry))
      return error;
    const std::string name = options.name.empty() ? session->entry().name : options.name;
    if (!isCaseName(name))
      return badInput("the name of a case may hold letters, digits, '_', '-' and, after the first, "
                      "'.', unlike '" +
                      name + "'");
    std::vector<GoldenCase> calls;
    if (!options.after.empty())
      if (Error error = readHistory(options.after, name).moveInto(calls))
        return error;
    GoldenCase &golden = calls.emplace_back(session->entry().name, options.after, kOwnSource);
    const std::vector<std::string> &files = options.session.inputs;
    if (Error error =
            (files.empty() ? session->makeInputs(options.shapes) : session->readInputs(files))
                .moveInto(golden.inputs))
      return error;

    if (options.expected.empty())
      if (Error error = start())
        return error;
    Expected<std::vector<HostTensor>> results =
        options.expected.empty() ? replay(calls) : readTensors(options.expected);
    if (!results)
      return results.takeError();
    if (results->empty())
      return badInput("the call has no result to record");
    if (!options.expected.empty())
      golden.source = options.source.empty() ? sys::path::filename(options.expected)
                                             : StringRef(options.source);
    if (results->front().name.empty())
      results->front().name = "output_0";
    return save(name, golden, std::move(*results));
  }

  /// A tolerance that was edited by hand outlives the values.
  Error save(const std::string &name, GoldenCase &golden, std::vector<HostTensor> results) {
    const std::vector<GoldenResult> earlier = std::exchange(golden.results, {});
    std::vector<HostTensor> precise;
    if (!options.precise.empty())
      if (Error error = readTensors(options.precise).moveInto(precise))
        return error;
    if (precise.size() == 1 && precise.front().name.empty())
      precise.front().name = "output_0";
    for (HostTensor &tensor : results) {
      // These bytes are the library's own business, and include padding.
      if (metadata.contains("training") && tensor.name == "saved")
        continue;
      auto same = find_if(earlier, [&](const GoldenResult &old) {
        return old.tensor.name == tensor.name && old.tensor.dtype == tensor.dtype;
      });
      Tolerance tolerance = same == earlier.end() ? Tolerance::suitedTo(tensor) : same->tolerance;
      for (const HostTensor &reference : precise)
        if (reference.name == tensor.name)
          tolerance.admit(tensor, reference);
      golden.results.push_back(
          {std::move(tensor),
           {options.rtol.value_or(tolerance.rtol), options.atol.value_or(tolerance.atol)}});
    }
    return announce(folder.casePath(name), folder.writeCase(name, golden));
  }

  /// The calls that lead up to case `name`, and then its own. `next` is to come after them.
  Expected<std::vector<GoldenCase>> readHistory(std::string name, StringRef next = "") const {
    std::vector<GoldenCase> calls;
    for (std::set<std::string> seen{next.str()}; !name.empty(); name = calls.back().after) {
      if (!seen.insert(name).second)
        return badInput("the case '" + name + "' comes after itself");
      if (Error error = folder.readCase(name).moveInto(calls.emplace_back()))
        return error;
    }
    std::ranges::reverse(calls);
    return calls;
  }

  /// Makes the library ready for a call on fresh state.
  Error start() {
    if (!session)
      if (Error error = Session::peek(options.session).moveInto(session))
        return error;
    return session->handle() ? session->resetState(options.session)
                             : session->start(options.session);
  }

  Expected<Outcome> rerun(const std::string &name) {
    std::vector<GoldenCase> calls;
    if (Error error = readHistory(name).moveInto(calls))
      return error;
    if (Error error = start())
      return error;
    Outcome outcome;
    if (Error error = handleErrors(replay(calls).moveInto(outcome.results),
                                   [&](std::unique_ptr<UserError> cause) -> Error {
                                     if (cause->fault != Fault::BadInput)
                                       return Error(std::move(cause));
                                     outcome.refusal = cause->text;
                                     return Error::success();
                                   }))
      return error;
    outcome.golden = std::move(calls.back());
    return outcome;
  }

  /// Makes the calls, after `start`, and returns the results of the last.
  Expected<std::vector<HostTensor>> replay(ArrayRef<GoldenCase> calls) {
    for (const GoldenCase &call : calls) {
      if (Error error = session->chooseEntry(call.entry))
        return error;
      std::vector<HostTensor> inputs;
      for (const ingot_tensor_info *info : session->inputInfos()) {
        auto found = find_if(call.inputs, [&](auto &input) { return input.name == info->name; });
        if (found == call.inputs.end())
          return badInput("the input '" + Twine(info->name) + "' was not recorded");
        inputs.push_back(*found);
      }
      if (Error error = session->bind(std::move(inputs)))
        return error;
      if (Error error = session->run())
        return error;
    }
    std::vector<HostTensor> results, mutations;
    if (Error error = session->readOutputs().moveInto(results))
      return error;
    if (Error error = session->readMutations().moveInto(mutations))
      return error;
    std::ranges::move(mutations, std::back_inserter(results));
    return results;
  }

  const Options &options;
  const Json metadata;
  const GoldenFolder folder;
  const std::string target, structurePath;
  std::vector<std::string> names;
  std::unique_ptr<Session> session;
  std::vector<Verdict> verdicts;
};

Error run(const Options &options) try {
  const char *variable = std::getenv("INGOT_UPDATE_GOLDEN");
  const bool update = options.update || (variable && *variable && StringRef(variable) != "0");
  if (!update && (options.describesCase() || options.rtol || options.atol))
    return badInput("inputs and tolerances are read from the golden files; give --update to record "
                    "others");
  if (options.only == "structure" && options.describesCase())
    return badInput("--only structure records no call, so it takes no inputs");
  Expected<Json> metadata = describeLibrary(options.session.library);
  if (!metadata)
    return metadata.takeError();
  Checker checker(options, std::move(*metadata));
  return update ? checker.update() : checker.check();
} catch (const Json::exception &problem) {
  return badInput(options.session.library + ": its metadata is damaged: " + problem.what());
}

} // namespace

Action defineCheck(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->session.declare(command);
  command.add_option("-g,--golden", options->folder, "The folder of golden files")->required();
  command.add_option("--only", options->only, "Leave the other part out; structure needs no GPU")
      ->check(CLI::IsMember({"structure", "numerics"}));
  command.add_option("--junit", options->junit, "Also write the verdicts to this file, as XML");
  command.add_flag("-u,--update", options->update, "Write the golden files instead");

  const std::string group = "Recording a call, with --update";
  auto add = [&](const char *flag, auto &value, const char *help) {
    return command.add_option(flag, value, help)->group(group);
  };
  for (const char *flag : {"--input", "--entry"})
    command.get_option(flag)->group(group);
  add("--shape", options->shapes, "The sizes of a generated input, as in ids=8x128")
      ->allow_extra_args(false)
      ->excludes("--input");
  add("--case", options->name, "Its name (default: the entry point's)");
  add("--after", options->after, "The case whose state it starts from (default: fresh state)");
  add("--expected", options->expected, "A file with its results (default: run the library)")
      ->needs("--input");
  add("--precise", options->precise, "The same in a wider type; the gap widens the tolerances")
      ->needs("--expected");
  add("--source", options->source, "What computed those results, in words")->needs("--expected");
  add("--rtol", options->rtol, "The relative tolerance")->check(CLI::NonNegativeNumber);
  add("--atol", options->atol, "The absolute tolerance")->check(CLI::NonNegativeNumber);
  return [options] { return run(*options); };
}

} // namespace ingot::cli
