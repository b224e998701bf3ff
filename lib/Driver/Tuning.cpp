#include "Tuning.h"

#include "ingot/Dialect/Plan/Plan.h"
#include "ingot/Driver/JsonFile.h"
#include "ingot/Support/Error.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot {

llvm::Expected<Tuning> Tuning::read(StringRef path) {
  Tuning tuning;
  tuning.path = path;
  llvm::Expected<llvm::json::Object> root = readJsonObject(path);
  if (llvm::Error error = root ? TuningFile::parse(*root).moveInto(tuning.file) : root.takeError())
    return makeError(Fault::BadInput, "cannot use the tuning file " + path + ": " +
                                          llvm::toString(std::move(error)));
  return tuning;
}

llvm::Error Tuning::apply(ModuleOp module, function_ref<void(const Twine &)> note) const {
  const Target target = Target::of(module);
  std::map<std::string, kernel::FuncOp> kernels;
  std::set<std::string> problems;
  for (auto kernel : module.getOps<kernel::FuncOp>())
    if (const std::string problem = cuda::emitKernel(kernel, target).problem; !problem.empty()) {
      kernels.emplace(problem, kernel);
      problems.insert(problem);
    }

  Builder builder(module.getContext());
  SmallVector<NamedAttribute> chosen;
  std::set<std::string> untuned = problems;
  for (const auto &[problem, choice] : file.match(target.name(), problems)) {
    const SmallVector<std::string> candidates = cuda::listSchedules(kernels.at(problem), target);
    if (llvm::is_contained(candidates, choice.schedule)) {
      chosen.push_back(builder.getNamedAttr(problem, builder.getStringAttr(choice.schedule)));
      untuned.erase(problem);
    } else if (!choice.measured) {
      return makeError(Fault::BadInput,
                       formatv("{0} gives the schedule {1} to {2}, but this ingot has no such "
                               "candidate for it\n  note: the candidates are {3}",
                               path, choice.schedule, problem, llvm::join(candidates, ", ")));
    }
  }
  module->setAttr(plan::kTuningAttribute, builder.getDictionaryAttr(chosen));
  if (!untuned.empty())
    note(formatv("{0} has no schedule for {1} of the {2} problems on {3}, such as {4}", path,
                 untuned.size(), problems.size(), target.name(), *untuned.begin()));
  return llvm::Error::success();
}

} // namespace ingot
