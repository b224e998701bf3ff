// Runs the system's C compiler, without a shell.

#ifndef INGOT_LIB_LINK_TOOLS_H
#define INGOT_LIB_LINK_TOOLS_H

#include "ingot/Support/Error.h"

#include "llvm/ADT/ArrayRef.h"

namespace ingot {

/// The contents of a file of the runtime that is inside the ingot binary.
llvm::StringRef embedded(llvm::StringRef path);

llvm::Expected<std::string> findCompiler();

/// For the files of a temporary folder, which need not appear atomically.
llvm::Error writeFile(const std::string &path, llvm::StringRef contents);
llvm::Expected<std::string> readFile(const std::string &path);

/// The program keeps its own temporary files in `folder`. If it fails, that is a `fault`, unless
/// the disk is full or it was killed.
llvm::Error run(llvm::ArrayRef<std::string> command, const std::string &folder, Fault fault);

} // namespace ingot

#endif
