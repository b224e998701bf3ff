// Files that appear at their paths complete, or not at all.

#ifndef INGOT_SUPPORT_PENDINGFILE_H
#define INGOT_SUPPORT_PENDINGFILE_H

#include "ingot/Support/Temporary.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <map>
#include <optional>

namespace ingot {

/// Where the file system allows, the file has no name until `commit`. If the file at the path has
/// the same bytes already, it is only touched, since comparing weights is several times as fast as
/// writing them. Otherwise it is replaced and never written to, so whoever has it open keeps it.
class PendingFile {
public:
  explicit PendingFile(llvm::StringRef path) : path(path) {}
  PendingFile(const PendingFile &) = delete;
  ~PendingFile();

  llvm::Error open(mode_t mode);
  /// Bytes that are never written read as zeros.
  llvm::Error write(uint64_t offset, llvm::ArrayRef<char> bytes);

  /// Puts files of one folder in place, in order. None appears until all are on the disk, and
  /// processes that commit to that folder take turns.
  static llvm::Error commit(llvm::ArrayRef<PendingFile *> files);

private:
  void openEarlier();
  bool earlierHas(uint64_t offset, llvm::StringRef bytes) const;
  bool isUnchanged() const;
  llvm::Error put(uint64_t offset, llvm::StringRef bytes);
  llvm::Error putDeferred();
  bool linkTo(const std::string &name) const;
  llvm::Error finish();
  llvm::Error publish();
  std::string folder() const;
  llvm::Error failure() const;

  std::string path;
  std::optional<TemporaryPath> draft; ///< Absent while the file has no name
  int descriptor = -1;
  uint64_t length = 0;

  int earlier = -1; ///< The file that was at the path
  /// The ranges that the earlier file has too, and that have not been written: each end's
  /// beginning.
  std::map<uint64_t, uint64_t> deferred;
};

/// Replaces the file at `path` with what `write` produces, or leaves it untouched on a failure.
llvm::Error writeAtomically(llvm::StringRef path,
                            llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

} // namespace ingot

#endif
