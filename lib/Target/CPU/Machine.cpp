#include "Machine.h"

#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace ingot::cpu {
namespace {

/// Kernels arrive fused, tiled and mostly vectorized, so a fraction of -O2 does all that helps:
/// hoist and share index arithmetic, unroll the shortest loops, and vectorize what is still scalar.
constexpr StringLiteral pipeline =
    "function("
    "early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm<allowspeculation>),simplifycfg,"
    "loop(indvars,loop-unroll-full),early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "loop-vectorize,instcombine<no-verify-fixpoint>,vector-combine,"
    "loop-mssa(licm<allowspeculation>),simplifycfg)";

std::unique_ptr<TargetMachine> createMachine() {
  Triple triple("x86_64-unknown-linux-gnu");
  static const Target *target = [&] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    std::string unused;
    return TargetRegistry::lookupTarget(triple, unused);
  }();
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, "x86-64-v3", "", options, Reloc::PIC_, CodeModel::Small, CodeGenOptLevel::Default));
}

} // namespace

Error optimize(Module &module) {
  std::unique_ptr<TargetMachine> machine = createMachine();
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  module.setPICLevel(PICLevel::BigPIC);
  for (Function &function : module)
    if (!function.isDeclaration()) {
      function.addFnAttr("target-cpu", machine->getTargetCPU());
      // Lets profilers and debuggers walk the stack through a kernel.
      function.setUWTableKind(UWTableKind::Async);
    }

  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(machine.get());
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, pipeline))
    return error;
  passes.run(module, modules);
  return Error::success();
}

Expected<std::string> generateObject(Module &module) {
  std::unique_ptr<TargetMachine> machine = createMachine();
  SmallString<0> object;
  raw_svector_ostream os(object);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, os, nullptr, CodeGenFileType::ObjectFile))
    return createStringError("LLVM cannot write x86-64 objects");
  passes.run(module);
  return std::string(object);
}

} // namespace ingot::cpu
