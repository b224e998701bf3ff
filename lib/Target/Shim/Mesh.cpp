#include "Mesh.h"

#include "Launches.h"

#include "ingot/Dialect/Plan/External.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;
namespace json = llvm::json;

namespace ingot::shim {
namespace {

std::string spellSizes(prim::Sizes sizes) {
  std::string text = "(const int64_t[]){";
  for (const sym::Expr size : sizes)
    text += size.str() + ", ";
  return text + "0}";
}

sym::Expr bytesIn(prim::TensorType type) {
  return type.getNumElements() * byteSize(type.getDType());
}

/// `axes` gives the stored axis for each of the tensor's own.
json::Object describeParts(const prim::Sharded &parts, ArrayRef<int64_t> axes,
                           ArrayRef<prim::MeshAxis> mesh) {
  json::Array shape, splits;
  for (const int64_t axis : axes)
    shape.push_back(jsonSize(parts.whole.getShape()[axis]));
  json::Object placements;
  for (const prim::MeshAxis axis : mesh)
    placements[axis.name] = "Replicate";
  for (const auto &[meshAxis, split] : parts.splits) {
    const int64_t axis = llvm::find(axes, split.axis) - axes.begin();
    placements[mesh[meshAxis].name] =
        split.axis < 0 ? "Partial" : formatv("Shard({0})", axis).str();
    if (split.axis >= 0)
      splits.push_back(json::Object{{"mesh_axis", mesh[meshAxis].name},
                                    {"axis", axis},
                                    {"period", jsonSize(split.period)},
                                    {"chunk", jsonSize(split.chunk)},
                                    {"copies", split.copies}});
  }
  return json::Object{{"shape", std::move(shape)},
                      {"dtype", dtypeName(parts.whole.getDType())},
                      {"placements", std::move(placements)},
                      {"splits", std::move(splits)}};
}

json::Array describeTensors(ModuleOp module, ArrayRef<prim::MeshAxis> mesh) {
  json::Array list;
  for (prim::GlobalOp global : module.getOps<prim::GlobalOp>()) {
    const auto parts = prim::Sharded::from(global->getAttr(prim::kShardAttribute));
    if (!parts)
      continue;
    for (const DictionaryAttr tensor : prim::wholeOf(global).second.getAsRange<DictionaryAttr>()) {
      json::Object item =
          describeParts(*parts, *prim::findStoredAxes(parts->whole.getShape(), tensor), mesh);
      item["name"] = jsonText(tensor.getAs<StringAttr>("name"));
      item["kind"] = global.getState() ? "state" : "weight";
      item["bytes"] = jsonSize(bytesIn(parts->whole));
      item["rank_bytes"] = jsonSize(bytesIn(global.getType()));
      list.push_back(std::move(item));
    }
  }
  if (const auto tensors = module->getAttrOfType<ArrayAttr>(prim::kLocalTensorsAttribute)) {
    for (const DictionaryAttr tensor : tensors.getAsRange<DictionaryAttr>()) {
      const prim::Sharded parts = *prim::Sharded::from(tensor.get("parts"));
      json::Object item =
          describeParts(parts, llvm::to_vector(llvm::seq(parts.whole.getRank())), mesh);
      for (const StringRef key : {"name", "kind", "entry"})
        item[key] = jsonText(tensor.getAs<StringAttr>(key));
      list.push_back(std::move(item));
    }
  }
  return list;
}

/// What a rank sends under a ring algorithm, of which no algorithm sends much less.
sym::Expr bytesSent(StringRef kind, sym::Expr operand, int64_t ranks) {
  if (kind == "all_gather")
    return operand * (ranks - 1);
  return sym::floorDiv(operand * (ranks - 1) * (kind == "all_reduce" ? 2 : 1), ranks);
}

} // namespace

std::string spellMesh(const Library &library) {
  SmallVector<std::string> items, sizes;
  for (const prim::MeshAxis axis : prim::meshOf(library.variants.front().module)) {
    sizes.push_back(llvm::itostr(axis.size));
    items.push_back(axis.name.str() + "=" + sizes.back());
  }
  if (items.empty())
    return "NULL";
  return formatv("&(const IngotMeshLayout){{{0}, {1}, {{{2}}, ingot_{3}_load}",
                 quote(llvm::join(items, ",")), sizes.size(), llvm::join(sizes, ", "),
                 library.isCuda() ? "nccl" : "mpi");
}

std::string spellParts(prim::GlobalOp global) {
  const auto parts = prim::Sharded::from(global->getAttr(prim::kShardAttribute));
  if (!parts)
    return "NULL";
  std::string splits;
  for (const auto &[meshAxis, split] : parts->splits)
    splits += formatv("{{{0}, {1}, {2}, {3}, {4}}, ", meshAxis, split.axis, split.period.offset(),
                      split.chunk.offset(), split.copies);
  return formatv("&(const IngotParts){{{0}, {1}, {2}, {3}, {4}, (const IngotSplit[]){{{5}}}",
                 byteSize(parts->whole.getDType()), parts->whole.getRank(),
                 spellSizes(parts->whole.getShape()), spellSizes(global.getType().getShape()),
                 parts->splits.size(), splits);
}

std::string defineCoordinates(ModuleOp module, Speller &spell) {
  std::string statements;
  for (const prim::MeshAxis axis : prim::meshOf(module)) {
    if (const sym::Atom *symbol = axis.rank().asAtom()) {
      spell.define(*symbol);
      statements += formatv("  const int64_t {0} = call->coordinates[{1}];\n", spell(symbol->self),
                            axis.index);
    }
  }
  return statements;
}

void printSharding(const Library &library, json::OStream &out) {
  const ModuleOp module = library.variants.front().module;
  const SmallVector<prim::MeshAxis> mesh = prim::meshOf(module);
  if (mesh.empty())
    return;
  json::Array axes, collectives;
  int64_t ranks = 1;
  for (const prim::MeshAxis axis : mesh) {
    axes.push_back(json::Object{{"name", axis.name}, {"size", axis.size}});
    ranks *= axis.size;
  }

  json::Object traffic;
  for (plan::EntryOp entry : library.entries()) {
    sym::Expr total = 0;
    entry.walk([&](plan::ExternOp call) {
      if (!call.getCallee().starts_with(prim::kCollectivePrefix))
        return;
      const int64_t axis = cast<IntegerAttr>(call.getArguments()[1]).getInt();
      const auto type = cast<prim::TensorType>(cast<TypeAttr>(call.getTensors()[0]).getValue());
      const sym::Expr sent =
          bytesSent(call.getLabel(), bytesIn(type), axis < 0 ? ranks : mesh[axis].size);
      const SmallVector<Origin> origins = getOrigins(call.getLoc());
      const auto cause = call->getAttrOfType<StringAttr>(prim::kCauseAttribute);
      total = total + sent;
      collectives.push_back(
          json::Object{{"entry", jsonText(entry.getSymName())},
                       {"kind", call.getLabel()},
                       {"mesh_axis", axis < 0 ? json::Value(nullptr) : mesh[axis].name},
                       {"dtype", dtypeName(type.getDType())},
                       {"shape", json::Array(llvm::map_range(type.getShape(), jsonSize))},
                       {"bytes", jsonSize(bytesIn(type))},
                       {"sent_bytes", jsonSize(sent)},
                       {"module", jsonText(origins.empty() ? "" : origins.back().module)},
                       {"cause", jsonText(cause ? cause.getValue() : "")}});
    });
    traffic[entry.getSymName()] = jsonSize(total);
  }
  out.attribute("sharding", json::Object{{"mesh", std::move(axes)},
                                         {"ranks", ranks},
                                         {"tensors", describeTensors(module, mesh)},
                                         {"collectives", std::move(collectives)},
                                         {"sent_bytes", std::move(traffic)}});
}

} // namespace ingot::shim
