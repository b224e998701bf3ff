// The list of a command's inputs, in the form that Make, Ninja and CMake read.

#ifndef INGOT_TOOLS_INGOT_DEPFILE_H
#define INGOT_TOOLS_INGOT_DEPFILE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace ingot::cli {

/// The text of the depfile at `path`. An input that is a folder stands for itself and for
/// everything in it.
llvm::Expected<std::string> printDepfile(llvm::StringRef path, llvm::StringRef target,
                                         llvm::ArrayRef<std::string> inputs);

} // namespace ingot::cli

#endif
