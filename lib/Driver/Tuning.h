// Tuning files, which docs/tuning.md describes.

#ifndef INGOT_LIB_DRIVER_TUNING_H
#define INGOT_LIB_DRIVER_TUNING_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <map>

namespace ingot {

class Tuning {
public:
  static llvm::Expected<Tuning> read(llvm::StringRef path);

  /// Tells the planning of `module` the schedules for its target.
  void apply(mlir::ModuleOp module) const;
  /// Fails if a planned module did not take a schedule that the file gives it, and tells `note` of
  /// problems that the file lacks.
  llvm::Error check(mlir::ModuleOp module,
                    llvm::function_ref<void(const llvm::Twine &)> note) const;

private:
  std::string path;
  /// By target and problem.
  std::map<std::pair<std::string, std::string>, std::string> schedules;
};

} // namespace ingot

#endif
