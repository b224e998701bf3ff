#include "ingot/Target/CPU/Emit.h"

#include "Machine.h"

#include "ingot/Dialect/Kernel/Kernel.h"
#include "ingot/Target/CPU/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace ingot::cpu {
namespace {

llvm::Expected<std::unique_ptr<llvm::Module>> toOptimizedLlvm(ModuleOp module,
                                                              llvm::LLVMContext &llvmContext) {
  MLIRContext &context = *module.getContext();
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);

  OwningOpRef<ModuleOp> kernels = ModuleOp::create(module.getLoc());
  for (auto kernel : module.getOps<kernel::FuncOp>())
    kernels->push_back(kernel.clone());

  std::string problems;
  ScopedDiagnosticHandler collect(
      &context, [&](Diagnostic &diagnostic) { problems += "\n  " + diagnostic.str(); });
  PassManager passes(&context);
  passes.addPass(createLowerKernels());
  passes.addPass(createExpandMath());
  passes.addPass(createConvertToLlvm());
  std::unique_ptr<llvm::Module> result;
  if (succeeded(passes.run(*kernels)))
    result = translateModuleToLLVMIR(*kernels, llvmContext, "kernels");
  if (!result)
    return llvm::createStringError("cannot lower the kernels for the CPU:" + problems);
  if (llvm::Error error = optimize(*result))
    return error;
  return result;
}

} // namespace

llvm::Expected<std::string> emitObject(ModuleOp module) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  auto optimized = toOptimizedLlvm(module, context);
  if (!optimized)
    return optimized.takeError();
  return generateObject(**optimized);
}

llvm::Error printLlvm(ModuleOp module, llvm::raw_ostream &os) {
  llvm::LLVMContext context;
  auto optimized = toOptimizedLlvm(module, context);
  if (!optimized)
    return optimized.takeError();
  os << **optimized;
  return llvm::Error::success();
}

} // namespace ingot::cpu
