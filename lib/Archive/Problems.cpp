// Where a node came from, and the report of those that cannot be imported.

#include "Problems.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::archive {

StringRef portablePath(StringRef path) {
  for (StringRef marker : {"site-packages/", "dist-packages/", "site-packages\\"})
    if (size_t at = path.rfind(marker); at != StringRef::npos)
      return path.drop_front(at + marker.size());
  if (path.starts_with("torch/"))
    return path;
  if (size_t at = path.rfind("/torch/nn/"); at != StringRef::npos)
    return path.drop_front(at + 1);
  return path.substr(path.find_last_of("/\\") + 1);
}

/// The innermost frame outside PyTorch itself, if there is one.
static void readFrame(StringRef trace, Origin &origin) {
  auto inTorch = [](StringRef file) { return file.starts_with("torch/"); };
  for (StringRef line : split(trace, '\n')) {
    line = line.ltrim();
    if (!line.consume_front("File \""))
      continue;
    auto [path, rest] = line.split("\", line ");
    StringRef file = portablePath(path);
    unsigned number = 0;
    // Code that FX generated has a name that varies from one export to the next.
    if (rest.consumeInteger(10, number) || file.starts_with("<eval_with_key>"))
      continue;
    if (origin.file.empty() || !inTorch(file) || inTorch(origin.file)) {
      origin.file = file;
      origin.line = number;
    }
  }
}

Origin readOrigin(Json node) {
  Origin origin;
  origin.op = node["target"].string();
  origin.op.consume_front("torch.ops.");

  auto [tag, output] = node["outputs"].at(0).variant();
  for (Json name : {node["name"], output["name"], output["as_name"], output.at(0)["name"]})
    if (origin.node.empty())
      origin.node = name.string();
  if (origin.node.empty())
    origin.node = origin.op.split('.').second.split('.').first;

  // "key,path,class;key,path,class", from the root inwards.
  StringRef stack = node["metadata"]["nn_module_stack"].string();
  origin.module = stack.substr(stack.rfind(';') + 1).rsplit(',').first.rsplit(',').second;
  if (origin.module.consume_front("L['self']"))
    origin.module.consume_front(".");
  readFrame(node["metadata"]["stack_trace"].string(), origin);
  return origin;
}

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
