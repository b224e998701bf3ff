#include "MeshOptions.h"

#include "JsonFile.h"

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Dialect/Prim/Mesh.h"
#include "ingot/Passes/Sharding.h"
#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::createStringError;
using llvm::Error;
using llvm::Expected;
namespace json = llvm::json;

namespace ingot {
namespace {

constexpr int64_t kFormat = 1;
/// As in runtime/core/mesh.h.
constexpr size_t kMostAxes = 4;
constexpr int64_t kMostRanks = 16384;

Error parseMesh(StringRef text, ModuleOp module) {
  auto refuse = [&](const Twine &cause) {
    return makeError(Fault::BadInput, "cannot use --mesh " + text + ": " + cause);
  };
  Builder builder(module.getContext());
  SmallVector<Attribute> axes;
  SetVector<StringRef> names;
  int64_t ranks = 1;
  for (const StringRef item : llvm::split(text, ',')) {
    const auto [name, number] = item.trim().split('=');
    int64_t size = 0;
    if (name.empty() || !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }) ||
        number.getAsInteger(10, size) || size < 1)
      return refuse("give each axis a name and a positive size, as in tp=2 or dp=2,tp=4");
    if (!names.insert(name))
      return refuse("two axes are named " + name);
    if (size > kMostRanks || (ranks *= size) > kMostRanks || names.size() > kMostAxes)
      return refuse("a mesh has at most " + Twine(kMostAxes) + " axes and " + Twine(kMostRanks) +
                    " ranks");
    axes.push_back(builder.getDictionaryAttr(
        {{"name", builder.getStringAttr(name)}, {"size", builder.getI64IntegerAttr(size)}}));
  }
  module->setAttr(prim::kMeshAttribute, builder.getArrayAttr(axes));
  return Error::success();
}

class PlanReader {
public:
  explicit PlanReader(ModuleOp module) : module(module), builder(module.getContext()) {
    for (const prim::MeshAxis axis : prim::meshOf(module))
      axes.push_back(axis.name);
  }

  Error read(const json::Object &root) {
    // Without a number for "format", it is a `tp_plan` as transformers has them.
    const std::optional<int64_t> format = root.getInteger("format");
    if (!format)
      return readPlacements(root, {});
    if (*format != kFormat)
      return createStringError(
          llvm::formatv("it has format {0}, and this ingot reads format {1}", *format, kFormat));
    if (Error error = checkKeys(root, {"format", "placements", "local", "groups"}))
      return error;
    for (const StringRef key : {"placements", "groups"})
      if (root.get(key) && !root.getObject(key))
        return createStringError("\"" + key + "\" must be an object");
    std::vector<std::string> local;
    json::Path::Root path;
    if (root.get("local") && !json::fromJSON(*root.get("local"), local, path))
      return createStringError("\"local\" must be a list of names");
    if (const json::Object *groups = root.getObject("groups"))
      if (Error error = readGroups(*groups))
        return error;
    const json::Object none, *placements = root.getObject("placements");
    return readPlacements(placements ? *placements : none, local);
  }

private:
  Expected<size_t> findAxis(StringRef name) const {
    if (const auto *found = llvm::find(axes, name); found != axes.end())
      return found - axes.begin();
    return createStringError("\"" + name + "\" is no axis of the mesh, which has " +
                             llvm::join(axes, ", "));
  }

  Error readGroups(const json::Object &groups) {
    NamedAttrList list;
    for (const StringRef group : sortedKeys(groups)) {
      const StringRef axis = groups.getString(group).value_or("");
      if (Error error = findAxis(axis).takeError())
        return error;
      if (!group.empty())
        list.set(group, builder.getStringAttr(axis));
    }
    module->setAttr(prim::kGroupsAttribute, builder.getDictionaryAttr(list));
    return Error::success();
  }

  /// A string for each axis of the mesh.
  Expected<Attribute> readPlacement(const json::Value &value) {
    SmallVector<const json::Value *> given(axes.size());
    if (const json::Object *byName = value.getAsObject()) {
      for (const StringRef name : sortedKeys(*byName)) {
        Expected<size_t> axis = findAxis(name);
        if (!axis)
          return axis.takeError();
        given[*axis] = byName->get(name);
      }
    } else if (const json::Array *inOrder = value.getAsArray()) {
      if (inOrder->size() != axes.size())
        return createStringError("a list needs an entry for each axis of the mesh");
      given = llvm::to_vector(llvm::make_pointer_range(*inOrder));
    } else {
      given[std::min<size_t>(llvm::find(axes, "tp") - axes.begin(), axes.size() - 1)] = &value;
    }

    SmallVector<StringRef> texts;
    for (const json::Value *item : given) {
      texts.push_back(item ? item->getAsString().value_or("") : "");
      if (item && !isPlacementOrStyle(texts.back()))
        return createStringError(llvm::formatv(
            "{0} is no style, such as colwise or rowwise, nor Shard(d), Replicate or Partial",
            *item));
    }
    return builder.getStrArrayAttr(texts);
  }

  Error readPlacements(const json::Object &placements, ArrayRef<std::string> local) {
    NamedAttrList rows;
    for (const StringRef pattern : sortedKeys(placements)) {
      if (pattern.empty())
        return createStringError("a pattern is empty");
      Expected<Attribute> placement = readPlacement(*placements.get(pattern));
      if (!placement)
        return createStringError("for \"" + pattern + "\", " +
                                 llvm::toString(placement.takeError()));
      rows.set(pattern, *placement);
    }
    module->setAttr(kShardPlanAttribute,
                    builder.getDictionaryAttr(
                        {{"placements", builder.getDictionaryAttr(rows)},
                         {"local", builder.getStrArrayAttr(SmallVector<StringRef>(local))}}));
    return Error::success();
  }

  ModuleOp module;
  Builder builder;
  SmallVector<StringRef> axes;
};

bool holdsCollectives(ModuleOp module) {
  bool found = false;
  module.walk(
      [&](aten::CallOp call) { found |= call.getCallee().starts_with("_c10d_functional::"); });
  return found;
}

} // namespace

Error applyMeshOptions(const CompileOptions &options, ModuleOp module) {
  if (options.mesh.empty())
    return options.shard.empty()
               ? Error::success()
               : makeError(Fault::BadInput, "--shard needs the ranks, as in --mesh tp=2");
  if (options.lazy)
    return makeError(Fault::BadInput,
                     "ranks that tune themselves would fall out of step, so --mesh "
                     "needs kernels that are compiled ahead of time");
  if (Error error = parseMesh(options.mesh, module))
    return error;
  if (options.shard.empty())
    return holdsCollectives(module)
               ? Error::success()
               : makeError(Fault::BadInput, "the archive holds no collectives, so --mesh needs "
                                            "--shard PLAN.json or --shard auto");
  if (options.shard == "auto") {
    module->setAttr(kShardPlanAttribute, StringAttr::get(module.getContext(), "auto"));
    return Error::success();
  }
  options.onRead(options.shard);
  Expected<json::Object> root = readJsonObject(options.shard);
  if (Error error = root ? PlanReader(module).read(*root) : root.takeError())
    return makeError(Fault::BadInput, "cannot use the sharding plan " + options.shard + ": " +
                                          llvm::toString(std::move(error)));
  return Error::success();
}

Error blameMeshOptions(ModuleOp module, Error error) {
  return module->hasAttr(prim::kBadMeshAttribute)
             ? makeError(Fault::BadInput, llvm::toString(std::move(error)))
             : std::move(error);
}

} // namespace ingot
