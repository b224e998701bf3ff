// Fuzzes the readers of .npy and .npz files.

#include "Files.h"

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (const auto tensors = llvm::expectedToOptional(ingot::parseTensors("input", {data, size})))
    ingot::fuzz::checkRoundTrip(*tensors, "output.npz");
  return 0;
}
