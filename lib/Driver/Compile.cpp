#include "ingot/Driver/Compile.h"

#include "Constants.h"

#include "ingot/Archive/Import.h"
#include "ingot/Passes/Pipeline.h"
#include "ingot/Support/Error.h"
#include "ingot/Target/CPU/Emit.h"

using namespace mlir;
using llvm::Error;

namespace ingot {
namespace {

class Compilation {
public:
  explicit Compilation(const CompileOptions &options) : options(options) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
  }

  /// Reads the archives, and lowers them as far as `stage` needs.
  Error lowerTo(Stage stage) {
    if (Error error = Target::parse(options.target).moveInto(target))
      return error;
    if (!target.isGpu() && (stage == Stage::Cuda || stage == Stage::Ptx))
      return makeError(Fault::BadInput, "this stage needs a GPU target, such as --target sm_90a");
    if (target.isGpu() && stage == Stage::Llvm)
      return makeError(Fault::BadInput, "this stage needs --target cpu");
    if (Error error = import())
      return error;
    if (Error error = runPasses(*module, [&](OpPassManager &passes) {
          if (stage >= Stage::Prim)
            addAtenToPrim(passes);
          if (stage >= Stage::Kernel)
            addPrimToKernel(passes, options.fuse);
        }))
      return error;
    if (stage < Stage::Plan)
      return Error::success();
    if (auto nested = module->getOps<ModuleOp>(); !nested.empty()) {
      constants = *nested.begin();
      constants.get()->remove();
    }
    return runPasses(*module, addKernelToPlan);
  }

  Error write() {
    FoldedConstants folded;
    WeightSource weights = [&](prim::GlobalOp global) -> llvm::Expected<ArrayRef<char>> {
      std::optional<StringRef> file = global.getFile();
      if (!file)
        return folded.bytesOf(global);
      llvm::Expected<StringRef> bytes = archives[global.getArchive()]->getBytes(*file);
      if (!bytes)
        return bytes.takeError();
      return ArrayRef(bytes->data(), bytes->size());
    };
    if (constants)
      if (Error error = folded.evaluate(*constants, *module, weights))
        return error;
    return writeLibrary(*module, weights, options.output, options.jobs);
  }

  Error print(Stage stage, raw_ostream &os) {
    switch (stage) {
    case Stage::Shim:
      return printText(os, shim::printShim({*module, "model", target.name()}));
    case Stage::Llvm:
      return cpu::printLlvm(*module, os);
    case Stage::Cuda:
      llvm::interleave(emitCuda(*module), os, [&](const auto &kernel) { os << kernel.text; }, "\n");
      return Error::success();
    case Stage::Ptx: {
      auto texts = cuda::compileKernels(emitCuda(*module), target, cuda::Binary::Ptx, options.jobs);
      return texts ? printText(os, llvm::join(*texts, "\n")) : texts.takeError();
    }
    default:
      module->print(os, OpPrintingFlags().enableDebugInfo().assumeVerified());
      return Error::success();
    }
  }

private:
  Error import() {
    SmallVector<archive::Entry> entries;
    for (const EntrySource &source : options.entries) {
      if (Error error = archive::Archive::open(source.path).moveInto(archives.emplace_back()))
        return error;
      entries.push_back({source.name, archives.back().get()});
    }
    if (Error error = archive::importArchives(context, entries).moveInto(module))
      return error;
    module.get()->setAttr(Target::kAttribute, StringAttr::get(&context, target.name()));
    return Error::success();
  }

  static Error printText(raw_ostream &os, llvm::Expected<std::string> text) {
    if (text)
      os << *text;
    return text.takeError();
  }

  const CompileOptions &options;
  Target target;
  std::vector<std::unique_ptr<archive::Archive>> archives;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module, constants;
};

} // namespace

std::string defaultTarget() { return cuda::findLocalGpu().value_or(Target()).name(); }

Error compileLibrary(const CompileOptions &options) {
  Compilation compilation(options);
  if (Error error = compilation.lowerTo(Stage::Plan))
    return error;
  return compilation.write();
}

Error printStage(const CompileOptions &options, Stage stage, raw_ostream &os) {
  Compilation compilation(options);
  if (Error error = compilation.lowerTo(stage))
    return error;
  return compilation.print(stage, os);
}

} // namespace ingot
