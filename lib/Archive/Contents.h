// What an open archive holds, whichever version of PyTorch laid it out.

#ifndef INGOT_LIB_ARCHIVE_CONTENTS_H
#define INGOT_LIB_ARCHIVE_CONTENTS_H

#include "Container.h"
#include "Json.h"
#include "ingot/Archive/Archive.h"
#include "ingot/Support/DType.h"

#include "llvm/ADT/StringMap.h"

namespace ingot::archive {

struct ElementType {
  llvm::StringRef name = "unknown";
  int64_t bytes = 1;
  /// Nothing if ingot has no such type.
  std::optional<DType> dtype;

  /// By its number in archives.
  static ElementType fromCode(Json code);
  static ElementType fromName(llvm::StringRef name);
};

/// Where the elements of a parameter, buffer or constant lie.
struct StoredTensor {
  /// Empty if it has no elements.
  std::string file;
  ElementType type;
  llvm::SmallVector<int64_t> sizes, strides;
  int64_t offset = 0;
  /// A tensor subclass, whose file is a pickle.
  bool pickled = false;

  /// Before its name, the `file` of a tensor that was saved without values.
  static constexpr llvm::StringLiteral kAbsent = "absent/";
  /// A tensor of this type and shape that fills `otherFile`, in row-major order.
  StoredTensor movedTo(std::string otherFile) const;

  bool isAbsent() const { return llvm::StringRef(file).starts_with(kAbsent); }
  bool isEmpty() const { return llvm::is_contained(sizes, 0); }
  /// The number of elements from the start of the storage through its last one, saturated.
  int64_t extent() const;
  bool hasLayoutOf(const StoredTensor &other) const {
    return sizes == other.sizes && strides == other.strides && offset == other.offset;
  }
};

struct Archive::Contents {
  std::unique_ptr<Container> container;
  /// The folder that holds everything, with its slash.
  std::string root;
  JsonDocument program;
  /// By the name that the graph's signature gives.
  llvm::StringMap<StoredTensor> tensors;

  /// The bytes that come from safetensors files, by the `file` that stands for them.
  llvm::StringMap<llvm::StringRef> supplied;
  std::vector<std::unique_ptr<llvm::MemoryBuffer>> mappings;

  uint64_t sizeOf(llvm::StringRef file) const {
    if (supplied.contains(file))
      return supplied.lookup(file).size();
    return container->sizeOf(root + file.str()).value_or(0);
  }
};

} // namespace ingot::archive

#endif
