#include "Lowering.h"

#include "ingot/Support/Error.h"
#include "ingot/Support/Origin.h"
#include "ingot/Target/CPU/Emit.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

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

} // namespace

llvm::Error runPasses(ModuleOp module, function_ref<void(OpPassManager &)> add) {
  Report report;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    report.add(diagnostic);
    return success();
  });
  PassManager passes(module.getContext());
  add(passes);
  return succeeded(passes.run(module)) ? llvm::Error::success()
                                       : makeError(Fault::Unsupported, report.str());
}

std::vector<cuda::KernelSource> emitCuda(ModuleOp module) {
  std::vector<cuda::KernelSource> sources;
  for (auto kernel : module.getOps<kernel::FuncOp>())
    sources.push_back(cuda::emitKernel(kernel, Target::of(module)));
  return sources;
}

llvm::Error writeLibrary(ModuleOp module, const WeightSource &weights, StringRef path,
                         unsigned jobs) {
  Target target = Target::of(module);
  LinkInputs inputs;
  inputs.bytesOf = weights;
  if (target.isGpu()) {
    std::vector<cuda::KernelSource> sources = emitCuda(module);
    auto cubins = cuda::compileKernels(sources, target, cuda::Binary::Cubin, jobs);
    if (!cubins)
      return cubins.takeError();
    for (auto [source, cubin] : llvm::zip(sources, *cubins))
      inputs.cubins[source.name] = std::move(cubin);
  } else if (llvm::Error error = cpu::emitObject(module).moveInto(inputs.objects.emplace_back())) {
    return error;
  }
  return linkLibrary(shim::Library(module, shim::modelName(path), target.name()), inputs, path);
}

} // namespace ingot
