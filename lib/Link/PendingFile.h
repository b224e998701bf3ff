// A file that appears at its path complete, or not at all.

#ifndef INGOT_LIB_LINK_PENDINGFILE_H
#define INGOT_LIB_LINK_PENDINGFILE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"

#include <map>
#include <string>
#include <sys/types.h>

namespace ingot {

/// Where the file system allows, the file has no name until `commit`, so that not even a killed
/// process leaves gigabytes behind. If the file at the path has the same bytes already, it is only
/// touched, since comparing weights is several times as fast as writing them.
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
  void mapEarlier(mode_t mode);
  llvm::StringRef earlierBytes(uint64_t offset, uint64_t size) const;
  llvm::Error put(uint64_t offset, llvm::StringRef bytes);
  llvm::Error putDeferred();
  bool touchIfUnchanged();
  llvm::Error failure() const;
  std::string makeTemporaryPath() const;

  std::string path;
  std::string temporaryPath; ///< Empty while the file has no name
  int descriptor = -1;
  uint64_t length = 0;

  llvm::sys::fs::mapped_file_region earlier;
  llvm::sys::fs::UniqueID earlierId;
  /// The ranges that the earlier file has too, and that have not been written: each end's
  /// beginning.
  std::map<uint64_t, uint64_t> deferred;
};

} // namespace ingot

#endif
