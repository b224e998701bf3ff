// The Python stack that an archive records for each node, with the text of its lines.

#include "ingot/Archive/Stacks.h"

#include "Contents.h"
#include "Problems.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::archive {

/// A frame is a line that names its place, and then the text there, unless that was unavailable.
static std::vector<Frame> readFrames(StringRef trace, const Origin &origin) {
  std::vector<Frame> frames;
  for (StringRef line : split(trace, '\n')) {
    line = line.trim();
    if (line.consume_front("File \"")) {
      auto [path, rest] = line.split("\", line ");
      Frame &frame = frames.emplace_back(portablePath(path), 0);
      rest.consumeInteger(10, frame.line);
    } else if (!frames.empty() && frames.back().text.empty()) {
      frames.back().text = line;
    }
  }
  while (!frames.empty() &&
         (frames.back().file != origin.file || frames.back().line != origin.line))
    frames.pop_back();
  erase_if(frames, [&](const Frame &frame) {
    return frame.file != origin.file &&
           (frame.file.starts_with("torch/") || frame.file.starts_with("<eval_with_key>"));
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
