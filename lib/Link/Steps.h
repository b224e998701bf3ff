// The two steps of linking: the system's tools make the code, and ingot appends the data.

#ifndef INGOT_LIB_LINK_STEPS_H
#define INGOT_LIB_LINK_STEPS_H

#include "PendingFile.h"
#include "ingot/Link/Link.h"

namespace ingot {

/// The text of include/ingot/ingot.h.
llvm::StringRef interfaceHeader();

/// The bytes of a shared object made of the shim, the runtime and `objects`.
llvm::Expected<std::string> compileAndLink(llvm::StringRef shim,
                                           llvm::ArrayRef<std::string> objects,
                                           llvm::ArrayRef<std::string> flags,
                                           llvm::StringRef soname);

// What running the C compiler takes.
llvm::StringRef embedded(llvm::StringRef path);
llvm::Expected<std::string> findCompiler();
llvm::Error writeFile(const std::string &path, llvm::StringRef contents);
llvm::Expected<std::string> readFile(const std::string &path);
llvm::Error run(llvm::ArrayRef<std::string> command, const std::string &logPath);

/// Writes the shared object `code` with one more segment, for the library's data.
llvm::Error writeWithPayload(llvm::StringRef code, const shim::Library &library,
                             const LinkInputs &inputs, PendingFile &file);

constexpr llvm::StringLiteral kMetadataSection = ".ingot.metadata";

} // namespace ingot

#endif
