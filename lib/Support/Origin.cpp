#include "ingot/Support/Origin.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace ingot {

std::string Origin::source() const {
  return file.empty() ? std::string() : (file + ":" + Twine(line)).str();
}

Location makeOriginLoc(MLIRContext *context, const Origin &origin) {
  Location loc = origin.file.empty()
                     ? Location(UnknownLoc::get(context))
                     : Location(FileLineColLoc::get(context, origin.file, origin.line, 0));
  for (StringRef name : {origin.module, origin.op, origin.node})
    loc = NameLoc::get(StringAttr::get(context, name), loc);
  return loc;
}

static void collectLeaves(Location loc, SetVector<Location> &leaves) {
  if (auto fused = dyn_cast<FusedLoc>(loc))
    for (Location part : fused.getLocations())
      collectLeaves(part, leaves);
  else
    leaves.insert(loc);
}

SmallVector<Origin> getOrigins(Location loc) {
  SetVector<Location> leaves;
  collectLeaves(loc, leaves);
  SmallVector<Origin> origins;
  for (Location leaf : leaves) {
    auto node = dyn_cast<NameLoc>(leaf);
    auto op = node ? dyn_cast<NameLoc>(node.getChildLoc()) : nullptr;
    auto module = op ? dyn_cast<NameLoc>(op.getChildLoc()) : nullptr;
    if (!module)
      continue;
    Origin origin{node.getName(), op.getName(), module.getName()};
    if (auto source = dyn_cast<FileLineColLoc>(module.getChildLoc())) {
      origin.file = source.getFilename();
      origin.line = source.getLine();
    }
    origins.push_back(origin);
  }
  return origins;
}

Location mergeOrigins(Location first, Location second) {
  return first == second ? first : FusedLoc::get(first.getContext(), {first, second});
}

} // namespace ingot
