#include "ShardPlan.h"

#include "ingot/Driver/JsonFile.h"
#include "ingot/Passes/Sharding.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;

Expected<size_t> findAxis(ArrayRef<StringRef> axes, StringRef name) {
  if (const auto *found = find(axes, name); found != axes.end())
    return found - axes.begin();
  return createStringError("\"" + name + "\" is no axis of the mesh, which has " +
                           join(axes, ", "));
}

Expected<std::vector<std::string>> parsePlacement(const json::Value &value,
                                                  ArrayRef<StringRef> axes) {
  SmallVector<const json::Value *> given(axes.size());
  if (const json::Object *byName = value.getAsObject()) {
    for (const StringRef name : sortedKeys(*byName)) {
      Expected<size_t> axis = findAxis(axes, name);
      if (!axis)
        return axis.takeError();
      given[*axis] = byName->get(name);
    }
  } else if (const json::Array *inOrder = value.getAsArray()) {
    if (inOrder->size() != axes.size())
      return createStringError("a list needs an entry for each axis of the mesh");
    given = to_vector(make_pointer_range(*inOrder));
  } else {
    given[std::min<size_t>(find(axes, "tp") - axes.begin(), axes.size() - 1)] = &value;
  }

  std::vector<std::string> texts;
  for (const json::Value *item : given) {
    texts.emplace_back(item ? item->getAsString().value_or("") : "");
    if (item && !isPlacementOrStyle(texts.back()))
      return createStringError(
          formatv("{0} is no style, such as colwise or rowwise, nor Shard(d), Replicate or Partial",
                  *item));
  }
  return texts;
}

Error parsePlacements(const json::Object &placements, ArrayRef<StringRef> axes, ShardPlan &plan) {
  for (const StringRef pattern : sortedKeys(placements)) {
    if (pattern.empty())
      return createStringError("a pattern is empty");
    if (Error error =
            parsePlacement(*placements.get(pattern), axes).moveInto(plan.placements[pattern.str()]))
      return createStringError("for \"" + pattern + "\", " + toString(std::move(error)));
  }
  return Error::success();
}

Error parseGroups(const json::Object &groups, ArrayRef<StringRef> axes, ShardPlan &plan) {
  for (const StringRef group : sortedKeys(groups)) {
    const StringRef axis = groups.getString(group).value_or("");
    if (Error error = findAxis(axes, axis).takeError())
      return error;
    if (group.empty())
      return createStringError("the name of a group is empty");
    plan.groups[group.str()] = axis;
  }
  return Error::success();
}

Error parseLongForm(const json::Object &root, ArrayRef<StringRef> axes, ShardPlan &plan) {
  if (Error error = checkFormat(root, kFormat))
    return error;
  if (Error error = checkKeys(root, {"format", "placements", "local", "groups"}))
    return error;
  for (const StringRef key : {"placements", "groups"})
    if (root.get(key) && !root.getObject(key))
      return createStringError("\"" + key + "\" must be an object");
  if (Error error = readStrings(root, "local", plan.local))
    return error;
  if (const json::Object *groups = root.getObject("groups"))
    if (Error error = parseGroups(*groups, axes, plan))
      return error;
  const json::Object *placements = root.getObject("placements");
  return placements ? parsePlacements(*placements, axes, plan) : Error::success();
}

} // namespace

Expected<ShardPlan> ShardPlan::parse(const json::Object &root, ArrayRef<StringRef> axes) {
  ShardPlan plan;
  // Without a number for "format", it is a `tp_plan` as transformers has them.
  if (Error error = root.getInteger("format") ? parseLongForm(root, axes, plan)
                                              : parsePlacements(root, axes, plan))
    return error;
  return plan;
}

} // namespace ingot
