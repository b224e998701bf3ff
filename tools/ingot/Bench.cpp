// `ingot bench`

#include "Profile.h"

#include "llvm/Support/FormatVariadic.h"

#include <chrono>

using namespace llvm;

namespace ingot::cli {
namespace {

/// Long enough to hide the cost of synchronizing and of reading the clock.
constexpr double kSecondsPerRound = 0.05;

struct Options {
  SessionOptions session;
  std::vector<std::string> shapes;
  int rounds = 9;
  int calls = 0;
  bool json = false, profile = false;
};

using Clock = std::chrono::steady_clock;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The median time that a call holds its thread, while a GPU is still busy with the one before.
Expected<double> hostSeconds(Session &session) {
  std::vector<double> times(51);
  for (double &time : times) {
    if (Error error = session.queue(1))
      return error;
    auto start = Clock::now();
    if (Error error = session.queue(1))
      return error;
    time = secondsSince(start);
    if (Error error = session.run(0))
      return error;
  }
  sort(times);
  return times[times.size() / 2];
}

Expected<double> secondsPerCall(Session &session, int64_t calls) {
  auto start = Clock::now();
  if (Error error = session.run(calls))
    return error;
  return secondsSince(start) / double(calls);
}

Error run(const Options &options) {
  std::unique_ptr<Session> session;
  std::vector<HostTensor> inputs;
  const auto start = Clock::now();
  if (Error error = Session::open(options.session).moveInto(session))
    return error;
  const double load = secondsSince(start);
  const std::vector<std::string> &files = options.session.inputs;
  if (Error error =
          (files.empty() ? session->makeInputs(options.shapes) : session->readInputs(files))
              .moveInto(inputs))
    return error;
  if (Error error = session->bind(std::move(inputs)))
    return error;

  // The first calls allocate the workspace, touch the weights and build the CUDA graph.
  double first = 0, warm = 0;
  for (double *seconds : {&first, &warm, &warm})
    if (Error error = secondsPerCall(*session, 1).moveInto(*seconds))
      return error;
  int64_t calls = options.calls ? options.calls : int64_t(std::ceil(kSecondsPerRound / warm));

  std::vector<double> times(options.rounds);
  for (double &time : times)
    if (Error error = secondsPerCall(*session, calls).moveInto(time))
      return error;
  sort(times);
  double median = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  // On a CPU, the calling thread does the work.
  double host = median;
  if (session->info().device_type != kDLCPU)
    if (Error error = hostSeconds(*session).moveInto(host))
      return error;

  Json result = {{"format", kJsonFormat},
                 {"entry", session->entry().name},
                 {"target", session->info().target},
                 {"rounds", options.rounds},
                 {"calls", calls},
                 {"median_ms", 1e3 * median},
                 {"min_ms", 1e3 * times.front()},
                 {"max_ms", 1e3 * times.back()},
                 {"first_call_ms", 1e3 * first},
                 {"host_ms", 1e3 * host},
                 {"load_ms", 1e3 * load}};
  if (options.profile)
    if (Error error =
            profileKernels(*session, options.session, options.rounds).moveInto(result["profile"]))
      return error;
  if (options.json) {
    outs() << jsonText(result);
    return Error::success();
  }
  outs() << formatv(
      "{0} on {1}: {2:f4} ms per call (median of {3} rounds of {4} calls; "
      "min {5:f4}, max {6:f4}, first call {7:f4}, on the host {8:f4}, loading {9:f1})\n",
      session->entry().name, session->info().target, 1e3 * median, options.rounds, calls,
      1e3 * times.front(), 1e3 * times.back(), 1e3 * first, 1e3 * host, 1e3 * load);
  if (options.profile)
    printProfile(result["profile"]);
  return Error::success();
}

} // namespace

Action defineBench(CLI::App &command) {
  auto options = std::make_shared<Options>();
  options->session.declare(command);
  command
      .add_option("--shape", options->shapes,
                  "The sizes of a generated input, as in ids=8x128; may be repeated")
      ->allow_extra_args(false)
      ->excludes("--input");
  command.add_option("--rounds", options->rounds, "Timed rounds (default: 9)")
      ->check(CLI::Range(1, 1'000'000));
  command.add_option("--calls", options->calls, "Calls in a round (default: enough for 50 ms)")
      ->check(CLI::Range(1, 1'000'000'000));
  command.add_flag("--profile", options->profile, "Also time each kernel, against its floor");
  command.add_flag("--json", options->json, "Print JSON");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
