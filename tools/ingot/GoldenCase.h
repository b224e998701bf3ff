// A recorded call, its text, and comparisons with it; see docs/golden-files.md.

#ifndef INGOT_TOOLS_INGOT_GOLDENCASE_H
#define INGOT_TOOLS_INGOT_GOLDENCASE_H

#include "ingot/TensorFile/TensorFile.h"

namespace ingot::cli {

/// Whether `name` may name a case, and so a file.
bool isCaseName(llvm::StringRef name);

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

  /// Gives the tensors that are too large for the text, each named `ROLE.NAME`.
  using StoreReader = llvm::function_ref<llvm::Expected<std::vector<HostTensor>>()>;
  static llvm::Expected<GoldenCase> parse(llvm::StringRef path, llvm::StringRef text,
                                          StoreReader readStore);
  /// The text, with the large tensors put in `store`.
  llvm::Expected<std::string> print(std::vector<HostTensor> &store) const;

  /// A few lines for each result that differs; empty if none does.
  std::string compare(llvm::ArrayRef<HostTensor> actual) const;
};

} // namespace ingot::cli

#endif
