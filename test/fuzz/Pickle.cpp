// Fuzzes the reader of pickled weights.

#include "lib/Archive/Pickle.h"

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  llvm::consumeError(ingot::archive::readPickledTensors({data, size}).takeError());
  return 0;
}
