// The storages of one or more archives, as `prim.global`s.

#include "Globals.h"

#include "Errors.h"
#include "ingot/Analysis/ViewOrigins.h"
#include "ingot/Dialect/Prim/Number.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/Sequence.h"

using namespace llvm;

namespace ingot::archive {

std::optional<SmallVector<int64_t>> getDenseOrder(const StoredTensor &tensor) {
  SmallVector<int64_t> order = to_vector(seq<int64_t>(std::ssize(tensor.sizes)));
  auto isDense = [&] {
    int64_t expected = 1;
    for (int64_t axis : reverse(order)) {
      if (tensor.sizes[axis] != 1 && tensor.strides[axis] != expected)
        return false;
      expected *= tensor.sizes[axis];
    }
    return tensor.offset == 0;
  };
  if (isDense())
    return order;
  auto key = [&](int64_t axis) { return std::pair(-tensor.strides[axis], axis); };
  llvm::sort(order, [&](int64_t a, int64_t b) { return key(a) < key(b); });
  return isDense() ? std::optional(order) : std::nullopt;
}

int64_t Globals::Storage::extent() const {
  int64_t extent = 0;
  for (const Member &member : members)
    extent = std::max(extent, member.tensor->extent());
  return extent;
}

Globals::Globals(mlir::ModuleOp module, ArrayRef<std::string> functionNames,
                 const StringSet<> &separate)
    : module(module), builder(module.getBodyRegion()), separate(separate) {
  symbolNames.insert_range(functionNames);
}

Expected<StringMap<prim::GlobalOp>> Globals::add(const Archive &archive, const Program &program) {
  archives.push_back(&archive);
  const Archive::Contents &contents = archive.getContents();
  MapVector<std::pair<StringRef, int>, Storage> storages;
  for (const Lifted &input : program.lifted) {
    auto found = contents.tensors.find(input.name);
    if (found == contents.tensors.end())
      return archive.blame(damaged("it has no entry for " + input.kind + " '" + input.name + "'"));
    if (input.name.starts_with("ingot."))
      return archive.blame(
          unsupported("has a weight named '" + input.name +
                      "', but that prefix is for ingot's own state. Rename the module"));
    const StoredTensor &tensor = found->second;
    const ElementType type = ElementType::fromCode(program.metaOf(input.node)["dtype"]);
    const std::optional<DType> dtype = type.dtype;
    if (!dtype || tensor.pickled || tensor.isEmpty())
      continue;
    if (tensor.type.name != type.name)
      return archive.blame(damaged("'" + input.name + "' was saved as " + tensor.type.name +
                                   ", and the graph takes it as " + type.name));
    auto key = std::pair(StringRef(tensor.file), static_cast<int>(*dtype));
    storages.insert({key, {tensor.file, *dtype}})
        .first->second.members.push_back({&input, &tensor});
  }

  StringMap<prim::GlobalOp> globals;
  for (const Storage &storage : make_second_range(storages)) {
    Expected<prim::GlobalOp> shared = findShared(storage);
    if (!shared)
      return shared.takeError();
    prim::GlobalOp global = *shared ? *shared : create(storage);
    if (Error error = noteNumber(storage, global))
      return std::move(error);
    for (const Member &member : storage.members)
      globals[member.input->node] = global;
    list(global, storage.members);
  }
  return globals;
}

/// Export numbers the tensors that it finds without a name, so their names mean nothing.
static bool isAnonymous(StringRef name) { return name.contains("lifted_tensor_"); }

Error Globals::noteNumber(const Storage &storage, prim::GlobalOp global) {
  auto type = dyn_cast<mlir::FloatType>(toType(global.getContext(), storage.dtype));
  if (!type || storage.extent() != 1 || !isAnonymous(global.getSymName()) ||
      storage.members[0].tensor->isAbsent())
    return Error::success();
  Expected<StringRef> bytes = archives.back()->getBytes(storage.file);
  if (!bytes)
    return bytes.takeError();
  APInt bits(type.getWidth(), 0);
  LoadIntFromMemory(bits, bytes->bytes_begin(), byteSize(storage.dtype));
  global->setAttr(
      prim::kNumberAttribute,
      builder.getF64FloatAttr(APFloat(type.getFloatSemantics(), bits).convertToDouble()));
  return Error::success();
}

Expected<prim::GlobalOp> Globals::findShared(const Storage &storage) {
  prim::GlobalOp shared;
  SmallVector<const Lifted *> matched;
  for (const auto &[input, tensor] : storage.members) {
    auto found = owners.find(input->name);
    if (found == owners.end() || isAnonymous(input->name) || separate.contains(input->name))
      continue;
    auto [global, theirs] = found->second;
    auto type = cast<prim::TensorType>(global.getType());
    if (type.getDType() == storage.dtype && type.getNumElements() == storage.extent() &&
        tensor->hasLayoutOf(*theirs) && (!shared || shared == global)) {
      shared = global;
      matched.push_back(input);
    } else if (input->kind != "constant") {
      return conflict({global, archives.back(), input}, "type or layout");
    }
  }
  if (!shared)
    return shared;
  Expected<bool> same = hasSameValues(storage, shared);
  if (!same)
    return same.takeError();
  if (!*same)
    for (const Lifted *input : matched)
      differences.push_back({shared, archives.back(), input});
  return shared;
}

Expected<bool> Globals::hasSameValues(const Storage &storage, prim::GlobalOp global) {
  if (storage.members[0].tensor->isAbsent())
    return true;
  Expected<StringRef> theirs = archives[global.getArchive()]->getBytes(*global.getFile());
  if (!theirs)
    return theirs.takeError();
  Expected<StringRef> ours = archives.back()->getBytes(storage.file);
  if (!ours)
    return ours.takeError();
  size_t bytes = storage.extent() * byteSize(storage.dtype);
  return theirs->take_front(bytes) == ours->take_front(bytes);
}

Error Globals::conflict(Difference difference, StringRef aspect) const {
  return makeError(Fault::BadInput,
                   "entry points share weights and state by name, but " + difference.input->kind +
                       " '" + difference.input->name + "' differs between " +
                       archives[difference.global.getArchive()]->getPath() + " and " +
                       difference.archive->getPath() + " in its " + aspect);
}

static StringSet<> findWrittenGlobals(mlir::ModuleOp module) {
  StringSet<> written;
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    ViewOrigins origins(function);
    for (auto reference : function.getOps<aten::GlobalOp>())
      if (origins.isWrittenAfter(reference, nullptr))
        written.insert(reference.getGlobal());
  }
  return written;
}

Expected<StringSet<>> Globals::checkShared() const {
  if (differences.empty())
    return StringSet<>();
  StringSet<> constants, written = findWrittenGlobals(module);
  for (Difference difference : differences) {
    if (written.contains(difference.global.getSymName()))
      continue;
    if (difference.input->kind != "constant")
      return conflict(difference, "values");
    constants.insert(difference.input->name);
  }
  return constants;
}

prim::GlobalOp Globals::create(const Storage &storage) {
  // A storage that one tensor fills takes that tensor's shape, so that using it needs no reshape.
  int64_t extent = storage.extent();
  sym::Shape shape = {extent};
  for (const Member &member : reverse(storage.members))
    if (auto order = getDenseOrder(*member.tensor); order && member.tensor->extent() == extent)
      shape = map_to_vector<4>(*order,
                               [&](int64_t axis) { return sym::Expr(member.tensor->sizes[axis]); });

  const Member *named = find_if(
      storage.members, [](const Member &member) { return member.input->kind != "constant"; });
  StringRef stem = (named == storage.members.end() ? storage.members[0] : *named).input->name;
  std::string name = stem.str();
  for (int suffix = 1; !symbolNames.insert(name).second; ++suffix)
    name = (stem + "#" + Twine(suffix)).str();

  auto type = prim::TensorType::get(builder.getContext(), shape, storage.dtype);
  return prim::GlobalOp::create(builder, builder.getUnknownLoc(), name, type, archives.size() - 1,
                                builder.getStringAttr(storage.file), /*state=*/false,
                                builder.getArrayAttr({}));
}

void Globals::list(prim::GlobalOp global, ArrayRef<Member> members) {
  SmallVector<mlir::Attribute> tensors = to_vector(*global.getTensors());
  for (const auto &[input, tensor] : members) {
    StringRef name = input->name;
    if (!owners.try_emplace(name, Owner{global, tensor}).second) {
      if (owners[name].global == global || !tensors.empty())
        continue;
      // A constant that merely has the name of another archive's.
      name = global.getSymName();
    } else if (isAnonymous(name) && !isAnonymous(global.getSymName())) {
      continue;
    }
    mlir::NamedAttrList keys(builder.getDictionaryAttr({
        {"name", builder.getStringAttr(name)},
        {"sizes", builder.getDenseI64ArrayAttr(tensor->sizes)},
        {"strides", builder.getDenseI64ArrayAttr(tensor->strides)},
        {"offset", builder.getI64IntegerAttr(tensor->offset)},
    }));
    if (input->requiresGrad)
      keys.set("requires_grad", builder.getUnitAttr());
    tensors.push_back(keys.getDictionary(builder.getContext()));
  }
  global.setTensorsAttr(builder.getArrayAttr(tensors));
}

} // namespace ingot::archive
