// `ingot bench`

#include "Output.h"
#include "Session.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <chrono>
#include <random>

using namespace llvm;

namespace ingot::cli {
namespace {

/// Long enough to hide the cost of synchronizing and of reading the clock.
constexpr double secondsPerRound = 0.05;

struct Options {
  SessionOptions session;
  std::vector<std::string> shapes;
  int rounds = 9;
  int calls = 0;
  bool json = false;
};

const fltSemantics &semanticsOf(DType dtype) {
  switch (dtype) {
  case DType::F16:
    return APFloat::IEEEhalf();
  case DType::BF16:
    return APFloat::BFloat();
  case DType::F32:
    return APFloat::IEEEsingle();
  default:
    return APFloat::IEEEdouble();
  }
}

/// Floats are random, since a GPU draws less power and runs faster on zeros. Integers are 0, which
/// is a valid index into anything, and booleans are true.
void fill(HostTensor &tensor) {
  if (!isFloat(tensor.dtype)) {
    std::ranges::fill(tensor.bytes, tensor.dtype == DType::Bool);
    return;
  }
  std::mt19937 random;
  std::normal_distribution<double> normal;
  std::vector<uint64_t> samples(4096);
  for (uint64_t &sample : samples) {
    APFloat value(normal(random));
    bool inexact;
    value.convert(semanticsOf(tensor.dtype), APFloat::rmNearestTiesToEven, &inexact);
    sample = value.bitcastToAPInt().getZExtValue();
  }
  size_t element = byteSize(tensor.dtype);
  for (size_t at = 0; at < tensor.bytes.size(); at += element)
    std::memcpy(&tensor.bytes[at], &samples[random() % samples.size()], element);
}

Error applyShape(StringRef argument, MutableArrayRef<HostTensor> tensors) {
  auto [name, sizes] = argument.split('=');
  HostTensor *tensor = find_if(tensors, [&](const HostTensor &t) { return t.name == name; });
  if (tensor == tensors.end())
    return badInput("--shape: the entry point has no input '" + name + "'");
  tensor->shape.clear();
  for (StringRef size : split(sizes, 'x'))
    if (size.getAsInteger(10, tensor->shape.emplace_back()) || tensor->shape.back() < 0)
      return badInput("--shape takes NAME=SIZES, as in " + name + "=8x128, not " + argument);
  return Error::success();
}

Expected<std::vector<HostTensor>> makeInputs(const Session &session, const Options &options) {
  if (!options.session.inputs.empty())
    return session.readInputs(options.session.inputs);

  std::vector<HostTensor> tensors;
  for (const ingot_tensor_info *info : session.inputInfos())
    tensors.push_back({info->name, dtypeOf(*info), {info->shape, info->shape + info->ndim}});
  for (StringRef argument : options.shapes)
    if (Error error = applyShape(argument, tensors))
      return error;
  for (HostTensor &tensor : tensors) {
    if (is_contained(tensor.shape, -1))
      return badInput("the shape of '" + tensor.name + "' is dynamic: give it with --shape " +
                      tensor.name + "=SIZES, or give tensors with --input");
    std::optional<int64_t> bytes = tensorBytes(tensor.dtype, tensor.shape);
    if (!bytes)
      return badInput("--shape: '" + tensor.name + "' would have more bytes than fit in 63 bits");
    tensor.bytes.resize(*bytes);
    fill(tensor);
  }
  return tensors;
}

Expected<double> secondsPerCall(Session &session, int64_t calls) {
  auto start = std::chrono::steady_clock::now();
  if (Error error = session.run(calls))
    return error;
  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / double(calls);
}

Error run(const Options &options) {
  std::unique_ptr<Session> session;
  std::vector<HostTensor> inputs;
  if (Error error = Session::open(options.session).moveInto(session))
    return error;
  if (Error error = makeInputs(*session, options).moveInto(inputs))
    return error;
  if (Error error = session->bind(std::move(inputs)))
    return error;

  // The first calls allocate the workspace, touch the weights and build the CUDA graph.
  double first = 0, warm = 0;
  for (double *seconds : {&first, &warm, &warm})
    if (Error error = secondsPerCall(*session, 1).moveInto(*seconds))
      return error;
  int64_t calls = options.calls ? options.calls : int64_t(std::ceil(secondsPerRound / warm));

  std::vector<double> times(options.rounds);
  for (double &time : times)
    if (Error error = secondsPerCall(*session, calls).moveInto(time))
      return error;
  sort(times);
  double median = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;

  if (options.json)
    printJson({{"entry", session->entry().name},
               {"target", session->info().target},
               {"rounds", options.rounds},
               {"calls", calls},
               {"median_ms", 1e3 * median},
               {"min_ms", 1e3 * times.front()},
               {"max_ms", 1e3 * times.back()},
               {"first_call_ms", 1e3 * first}});
  else
    outs() << formatv("{0} on {1}: {2:f4} ms per call (median of {3} rounds of {4} calls; "
                      "min {5:f4}, max {6:f4}, first call {7:f4})\n",
                      session->entry().name, session->info().target, 1e3 * median, options.rounds,
                      calls, 1e3 * times.front(), 1e3 * times.back(), 1e3 * first);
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
  command.add_flag("--json", options->json, "Print JSON");
  return [options] { return run(*options); };
}

} // namespace ingot::cli
