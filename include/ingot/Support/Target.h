// The machine that a module is compiled for.

#ifndef INGOT_SUPPORT_TARGET_H
#define INGOT_SUPPORT_TARGET_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/Error.h"

namespace ingot {

struct Target {
  /// The module attribute that holds `name()`. Without it, the target is the CPU.
  static constexpr llvm::StringLiteral kAttribute = "ingot.target";

  int arch = 0; ///< A GPU's compute capability, such as 90, or 0 for the CPU

  /// Takes "cpu", "sm_80", "sm_90a", "8.9" and the like.
  static llvm::Expected<Target> parse(llvm::StringRef text);
  /// The target of the module that is or holds `op`.
  static Target of(mlir::Operation *op);

  bool isGpu() const { return arch != 0; }
  bool isHopper() const { return arch == 90; }
  std::string name() const;
};

} // namespace ingot

#endif
