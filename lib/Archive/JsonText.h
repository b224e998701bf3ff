// What is done to the text of a JSON document before it is parsed.

#ifndef INGOT_LIB_ARCHIVE_JSONTEXT_H
#define INGOT_LIB_ARCHIVE_JSONTEXT_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace ingot::archive {

/// Checks the limits on nesting and count, without allocating. `name` is for the message.
llvm::Error checkJsonLimits(llvm::StringRef text, const llvm::Twine &name);

/// Makes strings of the bare `Infinity` and `NaN` that torch 2.6 writes.
std::string quoteNonFinite(llvm::StringRef text);

} // namespace ingot::archive

#endif
