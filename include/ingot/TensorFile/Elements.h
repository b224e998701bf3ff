// The elements of host tensors, as numbers and as text.

#ifndef INGOT_TENSORFILE_ELEMENTS_H
#define INGOT_TENSORFILE_ELEMENTS_H

#include "ingot/TensorFile/TensorFile.h"

namespace ingot {

inline size_t countOf(const HostTensor &tensor) {
  return tensor.bytes.size() / byteSize(tensor.dtype);
}

/// "float32[2, 3]"
std::string typeText(const HostTensor &tensor);

/// The nearest value of a floating type.
uint64_t roundToBits(double value, DType dtype);

/// Exact for floats.
double realAt(const HostTensor &tensor, size_t index);
/// Of an integer or a bool.
int64_t integerAt(const HostTensor &tensor, size_t index);

/// The shortest text that reads back as the same value.
std::string elementText(const HostTensor &tensor, size_t index);
/// False if `word` is not a value of the tensor's dtype.
bool appendElement(HostTensor &tensor, llvm::StringRef word);

} // namespace ingot

#endif
