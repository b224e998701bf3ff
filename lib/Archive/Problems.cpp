#include "Problems.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::archive {

void Problems::add(Fault fault, StringRef archive, const Origin &origin, const Twine &message,
                   StringRef note) {
  if (hasDamage())
    return;
  worst = fault;
  if (!note.empty() && !is_contained(notes, note))
    notes.push_back(note);
  auto [position, isNew] = positions.try_emplace(message.str(), problems.size());
  if (!isNew) {
    ++problems[position->second].repeats;
    return;
  }
  std::string place = origin.file.empty() ? archive.str() : origin.source();
  problems.push_back({place, origin.module.str(), position->first});
}

Error Problems::takeError() {
  if (problems.empty())
    return Error::success();
  SmallVector<std::string> lines;
  for (const Problem &problem : problems) {
    SmallVector<std::string> where;
    if (!problem.module.empty())
      where.push_back("in " + problem.module);
    if (problem.repeats > 0)
      where.push_back("and " + itostr(problem.repeats) + " more place" +
                      (problem.repeats == 1 ? "" : "s"));
    lines.push_back(problem.place + ": error: " + problem.message +
                    (where.empty() ? "" : " (" + join(where, ", ") + ")"));
  }
  for (StringRef note : notes)
    lines.push_back("  note: " + note.str());
  return makeError(worst, join(lines, "\n"));
}

} // namespace ingot::archive
