// `--tuning`; see docs/tuning.md.

#ifndef INGOT_LIB_DRIVER_TUNING_H
#define INGOT_LIB_DRIVER_TUNING_H

#include "TuningFile.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace ingot {

class Tuning {
public:
  static llvm::Expected<Tuning> read(llvm::StringRef path);

  /// Tells the planning of a scheduled module the file's choices, and `note` of the problems that
  /// have none. Fails on a choice that was written by hand and is no candidate.
  llvm::Error apply(mlir::ModuleOp module,
                    llvm::function_ref<void(const llvm::Twine &)> note) const;

private:
  std::string path;
  TuningFile file;
};

} // namespace ingot

#endif
