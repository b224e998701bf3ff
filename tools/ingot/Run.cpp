// `ingot run`

#include "Output.h"
#include "Session.h"
#include "Sharding.h"

using namespace llvm;

namespace ingot::cli {
namespace {

struct Options {
  SessionOptions session;
  std::string output;
  bool mutations = false;
};

Error run(const Options &options) {
  std::unique_ptr<Session> session;
  std::vector<HostTensor> inputs, results;
  if (Error error = Session::open(options.session).moveInto(session))
    return error;
  const std::string output = forRank(options.output, session->rank());
  if (output == options.output &&
      hasLocalResults(Json::parse(session->info().metadata), session->entry().name))
    return badInput(
        "each rank has its own part of the results, so put {rank} in the output's name");
  std::vector<std::string> sources;
  for (const std::string &source : options.session.inputs)
    sources.push_back(forRank(source, session->rank()));
  if (Error error = session->readInputs(sources).moveInto(inputs))
    return error;
  if (Error error = session->bind(std::move(inputs)))
    return error;
  if (Error error = session->run())
    return error;
  if (Error error = session->readOutputs().moveInto(results))
    return error;
  if (options.mutations) {
    Expected<std::vector<HostTensor>> mutated = session->readMutations();
    if (!mutated)
      return mutated.takeError();
    std::ranges::move(*mutated, std::back_inserter(results));
  }
  return writeFile(output, [&](raw_ostream &os) { return writeTensors(output, results, os); });
}

} // namespace

Action defineRun(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->session.declare(command);
  command.add_option("-o,--output", options->output, "A .safetensors, .npz or .npy file to write")
      ->required();
  command.add_flag("--mutations", options->mutations,
                   "Also write the inputs that the model changed, and its state as state.NAME");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
