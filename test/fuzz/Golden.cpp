// Fuzzes the readers of golden files. A zero byte parts a case from its safetensors file, or a
// structure from the one to compare it with.

#include "Files.h"
#include "ingot/Driver/TextFile.h"
#include "tools/ingot/GoldenCase.h"
#include "tools/ingot/GoldenText.h"

using namespace llvm;
using namespace ingot;
using namespace ingot::cli;
using fuzz::require;

static void checkCase(const GoldenCase &call) {
  std::vector<HostTensor> results, store;
  for (const GoldenResult &result : call.results)
    results.push_back(result.tensor);
  const std::string text = cantFail(call.print(store));
  auto again = expectedToOptional(GoldenCase::parse("output", text, [&] { return store; }));
  require(again.has_value(), "a printed case can be read");
  for (GoldenResult &result : again->results)
    result.tolerance = {};
  require(again->compare(results).empty(), "printing keeps every value");

  for (auto [tensor, result] : zip_equal(results, again->results)) {
    std::ranges::reverse(tensor.bytes);
    result.tolerance = Tolerance::suitedTo(result.tensor);
    result.tolerance.admit(result.tensor, tensor);
  }
  call.compare(results);
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const auto [first, second] = StringRef(data, size).split('\0');
  const auto text = expectedToOptional(decodeText(first));
  if (!text)
    return 0;
  if (const auto call = expectedToOptional(
          GoldenCase::parse("input", *text, [&] { return parseTensors("store", second); })))
    checkCase(*call);
  consumeError(
      diffGolden("input", *text, ("ingot golden structure 1\n" + second).str()).takeError());
  return 0;
}
