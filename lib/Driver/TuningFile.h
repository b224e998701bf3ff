// The file of `--tuning`; see docs/tuning.md.

#ifndef INGOT_LIB_DRIVER_TUNINGFILE_H
#define INGOT_LIB_DRIVER_TUNINGFILE_H

#include "llvm/Support/JSON.h"

#include <set>

namespace ingot {

struct TuningFile {
  struct Choice {
    std::string schedule;
    bool measured = false; ///< By `ingot tune`, and not written by hand
  };
  /// By problem.
  using Choices = std::map<std::string, Choice>;

  /// An error gives only the cause.
  static llvm::Expected<TuningFile> parse(const llvm::json::Object &root);

  /// The choice for each of a model's `problems` that has one. The cost of a product's epilogue
  /// drifts from release to release, so a choice that fits none of them exactly may stand for a
  /// problem that differs only in that.
  Choices match(const std::string &target, const std::set<std::string> &problems) const;

  /// By target.
  std::map<std::string, Choices> choices;
};

} // namespace ingot

#endif
