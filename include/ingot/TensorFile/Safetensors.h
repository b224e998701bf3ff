// The contents of a safetensors file, left where they are.

#ifndef INGOT_TENSORFILE_SAFETENSORS_H
#define INGOT_TENSORFILE_SAFETENSORS_H

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace ingot {

struct SafetensorsView {
  struct Tensor {
    std::string name;
    std::string dtype; ///< As the format spells it, such as "BF16" or "F8_E4M3"
    std::vector<int64_t> shape;
    /// They fit the shape if the dtype is one of DType's. For any other, the caller must check.
    llvm::StringRef bytes;
  };

  std::vector<Tensor> tensors;
  std::vector<std::pair<std::string, std::string>> metadata;
};

/// An error gives only the cause, to which the caller adds the file's name.
llvm::Expected<SafetensorsView> viewSafetensors(llvm::StringRef bytes);

} // namespace ingot

#endif
