// Named tensors in .safetensors, .npy and .npz files.

#ifndef INGOT_TENSORFILE_TENSORFILE_H
#define INGOT_TENSORFILE_TENSORFILE_H

#include "ingot/Support/DType.h"

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace ingot {

/// Row-major and little-endian.
struct HostTensor {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<char> bytes;
};

/// As in NumPy and PyTorch.
constexpr size_t kMostTensorAxes = 64;

inline llvm::StringRef bytesOf(const HostTensor &tensor) {
  return {tensor.bytes.data(), tensor.bytes.size()};
}

/// Nothing if a size is negative, or the total does not fit in 63 bits.
std::optional<int64_t> tensorBytes(DType dtype, llvm::ArrayRef<int64_t> shape);

/// Axis `i` of the result is axis `axes[i]` of `tensor`.
HostTensor permuteAxes(HostTensor tensor, llvm::ArrayRef<int32_t> axes);

/// Tells the format by the file's contents. The one tensor of a .npy file has no name.
llvm::Expected<std::vector<HostTensor>> readTensors(llvm::StringRef path);
/// The same, for a file's contents.
llvm::Expected<std::vector<HostTensor>> parseTensors(llvm::StringRef path, llvm::StringRef bytes);

/// The contents of a file that holds `tensors`, in the format that the extension of `path` names.
llvm::Error writeTensors(llvm::StringRef path, llvm::ArrayRef<HostTensor> tensors,
                         llvm::raw_ostream &os);

} // namespace ingot

#endif
