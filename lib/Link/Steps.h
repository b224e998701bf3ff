// The two steps of linking: the system's tools make the code, and ingot appends the data.

#ifndef INGOT_LIB_LINK_STEPS_H
#define INGOT_LIB_LINK_STEPS_H

#include "PendingFile.h"
#include "ingot/Link/Link.h"

namespace ingot {

/// The text of include/ingot/ingot.h.
llvm::StringRef interfaceHeader();

/// The bytes of a shared object made of the shim, the runtime and `objects`.
llvm::Expected<std::string>
compileAndLink(llvm::StringRef shim, llvm::ArrayRef<std::string> objects, llvm::StringRef soname);

/// Writes the shared object `code` with one more segment, for the library's data.
llvm::Error writeWithPayload(llvm::StringRef code, const shim::Library &library,
                             const LinkInputs &inputs, PendingFile &file);

constexpr llvm::StringLiteral kMetadataSection = ".ingot.metadata";

} // namespace ingot

#endif
