#include "TuningFile.h"

#include "ingot/Driver/JsonFile.h"
#include "ingot/Support/Target.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;

/// A problem less the last number of its `epilogue=A/B/COST`, and that number.
std::optional<std::pair<std::string, int64_t>> splitCost(StringRef problem) {
  const size_t field = problem.find(" epilogue=");
  if (field == StringRef::npos)
    return std::nullopt;
  const StringRef head = problem.substr(0, problem.find(' ', field + 1));
  const auto [before, digits] = head.rsplit('/');
  uint32_t cost = 0;
  if (digits.getAsInteger(10, cost))
    return std::nullopt;
  return std::pair((before + problem.drop_front(head.size())).str(), cost);
}

} // namespace

Expected<TuningFile> TuningFile::parse(const json::Object &root) {
  if (Error error = checkFormat(root, kFormat))
    return error;
  if (!root.getInteger("format") || !root.getArray("choices"))
    return createStringError(R"(it lacks "format" or "choices"; `ingot tune` writes such files)");

  TuningFile file;
  for (auto [index, item] : enumerate(*root.getArray("choices"))) {
    auto field = [&](StringRef key) {
      return item.getAsObject() ? item.getAsObject()->getString(key).value_or("").str() : "";
    };
    if (field("target").empty() || field("problem").empty() || field("schedule").empty())
      return createStringError(
          formatv(R"(choice {0} lacks "target", "problem" or "schedule")", index));
    Expected<Target> target = Target::parse(field("target"));
    if (!target)
      return target.takeError();
    const Choice choice{field("schedule"), !field("untuned").empty()};
    const auto known = file.choices[target->name()].try_emplace(field("problem"), choice).first;
    if (known->second.schedule != choice.schedule)
      return createStringError("it has two schedules for " + field("problem"));
  }
  return file;
}

TuningFile::Choices TuningFile::match(const std::string &target,
                                      const std::set<std::string> &problems) const {
  const auto given = choices.find(target);
  if (given == choices.end())
    return {};
  Choices matched;
  std::multimap<std::string, std::pair<int64_t, const Choice *>> spare;
  for (const auto &[problem, choice] : given->second)
    if (problems.contains(problem))
      matched.emplace(problem, choice);
    else if (const auto parts = splitCost(problem))
      spare.insert({parts->first, {parts->second, &choice}});

  for (const std::string &problem : problems) {
    const auto parts = splitCost(problem);
    if (!parts)
      continue;
    const auto [begin, end] = spare.equal_range(parts->first);
    auto distance = [&](const auto &row) { return std::abs(row.second.first - parts->second); };
    const auto nearest = std::min_element(
        begin, end, [&](const auto &a, const auto &b) { return distance(a) < distance(b); });
    // Nobody asked for this schedule here, so it need not be a candidate.
    if (nearest != end)
      matched.try_emplace(problem, Choice{nearest->second.second->schedule, true});
  }
  return matched;
}

} // namespace ingot
