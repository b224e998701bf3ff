// Reads what an archive records of each node's source: its module, and its Python stack.

#include "Origins.h"

#include "Contents.h"
#include "ingot/Archive/Stacks.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::archive {

/// Keeps a package's own folders and drops those of the machine that exported it.
static StringRef portablePath(StringRef path) {
  for (StringRef marker : {"site-packages/", "dist-packages/", "site-packages\\"})
    if (size_t at = path.rfind(marker); at != StringRef::npos)
      return path.drop_front(at + marker.size());
  if (path.starts_with("torch/"))
    return path;
  if (size_t at = path.rfind("/torch/nn/"); at != StringRef::npos)
    return path.drop_front(at + 1);
  return path.substr(path.find_last_of("/\\") + 1);
}

/// The place that a line of a stack trace names, if it names one.
static std::optional<Frame> readPlace(StringRef line) {
  line = line.ltrim();
  if (!line.consume_front("File \""))
    return std::nullopt;
  auto [path, rest] = line.split("\", line ");
  Frame frame{portablePath(path), 0, ""};
  return rest.consumeInteger(10, frame.line) ? std::nullopt : std::optional(frame);
}

static bool isInTorch(StringRef file) { return file.starts_with("torch/"); }

/// Code that FX generated has a name that varies from one export to the next.
static bool isGenerated(StringRef file) { return file.starts_with("<eval_with_key>"); }

/// The innermost frame outside PyTorch itself, if there is one.
static void readSource(StringRef trace, Origin &origin) {
  for (StringRef line : split(trace, '\n')) {
    const std::optional<Frame> frame = readPlace(line);
    if (frame && !isGenerated(frame->file) &&
        (origin.file.empty() || !isInTorch(frame->file) || isInTorch(origin.file))) {
      origin.file = frame->file;
      origin.line = frame->line;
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
  readSource(node["metadata"]["stack_trace"].string(), origin);
  return origin;
}

/// A frame is a line that names its place, and then the text there, unless that was unavailable.
static std::vector<Frame> readFrames(StringRef trace, const Origin &origin) {
  std::vector<Frame> frames;
  for (StringRef line : split(trace, '\n')) {
    if (const std::optional<Frame> frame = readPlace(line))
      frames.push_back(*frame);
    else if (!frames.empty() && frames.back().text.empty())
      frames.back().text = line.trim();
  }
  while (!frames.empty() &&
         (frames.back().file != origin.file || frames.back().line != origin.line))
    frames.pop_back();
  erase_if(frames, [&](const Frame &frame) {
    return frame.file != origin.file && (isInTorch(frame.file) || isGenerated(frame.file));
  });
  return frames;
}

Stacks readStacks(const Archive &archive) {
  Stacks stacks;
  SmallVector<Json> graphs = {archive.getContents().program.root()["graph_module"]["graph"]};
  while (!graphs.empty()) {
    for (Json node : graphs.pop_back_val()["nodes"].elements()) {
      const Origin origin = readOrigin(node);
      stacks.try_emplace({origin.node.str(), origin.source()},
                         readFrames(node["metadata"]["stack_trace"].string(), origin));
      for (Json input : node["inputs"].elements())
        if (Json inner = input["arg"]["as_graph"])
          graphs.push_back(inner["graph"]);
    }
  }
  return stacks;
}

} // namespace ingot::archive
