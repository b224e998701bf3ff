#include "Profile.h"

#include "Metadata.h"
#include "Peaks.h"

#include "ingot/Symbolic/Expr.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Threading.h"

using namespace llvm;

namespace ingot::cli {
namespace {

struct Samples {
  int64_t launches = 0;        ///< In a call, which may have loops
  std::vector<double> seconds; ///< For each call
};

/// Of a number or a formula. It is 0 if it needs a size that no call has reported.
double evaluate(const Json &size, const Json &sizes) {
  if (!size.is_string())
    return size.is_number() ? size.get<double>() : 0;
  const std::optional<sym::Expr> formula = sym::parse(text(size));
  if (!formula ||
      !all_of(formula->leaves(), [&](auto *leaf) { return sizes.contains(leaf->name.str()); }))
    return 0;
  return double(
      formula->evaluate([&](const sym::Atom &leaf) -> int64_t { return sizes[leaf.name.str()]; }));
}

unsigned countThreads(const SessionOptions &options) {
  unsigned threads = options.threads;
  if (const char *variable = std::getenv("INGOT_NUM_THREADS"); threads == 0 && variable)
    to_integer(variable, threads, 10);
  const unsigned available = hardware_concurrency().compute_thread_count();
  return threads == 0 ? available : std::min(threads, available);
}

Json describeKernel(size_t index, const Json &kernel, Samples &samples, const Json &sizes,
                    Peaks &peaks, double footprint) {
  const auto launches = double(samples.launches);
  const double flops = launches * evaluate(kernel.value("flops", Json()), sizes);
  const double bytes = launches * evaluate(kernel.value("bytes", Json()), sizes);
  const double rate = peaks.flopsFor(kernel.value("operand_dtype", ""));
  const double computing = rate > 0 ? flops / rate : 0;
  // What the kernel before has just written may be in a cache. Weights were last read a call ago.
  const double weights = launches * evaluate(kernel.value("weight_bytes", Json()), sizes);
  const double moving = peaks.bandwidthAt(footprint) > 0
                            ? std::max(weights / peaks.bandwidthAt(footprint),
                                       bytes / peaks.bandwidthAt(bytes / launches))
                            : 0;
  const double floor = std::max(computing, moving);
  sort(samples.seconds);
  return {{"kernel", index},
          {"name", kernel.at("name")},
          {"symbol", kernel.at("symbol")},
          {"module", kernel.value("module", "")},
          {"launches", samples.launches},
          {"us", 1e6 * samples.seconds[samples.seconds.size() / 2]},
          {"flops", int64_t(flops)},
          {"bytes", int64_t(bytes)},
          {"floor_us", floor > 0 ? Json(1e6 * floor) : Json()},
          {"bound", floor == 0 ? Json() : Json(computing > moving ? "compute" : "memory")}};
}

} // namespace

Expected<Json> profileKernels(Session &session, const SessionOptions &options, int calls) {
  constexpr int kWarmUpCalls = 2;
  const Json metadata = Json::parse(session.info().metadata, nullptr, /*allow_exceptions=*/false);
  if (!metadata.contains(Json::json_pointer("/entries/0/nodes")))
    return badInput(options.library + " is from a version of ingot that cannot time kernels");
  std::map<size_t, Samples> all;
  std::map<size_t, std::vector<double>> current;
  std::vector<int64_t> symbols;
  if (Error error = session.observe(options, [&](const ingot_kernel_event &event) {
        current[event.kernel].push_back(event.seconds);
        symbols.assign(event.sizes, event.sizes + event.num_sizes);
      }))
    return error;
  for (int call = -kWarmUpCalls; call < calls; ++call) {
    current.clear();
    if (Error error = session.run())
      return error;
    if (call >= 0)
      for (const auto &[kernel, times] : current) {
        all[kernel].launches = std::ssize(times);
        all[kernel].seconds.push_back(sum_of(times));
      }
  }

  const Json &entry = *find_if(metadata.at("entries"), [&](const Json &candidate) {
    return candidate.at("name") == session.entry().name;
  });
  Json sizes = Json::object();
  for (const char *key : {"symbols", "data_symbols"})
    for (const Json &symbol : entry.value(key, Json::array()))
      if (const size_t index = sizes.size(); index < symbols.size())
        sizes[text(symbol.at("name"))] = symbols[index];
  const double footprint = evaluate(metadata.at("weight_bytes"), sizes) +
                           evaluate(metadata.at("state_bytes"), sizes) +
                           evaluate(entry.at("workspace"), sizes);
  Peaks peaks = session.info().device_type == kDLCPU ? Peaks::ofCpu(countThreads(options))
                                                     : Peaks::ofGpu(options.device);

  Json kernels = Json::array();
  for (auto &[index, samples] : all)
    kernels.push_back(
        describeKernel(index, metadata.at("kernels").at(index), samples, sizes, peaks, footprint));
  return Json{{"format", kProfileFormat},
              {"device", peaks.device},
              {"bytes_per_second", peaks.bandwidthAt(footprint)},
              {"flops_per_second", {{"float32", peaks.singleFlops}, {"bfloat16", peaks.halfFlops}}},
              {"sizes", sizes},
              {"kernels", kernels}};
}

void printProfile(const Json &profile) {
  struct Row {
    const Json *first;
    int64_t launches = 0;
    double time = 0, floor = 0;
  };
  MapVector<std::string, Row, std::map<std::string, unsigned>> bySymbol;
  double total = 0;
  for (const Json &kernel : profile.at("kernels")) {
    Row &row = bySymbol.try_emplace(text(kernel.at("symbol")), Row{&kernel}).first->second;
    row.launches += kernel.at("launches").get<int64_t>();
    row.time += kernel.at("us").get<double>();
    row.floor += kernel.at("floor_us").is_null() ? 0 : kernel.at("floor_us").get<double>();
    total += kernel.at("us").get<double>();
  }
  std::vector<Row> sorted(bySymbol.values().begin(), bySymbol.values().end());
  stable_sort(sorted, [](const Row &a, const Row &b) { return a.time > b.time; });

  std::vector<std::vector<std::string>> rows = {
      {"share", "  total us", "  floor us", "bound", "launches", "kernel", "first in"}};
  for (const Row &row : sorted) {
    const Json &first = *row.first;
    const bool hasFloor = row.floor > 0;
    rows.push_back({formatv("{0,4:f0}%", total > 0 ? 100 * row.time / total : 0),
                    formatv("{0,10:f1}", row.time),
                    hasFloor ? formatv("{0,10:f1}", row.floor).str() : "",
                    hasFloor ? text(first.at("bound")) : "", formatv("{0,8}", row.launches),
                    text(first.at(first.at("symbol").is_null() ? "name" : "symbol")),
                    text(first.at("module"))});
  }
  outs() << formatv("\nkernels, each timed alone: {0:f1} us in all\n", total);
  printTable(rows);
  const Json &flops = profile.at("flops_per_second");
  outs() << formatv("floors: {0} at {1:f0} GB/s, {2:f2} TFLOP/s in float32 and {3:f2} in 16 bits\n",
                    text(profile.at("device")), profile.at("bytes_per_second").get<double>() / 1e9,
                    flops.at("float32").get<double>() / 1e12,
                    flops.at("bfloat16").get<double>() / 1e12);
}

} // namespace ingot::cli
