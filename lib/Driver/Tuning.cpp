#include "Tuning.h"

#include "ingot/Dialect/Plan/Plan.h"
#include "ingot/Support/Error.h"
#include "ingot/Target/CUDA/Emit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <set>

using namespace mlir;
using llvm::formatv;
namespace json = llvm::json;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;
constexpr size_t kMaxBytes = 16 << 20;
constexpr int kMaxDepth = 32;

/// LLVM's parser recurses without a limit.
bool nestsTooDeeply(StringRef text) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    const char c = text[i];
    if (c == '"')
      inString = !inString;
    else if (inString)
      i += c == '\\';
    else
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxDepth;
}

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
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return refuse(buffer.getError().message());
  StringRef text = (*buffer)->getBuffer();
  text.consume_front("\xef\xbb\xbf");
  if (text.size() > kMaxBytes || nestsTooDeeply(text))
    return refuse(formatv("it is over {0} MB, or nests over {1} deep", kMaxBytes >> 20, kMaxDepth));
  llvm::Expected<json::Value> parsed = json::parse(text);
  if (!parsed)
    return refuse("it is not JSON: " + llvm::toString(parsed.takeError()));

  const json::Object *root = parsed->getAsObject();
  const std::optional<int64_t> format = root ? root->getInteger("format") : std::nullopt;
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
