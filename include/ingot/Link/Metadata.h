// Reads what a library says about itself, without loading it.

#ifndef INGOT_LINK_METADATA_H
#define INGOT_LINK_METADATA_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace ingot {

/// The JSON of docs/library-format.md. A file that ingot did not make, or a damaged one, is
/// Fault::BadInput.
llvm::Expected<std::string> readMetadata(llvm::StringRef path);

} // namespace ingot

#endif
