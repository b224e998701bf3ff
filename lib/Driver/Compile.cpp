#include "ingot/Driver/Compile.h"

#include "Constants.h"
#include "CustomOps.h"
#include "Lowering.h"
#include "MeshOptions.h"
#include "Tuning.h"

#include "ingot/Archive/Import.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Passes/Autodiff.h"
#include "ingot/Passes/Pipeline.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Provenance.h"
#include "ingot/Support/Report.h"
#include "ingot/Target/CPU/Emit.h"

#include "llvm/ADT/StringExtras.h"

#include <deque>
#include <set>

using namespace mlir;
using llvm::Error;

namespace ingot {
namespace {

/// The model on its way to one target.
struct Variant {
  Target target;
  OwningOpRef<ModuleOp> module;
};

class Compilation {
public:
  explicit Compilation(const CompileOptions &options) : options(options) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
  }

  /// Checks the options, and opens the files that they name.
  Error open() {
    if (Error error = parseTargets())
      return error;
    if (!variants.front().target.isGpu() && (options.lazy || !options.tuning.empty()))
      return makeError(Fault::BadInput,
                       "only GPU kernels are tuned; give a --target such as sm_90a");
    if (!options.tuning.empty())
      if (Error error = Tuning::read(options.tuning).moveInto(tuning))
        return error;
    if (!options.customOps.empty())
      if (Error error = CustomOps::read(options.customOps, variants.front().target.isGpu())
                            .moveInto(customOps))
        return error;
    std::vector<std::string> weightFiles;
    if (Error error = archive::listWeightFiles(options.weightsFrom).moveInto(weightFiles))
      return error;
    llvm::for_each(weightFiles, options.onRead);
    for (const EntrySource &source : options.entries) {
      if (Error error = archive::Archive::open(source.path).moveInto(archives.emplace_back()))
        return error;
      if (Error error = archives.back()->supplyWeights(weightFiles))
        return error;
    }
    return Error::success();
  }

  Error write() {
    SmallVector<ModuleOp> modules;
    for (Variant &variant : variants) {
      if (Error error = lower(variant, Stage::Plan))
        return error;
      modules.push_back(*variant.module);
    }
    if (options.pipeline.training)
      unifySaved(modules);
    UserCode user;
    if (customOps)
      if (Error error = customOps->build(llvm::map_to_vector(modules, Target::of), options.jobs)
                            .moveInto(user))
        return error;
    llvm::for_each(user.files, options.onRead);
    LinkInputs inputs = {.objects = user.objects,
                         .flags = user.flags,
                         .bytesOf = [&](prim::GlobalOp global) { return bytesOf(global); },
                         .storage = options.weights};
    if (inputs.storage == WeightStorage::External)
      inputs.isDeferred = [&](prim::GlobalOp global) {
        return !archives[global.getArchive()]->hasBytes(*global.getFile());
      };
    // Each rank cuts out and folds its own part of the weights.
    if (options.pipeline.shard && inputs.storage == WeightStorage::Embedded)
      inputs.storage = WeightStorage::Originals;
    if (Error error = folded.addTo(inputs, options.jobs))
      return error;
    return writeLibrary(modules, inputs, options.output, options.jobs);
  }

  Error print(Stage stage, raw_ostream &os) {
    const Target target = variants.front().target;
    if (variants.size() > 1)
      return makeError(Fault::BadInput, "--emit prints one target at a time");
    if (!target.isGpu() && (stage == Stage::Cuda || stage == Stage::Ptx))
      return makeError(Fault::BadInput, "this stage needs a GPU target, such as --target sm_90a");
    if (target.isGpu() && stage == Stage::Llvm)
      return makeError(Fault::BadInput, "this stage needs --target cpu");
    if (Error error = lower(variants.front(), stage))
      return error;

    ModuleOp module = *variants.front().module;
    switch (stage) {
    case Stage::Shim:
      return printText(os, shim::printShim({module, "model"}));
    case Stage::Metadata:
      return printText(os, shim::printMetadata({module, "model"}));
    case Stage::Llvm:
      return cpu::printLlvm(module, os);
    case Stage::Cuda:
      llvm::interleave(emitCuda(module), os, [&](const auto &kernel) { os << kernel.text; }, "\n");
      return Error::success();
    case Stage::Ptx: {
      auto texts = cuda::compileKernels(emitCuda(module), target, cuda::Binary::Ptx, options.jobs);
      return texts ? printText(os, llvm::join(*texts, "\n")) : texts.takeError();
    }
    default:
      module->removeAttr(provenance::kGraphsAttribute);
      module->print(os, OpPrintingFlags().enableDebugInfo().assumeVerified());
      return Error::success();
    }
  }

private:
  /// Sorted, so that the library does not depend on the order in which they were given.
  Error parseTargets() {
    std::set<int> architectures;
    for (const StringRef text : llvm::split(options.target, ',')) {
      llvm::Expected<Target> target = Target::parse(text.trim());
      if (!target)
        return target.takeError();
      architectures.insert(target->arch);
    }
    for (const int arch : architectures)
      variants.emplace_back().target = {arch};
    if (variants.size() > 1 && !variants.front().target.isGpu())
      return makeError(Fault::BadInput, "a library is for the CPU or for GPUs, not for both");
    return Error::success();
  }

  Error import(Variant &variant) {
    SmallVector<archive::Entry> entries;
    for (auto [source, archive] : llvm::zip_equal(options.entries, archives))
      entries.push_back({source.name, archive.get()});
    if (Error error = archive::importArchives(context, entries).moveInto(variant.module))
      return error;
    variant.module.get()->setAttr(Target::kAttribute,
                                  StringAttr::get(&context, variant.target.name()));
    return Error::success();
  }

  /// Takes the archives as far as `stage` needs.
  Error lower(Variant &variant, Stage stage) {
    if (Error error = import(variant))
      return error;
    ModuleOp module = *variant.module;
    if (options.pipeline.numerics == Numerics::Eager)
      module->setAttr(prim::kEagerAttribute, UnitAttr::get(&context));
    if (customOps)
      customOps->annotate(module);
    if (Error error = applyMeshOptions(options, module))
      return error;
    if (options.pipeline.training)
      if (Error error = selectTrained(module, *options.pipeline.training))
        return error;
    if (options.pipeline.precision == Precision::TF32)
      module->setAttr(cuda::kTf32Attribute, UnitAttr::get(&context));
    if (Error error = runPasses(module, [&](OpPassManager &passes) {
          if (stage >= Stage::Prim)
            addAtenToPrim(passes, options.pipeline);
          if (stage >= Stage::Kernel)
            addPrimToKernel(passes, options.pipeline);
        }))
      return blameMeshOptions(module, std::move(error));
    if (options.pipeline.quantize && stage >= Stage::Kernel && !hasReported(module, "quantized"))
      options.note("--quantize found no weight: it takes those of matrix products, with at least "
                   "16 rows of 64, that are neither written nor trained");
    if (stage < Stage::Plan)
      return Error::success();

    folded.takeFrom(module);
    if (options.lazy)
      module->setAttr(plan::kLazyAttribute, UnitAttr::get(&context));
    if (Error error = runPasses(module, addScheduling))
      return error;
    if (tuning)
      if (Error error = tuning->apply(module, options.note))
        return error;
    return runPasses(module, addPlanning);
  }

  llvm::Expected<ArrayRef<char>> bytesOf(prim::GlobalOp global) {
    llvm::Expected<StringRef> bytes = archives[global.getArchive()]->getBytes(*global.getFile());
    if (!bytes)
      return bytes.takeError();
    return ArrayRef(bytes->data(), bytes->size());
  }

  static Error printText(raw_ostream &os, llvm::Expected<std::string> text) {
    if (text)
      os << *text;
    return text.takeError();
  }

  const CompileOptions &options;
  std::optional<Tuning> tuning;
  std::optional<CustomOps> customOps;
  std::vector<std::unique_ptr<archive::Archive>> archives;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::deque<Variant> variants;
  FoldedConstants folded;
};

} // namespace

std::string defaultTarget() { return cuda::findLocalGpu().value_or(Target()).name(); }

Error compileLibrary(const CompileOptions &options) {
  Compilation compilation(options);
  if (Error error = compilation.open())
    return error;
  return compilation.write();
}

Error printStage(const CompileOptions &options, Stage stage, raw_ostream &os) {
  Compilation compilation(options);
  if (Error error = compilation.open())
    return error;
  return compilation.print(stage, os);
}

} // namespace ingot
