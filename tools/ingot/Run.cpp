// `ingot run`

#include "Output.h"
#include "Session.h"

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
  if (Error error = session->readInputs(options.session.inputs).moveInto(inputs))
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
  return writeFile(options.output,
                   [&](raw_ostream &os) { return writeTensors(options.output, results, os); });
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
