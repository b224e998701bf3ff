// Reads the text files that users write, as their editors and shells save them.

#ifndef INGOT_DRIVER_TEXTFILE_H
#define INGOT_DRIVER_TEXTFILE_H

#include "llvm/Support/Error.h"

namespace ingot {

/// UTF-8 without a byte-order mark, from UTF-8 or from UTF-16 with one. Errors give only the cause.
llvm::Expected<std::string> decodeText(llvm::StringRef bytes);

/// The decoded text of a file or a pipe.
llvm::Expected<std::string> readTextFile(llvm::StringRef path, size_t mostMegabytes);

} // namespace ingot

#endif
