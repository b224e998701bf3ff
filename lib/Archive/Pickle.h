// Weights as torch 2.6 to 2.8 save them.
//
// A pickle is a program. This reader runs none of it: it recognizes the few functions that rebuild
// a dictionary of plain tensors, records their arguments, and refuses any other by name.

#ifndef INGOT_LIB_ARCHIVE_PICKLE_H
#define INGOT_LIB_ARCHIVE_PICKLE_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace ingot::archive {

/// Its strings point into the pickle, or are static.
struct PickledTensor {
  llvm::StringRef name;
  /// The file under `data/` that holds the storage; empty for a meta or fake tensor.
  llvm::StringRef storage;
  /// "float32"
  llvm::StringRef dtype;
  int64_t offset = 0;
  llvm::SmallVector<int64_t> sizes, strides;
  /// A fake tensor has this JSON in place of its dtype and layout.
  llvm::StringRef fakeMeta;
};

llvm::Expected<std::vector<PickledTensor>> readPickledTensors(llvm::StringRef pickle);

} // namespace ingot::archive

#endif
