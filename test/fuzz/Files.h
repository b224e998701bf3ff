// What the fuzzers of Files.cmake share.

#ifndef INGOT_TEST_FUZZ_FILES_H
#define INGOT_TEST_FUZZ_FILES_H

#include "ingot/TensorFile/TensorFile.h"

namespace ingot::fuzz {

inline void require(bool holds, const char *claim) {
  if (holds)
    return;
  llvm::errs() << "it is not true that " << claim << '\n';
  std::abort();
}

/// Tensors that were read must be whole, and must come back from a file of the format of `path`.
inline void checkRoundTrip(llvm::ArrayRef<HostTensor> tensors, llvm::StringRef path) {
  for (const HostTensor &tensor : tensors)
    require(tensorBytes(tensor.dtype, tensor.shape) == std::ssize(tensor.bytes),
            "a tensor's bytes fit its shape");
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (llvm::errorToBool(writeTensors(path, tensors, os)))
    return;
  const auto again = llvm::expectedToOptional(parseTensors(path, bytes));
  require(again && again->size() == tensors.size(), "a written file can be read");
  require(std::is_permutation(tensors.begin(), tensors.end(), again->begin(),
                              [](const HostTensor &a, const HostTensor &b) {
                                return a.name == b.name && a.dtype == b.dtype &&
                                       a.shape == b.shape && bytesOf(a) == bytesOf(b);
                              }),
          "writing keeps every tensor");
}

} // namespace ingot::fuzz

#endif
