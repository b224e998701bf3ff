// Reads what a library says about itself, without loading it.

#ifndef INGOT_LINK_METADATA_H
#define INGOT_LINK_METADATA_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace ingot {

/// The JSON of docs/library-format.md. A file that ingot did not make, a damaged one, or one in
/// a newer format is Fault::BadInput.
llvm::Expected<std::string> readMetadata(llvm::StringRef path);

/// The header beside the library at `path`, if ingot wrote it for one with another fingerprint.
std::optional<std::string> findStaleHeader(llvm::StringRef path, llvm::StringRef fingerprint);

} // namespace ingot

#endif
