// A file that appears at its path complete, or not at all.

#ifndef INGOT_LIB_LINK_PENDINGFILE_H
#define INGOT_LIB_LINK_PENDINGFILE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <sys/types.h>

namespace ingot {

/// Where the file system allows, the file has no name until `commit`, so that not even a killed
/// process leaves gigabytes behind.
class PendingFile {
public:
  explicit PendingFile(llvm::StringRef path) : path(path) {}
  PendingFile(const PendingFile &) = delete;
  PendingFile &operator=(const PendingFile &) = delete;
  ~PendingFile();

  llvm::Error open(mode_t mode);
  /// Bytes that are never written read as zeros.
  llvm::Error write(uint64_t offset, llvm::ArrayRef<char> bytes);
  llvm::Error commit();

private:
  llvm::Error failure() const;
  std::string makeTemporaryPath() const;

  std::string path;
  std::string temporaryPath; ///< Empty while the file has no name
  int descriptor = -1;
};

} // namespace ingot

#endif
