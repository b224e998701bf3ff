// The file of `--custom-ops`; see docs/custom-ops.md.

#ifndef INGOT_LIB_DRIVER_CUSTOMOPS_H
#define INGOT_LIB_DRIVER_CUSTOMOPS_H

#include "ingot/Link/UserCode.h"
#include "ingot/Support/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace ingot {

class CustomOps {
public:
  /// Also adds the operators to the table, so that archives may use them.
  static llvm::Expected<CustomOps> read(llvm::StringRef path, bool forGpu);

  /// Tells the passes which function implements each operator.
  void annotate(mlir::ModuleOp module) const;

  /// Compiles the sources, and the kernels for each target.
  llvm::Expected<UserCode> build(llvm::ArrayRef<Target> targets, unsigned jobs) const;

private:
  struct Operator {
    std::string name, symbol, sharding;
  };

  llvm::Error parse(const llvm::json::Object &root, bool forGpu);
  llvm::Error parseOperator(const llvm::json::Value &item, llvm::StringRef device);
  llvm::Error parseCode(const llvm::json::Object &code, bool forGpu);
  llvm::Expected<std::string> embedKernels(llvm::ArrayRef<Target> targets, unsigned jobs) const;

  std::string folder;
  std::vector<Operator> operators;
  std::vector<std::string> sources, kernels, compileFlags, linkFlags;
};

} // namespace ingot

#endif
