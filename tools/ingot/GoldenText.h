// What the golden files of docs/golden-files.md share as text.

#ifndef INGOT_TOOLS_INGOT_GOLDENTEXT_H
#define INGOT_TOOLS_INGOT_GOLDENTEXT_H

#include "llvm/Support/Error.h"

namespace ingot::cli {

/// The rest of `contents` after its first line, which must be `heading`. Its last word is a
/// version.
llvm::Expected<llvm::StringRef> skipHeading(llvm::StringRef path, llvm::StringRef contents,
                                            llvm::StringRef heading);

/// A short unified diff from `golden`, the text at `path`, to `actual`. It is empty if they agree.
/// The first line of `actual` is the heading.
llvm::Expected<std::string> diffGolden(llvm::StringRef path, llvm::StringRef golden,
                                       llvm::StringRef actual);

} // namespace ingot::cli

#endif
