// A reader and a writer for each format. Messages leave out the path, which the caller adds.

#ifndef INGOT_LIB_TENSORFILE_FORMATS_H
#define INGOT_LIB_TENSORFILE_FORMATS_H

#include "ingot/Support/Error.h"
#include "ingot/TensorFile/TensorFile.h"

namespace ingot::tensorfile {

inline constexpr llvm::StringLiteral npyMagic = "\x93NUMPY";

inline llvm::Error malformed(const llvm::Twine &text) { return makeError(Fault::BadInput, text); }

llvm::Expected<std::vector<HostTensor>> readSafetensors(llvm::StringRef bytes);
llvm::Error writeSafetensors(llvm::ArrayRef<HostTensor> tensors, llvm::raw_ostream &os);

llvm::Expected<HostTensor> readNpy(llvm::StringRef bytes);
/// What precedes the tensor's bytes in a .npy file.
llvm::Expected<std::string> npyHeader(const HostTensor &tensor);

llvm::Expected<std::vector<HostTensor>> readNpz(llvm::StringRef bytes);
llvm::Error writeNpz(llvm::ArrayRef<HostTensor> tensors, llvm::raw_ostream &os);

} // namespace ingot::tensorfile

#endif
