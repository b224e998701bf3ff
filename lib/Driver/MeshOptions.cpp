#include "MeshOptions.h"

#include "ShardPlan.h"

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Dialect/Prim/Mesh.h"
#include "ingot/Driver/JsonFile.h"
#include "ingot/Passes/Sharding.h"
#include "ingot/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using llvm::Error;
using llvm::Expected;

namespace ingot {
namespace {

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

Error applyPlan(StringRef path, ModuleOp module) {
  SmallVector<StringRef> axes;
  for (const prim::MeshAxis axis : prim::meshOf(module))
    axes.push_back(axis.name);
  Expected<llvm::json::Object> root = readJsonObject(path);
  Expected<ShardPlan> plan = root ? ShardPlan::parse(*root, axes) : root.takeError();
  if (!plan)
    return makeError(Fault::BadInput, "cannot use the sharding plan " + path + ": " +
                                          llvm::toString(plan.takeError()));

  Builder builder(module.getContext());
  auto list = [&](ArrayRef<std::string> texts) {
    return builder.getStrArrayAttr(SmallVector<StringRef>(texts));
  };
  NamedAttrList placements, groups;
  for (const auto &[pattern, texts] : plan->placements)
    placements.append(pattern, list(texts));
  for (const auto &[group, axis] : plan->groups)
    groups.append(group, builder.getStringAttr(axis));
  module->setAttr(kShardPlanAttribute,
                  builder.getDictionaryAttr({{"placements", builder.getDictionaryAttr(placements)},
                                             {"local", list(plan->local)}}));
  if (!plan->groups.empty())
    module->setAttr(prim::kGroupsAttribute, builder.getDictionaryAttr(groups));
  return Error::success();
}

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
  return applyPlan(options.shard, module);
}

Error blameMeshOptions(ModuleOp module, Error error) {
  return module->hasAttr(prim::kBadMeshAttribute)
             ? makeError(Fault::BadInput, llvm::toString(std::move(error)))
             : std::move(error);
}

} // namespace ingot
