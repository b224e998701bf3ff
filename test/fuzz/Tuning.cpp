// Fuzzes the reader of tuning files, and the matching of their choices to problems.

#include "ingot/Driver/JsonFile.h"
#include "ingot/Driver/TextFile.h"
#include "lib/Driver/TuningFile.h"

using namespace llvm;
using namespace ingot;

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  const auto text = expectedToOptional(decodeText({data, size}));
  const auto root = text ? expectedToOptional(parseJsonObject(*text)) : std::nullopt;
  if (const auto file = root ? expectedToOptional(TuningFile::parse(*root)) : std::nullopt)
    file->match("sm_90a", {"attention", "gemm epilogue=0/2/13", "gemm epilogue=0/2/7 paired"});
  return 0;
}
