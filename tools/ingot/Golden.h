// The folder of golden files; see docs/golden-files.md.

#ifndef INGOT_TOOLS_INGOT_GOLDEN_H
#define INGOT_TOOLS_INGOT_GOLDEN_H

#include "GoldenCase.h"
#include "Output.h"

namespace ingot::cli {

/// The text of the structure file for a library with this metadata.
std::string describeStructure(const Json &metadata);

class GoldenFolder {
public:
  explicit GoldenFolder(llvm::StringRef folder) : folder(folder) {}

  std::string structurePath(llvm::StringRef target) const;
  /// A short unified diff from the target's file to `actual`, which is empty if they agree.
  llvm::Expected<std::string> compareStructure(llvm::StringRef target,
                                               llvm::StringRef actual) const;

  /// Sorted.
  std::vector<std::string> listCases() const;
  std::string casePath(llvm::StringRef name) const;
  llvm::Expected<GoldenCase> readCase(llvm::StringRef name) const;
  llvm::Error writeCase(llvm::StringRef name, const GoldenCase &call) const;

private:
  std::string pathOf(const llvm::Twine &file) const;

  std::string folder;
};

} // namespace ingot::cli

#endif
