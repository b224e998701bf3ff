#include "Lowering.h"

#include "ingot/Support/Cache.h"
#include "ingot/Support/Error.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Progress.h"
#include "ingot/Target/CPU/Emit.h"
#include "ingot/Target/CUDA/Toolkit.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>
#include <thread>

using namespace mlir;

namespace ingot {
namespace {

/// Equal diagnostics, such as one from each layer, make one line.
class Report {
public:
  void add(Diagnostic &diagnostic) {
    auto [known, isNew] = places.try_emplace(diagnostic.str());
    if (isNew)
      order.push_back(known->first);
    known->second.push_back(diagnostic.getLocation());
  }

  std::string str() const {
    return llvm::join(
        llvm::map_range(order, [&](const std::string &text) { return describe(text); }), "\n");
  }

private:
  std::string describe(const std::string &text) const {
    ArrayRef<Location> locs = places.at(text);
    SmallVector<Origin> origins = getOrigins(locs.front());
    if (origins.empty())
      return text;
    const Origin &origin = origins.back();
    std::string line = origin.file.empty() ? text : origin.source() + ": error: " + text;
    line += (origin.module.empty() ? " (at " + origin.node : " (in " + origin.module).str();
    if (size_t more = locs.size() - 1)
      line += llvm::formatv(", and {0} more place{1}", more, more == 1 ? "" : "s");
    return line + ")";
  }

  std::vector<std::string> order;
  std::map<std::string, SmallVector<Location>> places;
};

class PassProgress : public PassInstrumentation {
public:
  void runBeforePass(Pass *pass, Operation *) override { current.emplace(pass->getArgument()); }

private:
  std::optional<Progress> current;
};

} // namespace

llvm::Error runPasses(ModuleOp module, function_ref<void(OpPassManager &)> add) {
  Report report;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    report.add(diagnostic);
    return success();
  });
  PassManager passes(module.getContext());
  passes.addInstrumentation(std::make_unique<PassProgress>());
  add(passes);
  return succeeded(passes.run(module)) ? llvm::Error::success()
                                       : makeError(Fault::Unsupported, report.str());
}

std::vector<cuda::KernelSource> emitCuda(ModuleOp module) {
  const Target target = Target::of(module);
  std::vector<cuda::KernelSource> sources;
  for (auto kernel : module.getOps<kernel::FuncOp>()) {
    if (module->hasAttr(plan::kLazyAttribute) && !kernel->hasAttr(cuda::kScheduleAttribute))
      llvm::append_range(sources, cuda::emitCandidates(kernel, target));
    else
      sources.push_back(cuda::emitKernel(kernel, target));
  }
  return sources;
}

/// Appends a cubin or a source for each of a variant's functions, in the library's order.
static llvm::Error addImages(const shim::Library &library, size_t variant, unsigned jobs,
                             std::vector<std::string> &images) {
  const ModuleOp module = library.variants[variant].module;
  std::map<std::pair<std::string, std::string>, cuda::KernelSource> emitted;
  for (cuda::KernelSource &source : emitCuda(module))
    emitted[{source.name, source.problem.empty() ? "" : source.schedule}] = source;
  std::vector<cuda::KernelSource> sources;
  for (const auto &[owner, symbol, schedule] : llvm::make_first_range(library.functions))
    if (owner == variant)
      sources.push_back(emitted.at({symbol.str(), schedule.str()}));

  if (library.isLazy()) {
    for (const cuda::KernelSource &source : sources)
      images.push_back(source.text);
    return llvm::Error::success();
  }
  auto cubins = cuda::compileKernels(sources, Target::of(module), cuda::Binary::Cubin, jobs);
  if (cubins)
    llvm::append_range(images, *cubins);
  return cubins.takeError();
}

llvm::Error addObjects(ModuleOp module, std::vector<std::string> &objects) {
  const auto kernels = llvm::to_vector(module.getOps<kernel::FuncOp>());
  Progress progress("compiling kernels", std::ssize(kernels));
  for (kernel::FuncOp kernel : kernels) {
    std::string text;
    llvm::raw_string_ostream os(text);
    kernel->print(os, OpPrintingFlags().printGenericOpForm().assumeVerified().useLocalScope());
    auto compile = [&] {
      OwningOpRef<ModuleOp> alone = ModuleOp::create(module.getLoc());
      alone->push_back(kernel.clone());
      return cpu::emitObject(*alone);
    };
    if (llvm::Error error =
            cached(CacheKey("cpu").addSelf().add(text), compile).moveInto(objects.emplace_back()))
      return error;
    progress.advance();
  }
  return llvm::Error::success();
}

/// Reading a weight for the first time checks its checksum, which takes about as long as writing
/// it.
static std::jthread readAhead(const shim::Library &library, const LinkInputs &inputs) {
  DenseSet<Operation *> needed;
  for (const shim::Library::Storage &weight : llvm::make_second_range(library.weights))
    needed.insert(weight.global);
  for (const shim::Fold &fold : inputs.folds.list)
    needed.insert_range(fold.inputs);
  SmallVector<prim::GlobalOp> globals;
  for (prim::GlobalOp global : ModuleOp(library.variants.front().module).getOps<prim::GlobalOp>())
    if (global.getFile() && needed.contains(global))
      globals.push_back(global);
  return std::jthread([globals, &read = inputs.bytesOf](const std::stop_token &stop) {
    // Whoever needs the weight meets the same error again.
    for (const prim::GlobalOp global : globals)
      if (stop.stop_requested() || llvm::errorToBool(read(global).takeError()))
        return;
  });
}

llvm::Error writeLibrary(ArrayRef<ModuleOp> modules, LinkInputs inputs, StringRef path,
                         unsigned jobs) {
  const shim::Library library(modules, shim::modelName(path));
  const std::jthread reader = jobs == 1 ? std::jthread() : readAhead(library, inputs);
  for (auto [variant, module] : llvm::enumerate(modules))
    if (llvm::Error error = library.isCuda() ? addImages(library, variant, jobs, inputs.images)
                                             : addObjects(module, inputs.objects))
      return error;
  if (library.isLazy())
    llvm::append_range(inputs.images, cuda::listLazyInputs());
  return linkLibrary(library, inputs, path);
}

} // namespace ingot
