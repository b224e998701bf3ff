// A library's metadata, and how its parts read as text. `inspect`, `check` and `explain` share it.

#ifndef INGOT_TOOLS_INGOT_METADATA_H
#define INGOT_TOOLS_INGOT_METADATA_H

#include "Output.h"

namespace ingot::cli {

/// By its first bytes; anything else may be an archive.
bool isLibrary(llvm::StringRef path);

/// The JSON of docs/library-format.md. It runs none of the library's code.
llvm::Expected<Json> describeLibrary(llvm::StringRef path);

/// JSON that ingot wrote, and that may have been damaged since. An error gives only the cause.
llvm::Expected<Json> parseReport(llvm::StringRef text);

/// Fit to print: a string without its quotes, or any other value as JSON.
std::string text(const Json &value);
/// "1.5 MiB"
std::string bytesText(const Json &size);
/// "float32[s0, 3]", with what else a caller must know of the tensor.
std::string typeText(const Json &tensor);
/// "2 to 64", of a size symbol.
std::string rangeText(const Json &symbol);

} // namespace ingot::cli

#endif
