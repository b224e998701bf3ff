#include "Formats.h"

#include "ingot/Support/InputFile.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace ingot::tensorfile;

namespace ingot {
namespace {

Expected<std::vector<HostTensor>> readContents(StringRef bytes) {
  if (bytes.starts_with("version https://git-lfs"))
    return malformed("it is a Git LFS pointer; `git lfs pull` fetches the file");
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"))
    return readNpz(bytes);
  if (bytes.starts_with(npyMagic)) {
    std::vector<HostTensor> tensors(1);
    if (Error error = readNpy(bytes).moveInto(tensors.front()))
      return error;
    return tensors;
  }
  if (bytes.substr(8).starts_with("{"))
    return readSafetensors(bytes);
  return malformed(bytes.empty() ? "the file is empty" : "not a .safetensors, .npy or .npz file");
}

Error checkNames(ArrayRef<HostTensor> tensors) {
  StringSet<> names;
  for (const HostTensor &tensor : tensors)
    if (!names.insert(tensor.name).second)
      return malformed("two tensors are named '" + tensor.name + "'");
  return Error::success();
}

Error writeContents(StringRef extension, ArrayRef<HostTensor> tensors, raw_ostream &os) {
  if (Error error = checkNames(tensors))
    return error;
  if (extension == ".safetensors")
    return writeSafetensors(tensors, os);
  if (extension == ".npz")
    return writeNpz(tensors, os);
  if (extension != ".npy")
    return malformed("the name must end in .safetensors, .npy or .npz");
  if (tensors.size() != 1)
    return malformed("a .npy file holds one tensor, not " + Twine(tensors.size()) +
                     "; use .npz or .safetensors");
  Expected<std::string> header = npyHeader(tensors.front());
  if (!header)
    return header.takeError();
  os << *header << bytesOf(tensors.front());
  return Error::success();
}

Error inFile(StringRef path, Error error) {
  return handleErrors(std::move(error), [&](const UserError &cause) {
    return makeError(cause.fault, path + ": " + cause.text);
  });
}

} // namespace

std::optional<int64_t> tensorBytes(DType dtype, ArrayRef<int64_t> shape) {
  int64_t bytes = byteSize(dtype);
  for (int64_t size : shape)
    if (size < 0 || MulOverflow(bytes, size, bytes))
      return std::nullopt;
  return bytes;
}

HostTensor permuteAxes(HostTensor tensor, ArrayRef<int32_t> axes) {
  if (is_sorted(axes))
    return tensor;
  HostTensor result{tensor.name, tensor.dtype, {}, std::vector<char>(tensor.bytes.size())};
  for (int32_t axis : axes)
    result.shape.push_back(tensor.shape[axis]);
  if (result.bytes.empty())
    return result;

  int64_t element = byteSize(tensor.dtype);
  SmallVector<int64_t> strides(axes.size(), element), index(axes.size(), 0);
  for (size_t axis = axes.size() - 1; axis-- > 0;)
    strides[axis] = strides[axis + 1] * tensor.shape[axis + 1];

  int64_t from = 0;
  for (size_t to = 0; to < result.bytes.size(); to += element) {
    std::memcpy(&result.bytes[to], &tensor.bytes[from], element);
    for (size_t axis = axes.size(); axis-- > 0;) {
      from += strides[axes[axis]];
      if (++index[axis] < result.shape[axis])
        break;
      from -= index[axis] * strides[axes[axis]];
      index[axis] = 0;
    }
  }
  return result;
}

Expected<std::vector<HostTensor>> readTensors(StringRef path) {
  // A pipe is read to its end, but a device may have none.
  if (sys::fs::get_file_type(path) == sys::fs::file_type::character_file)
    return malformed("cannot read " + path + ": it is a device");
  auto file = mapInput(path);
  if (!file)
    return malformed("cannot read " + path + ": " + file.getError().message());
  Expected<std::vector<HostTensor>> tensors = parseTensors(path, (*file)->getBuffer());
  if (Error error = tensors ? checkInputs() : tensors.takeError())
    return error;
  return tensors;
}

Expected<std::vector<HostTensor>> parseTensors(StringRef path, StringRef bytes) {
  Expected<std::vector<HostTensor>> tensors = readContents(bytes);
  if (Error error = tensors ? checkNames(*tensors) : tensors.takeError())
    return inFile(path, std::move(error));
  // Kernels rely on a boolean being 0 or 1.
  for (HostTensor &tensor : *tensors)
    if (tensor.dtype == DType::Bool)
      for (char &byte : tensor.bytes)
        byte = byte != 0;
  return tensors;
}

Error writeTensors(StringRef path, ArrayRef<HostTensor> tensors, raw_ostream &os) {
  return inFile(path, writeContents(sys::path::extension(path), tensors, os));
}

} // namespace ingot
