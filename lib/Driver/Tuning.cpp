#include "Tuning.h"

#include "JsonFile.h"

#include "ingot/Dialect/Plan/Plan.h"
#include "ingot/Support/Error.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using llvm::formatv;
namespace json = llvm::json;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;

llvm::Error refuseSchedule(StringRef path, StringRef schedule, plan::LaunchOp launch) {
  auto kernel =
      launch->getParentOfType<ModuleOp>().lookupSymbol<kernel::FuncOp>(launch.getKernel());
  return makeError(
      Fault::BadInput,
      formatv("{0} gives the schedule {1} to {2}, but this ingot has no such candidate "
              "for it; run `ingot tune` again\n  note: the candidates are {3}",
              path, schedule, launch.getCandidateAttr().getProblem(),
              llvm::join(cuda::listSchedules(kernel, Target::of(kernel)), ", ")));
}

} // namespace

llvm::Expected<Tuning> Tuning::read(StringRef path) {
  auto refuse = [&](const Twine &cause) {
    return makeError(Fault::BadInput, "cannot use the tuning file " + path + ": " + cause);
  };
  llvm::Expected<json::Object> root = readJsonObject(path);
  if (!root)
    return refuse(llvm::toString(root.takeError()));
  const std::optional<int64_t> format = root->getInteger("format");
  if (format && *format != kFormat)
    return refuse(formatv("it has format {0}, and this ingot reads format {1}", *format, kFormat));
  if (!format || !root->getArray("choices"))
    return refuse(R"(it lacks "format" or "choices"; `ingot tune` writes such files)");

  Tuning tuning;
  tuning.path = path;
  for (auto [index, item] : llvm::enumerate(*root->getArray("choices"))) {
    auto field = [&](StringRef key) {
      return item.getAsObject() ? item.getAsObject()->getString(key).value_or("").str() : "";
    };
    if (field("target").empty() || field("problem").empty() || field("schedule").empty())
      return refuse(formatv(R"(choice {0} lacks "target", "problem" or "schedule")", index));
    llvm::Expected<Target> target = Target::parse(field("target"));
    if (!target)
      return refuse(llvm::toString(target.takeError()));
    const auto known =
        tuning.schedules.try_emplace({target->name(), field("problem")}, field("schedule")).first;
    if (known->second != field("schedule"))
      return refuse("it has two schedules for " + field("problem"));
  }
  return tuning;
}

void Tuning::apply(ModuleOp module) const {
  Builder builder(module.getContext());
  const std::string target = Target::of(module).name();
  SmallVector<NamedAttribute> chosen;
  for (const auto &[key, schedule] : schedules)
    if (key.first == target)
      chosen.push_back(builder.getNamedAttr(key.second, builder.getStringAttr(schedule)));
  module->setAttr(plan::kTuningAttribute, builder.getDictionaryAttr(chosen));
}

llvm::Error Tuning::check(ModuleOp module, function_ref<void(const Twine &)> note) const {
  const std::string target = Target::of(module).name();
  std::set<StringRef> problems, untuned;
  for (plan::EntryOp entry : module.getOps<plan::EntryOp>()) {
    for (plan::LaunchOp launch : entry.getOps<plan::LaunchOp>()) {
      const plan::CandidateAttr candidate = launch.getCandidateAttr();
      if (!candidate)
        continue;
      const StringRef problem = candidate.getProblem();
      const auto tuned = schedules.find({target, problem.str()});
      problems.insert(problem);
      if (tuned == schedules.end())
        untuned.insert(problem);
      else if (tuned->second != candidate.getSchedule())
        return refuseSchedule(path, tuned->second, launch);
    }
  }
  if (!untuned.empty())
    note(formatv("{0} has no schedule for {1} of the {2} problems on {3}, such as {4}", path,
                 untuned.size(), problems.size(), target, *untuned.begin()));
  return llvm::Error::success();
}

} // namespace ingot
