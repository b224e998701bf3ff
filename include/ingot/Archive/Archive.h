// A .pt2 file, as `torch.export.save` writes it. docs/archives.md says which ones can be read.

#ifndef INGOT_ARCHIVE_ARCHIVE_H
#define INGOT_ARCHIVE_ARCHIVE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>
#include <vector>

namespace ingot::archive {

/// Every error is a UserError that names the archive.
class Archive {
public:
  /// Maps the file, or a folder into which it was unpacked, and reads its graph but no weights.
  static llvm::Expected<std::unique_ptr<Archive>> open(llvm::StringRef path);
  ~Archive();

  llvm::StringRef getPath() const { return path; }

  /// Takes each weight that these safetensors files have from them instead. Call it before import.
  llvm::Error supplyWeights(llvm::ArrayRef<std::string> files);

  /// The contents of the `file` that a `prim.global` names, valid while the archive lives. They
  /// may be unaligned, and longer than the global. Safe to call from several threads. It is an
  /// error only now that a weight has no values, so that a model can be lowered without them.
  llvm::Expected<llvm::StringRef> getBytes(llvm::StringRef file) const;
  /// False for a weight that was saved without values, and that nothing supplies.
  bool hasBytes(llvm::StringRef file) const;

  /// The rest is for lib/Archive alone.
  struct Contents;
  const Contents &getContents() const { return *contents; }
  /// Puts the archive's path in front of an error's message.
  llvm::Error blame(llvm::Error error) const;

private:
  explicit Archive(llvm::StringRef path);

  std::string path;
  std::unique_ptr<Contents> contents;
};

/// `paths`, with each folder replaced by the safetensors files in it.
llvm::Expected<std::vector<std::string>> listWeightFiles(llvm::ArrayRef<std::string> paths);

} // namespace ingot::archive

#endif
