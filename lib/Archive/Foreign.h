// Naming files that are not exported programs.
//
// Each description continues a sentence that begins with the file's path.

#ifndef INGOT_LIB_ARCHIVE_FOREIGN_H
#define INGOT_LIB_ARCHIVE_FOREIGN_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace ingot::archive {

bool isGitLfsPointer(llvm::StringRef bytes);

/// Whether `path` is one of the files that macOS puts beside others, when it zips or copies them.
bool isLitter(llvm::StringRef path);

/// For a file that is not a zip archive.
std::string describeForeignFile(llvm::StringRef bytes);

/// For a zip archive or folder that holds these files and no graph.
std::string describeForeignContents(llvm::ArrayRef<llvm::StringRef> names);

} // namespace ingot::archive

#endif
