// The golden files of docs/golden-files.md, and comparisons with them.

#ifndef INGOT_TOOLS_INGOT_GOLDEN_H
#define INGOT_TOOLS_INGOT_GOLDEN_H

#include "Elements.h"
#include "Output.h"

namespace ingot::cli {

/// The rest of `contents` after its first line, which must be `heading`. Its last word is a
/// version.
llvm::Expected<llvm::StringRef> skipHeading(llvm::StringRef path, llvm::StringRef contents,
                                            llvm::StringRef heading);

//===- Structure
//-------------------------------------------------------------------------------===//

/// The text of the structure file for a library with this metadata.
std::string describeStructure(const Json &metadata);
/// A short unified diff from the file at `path` to `actual`, which is empty if they agree.
llvm::Expected<std::string> compareStructure(llvm::StringRef path, llvm::StringRef actual);

//===- Numerics
//--------------------------------------------------------------------------------===//

/// A float may be `atol + rtol * |golden|` away from the golden one.
struct Tolerance {
  double rtol = 0, atol = 0;

  /// Room for another order of summation, in proportion to the size of the tensor's values.
  static Tolerance suitedTo(const HostTensor &tensor);
  /// Makes room for results whose error, against `precise`, is twice that of `golden`.
  void admit(const HostTensor &golden, const HostTensor &precise);
};

/// An output, a mutated input or a state, under the name that `run --mutations` gives it.
struct GoldenResult {
  HostTensor tensor;
  Tolerance tolerance;
};

/// One recorded call.
struct GoldenCase {
  std::string entry;
  /// The case whose call comes first and leaves its state to this one, if there is one.
  std::string after;
  /// Where the results came from, in words.
  std::string source;
  std::vector<HostTensor> inputs;
  std::vector<GoldenResult> results;

  /// The cases in `folder`, sorted.
  static std::vector<std::string> list(llvm::StringRef folder);
  static std::string pathOf(llvm::StringRef folder, llvm::StringRef name);
  static llvm::Expected<GoldenCase> read(llvm::StringRef folder, llvm::StringRef name);
  llvm::Error write(llvm::StringRef folder, llvm::StringRef name) const;

  /// A few lines for each result that differs; empty if none does.
  std::string compare(llvm::ArrayRef<HostTensor> actual) const;
};

} // namespace ingot::cli

#endif
