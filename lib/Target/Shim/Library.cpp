// Works out where things lie: weights, state and kernels.

#include "Printers.h"

#include "ingot/Dialect/Plan/Control.h"
#include "ingot/Dialect/Prim/Mesh.h"
#include "ingot/Support/Target.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

using namespace mlir;

namespace ingot::shim {

StringRef compilerVersion() { return INGOT_VERSION; }

static StringRef stemOf(StringRef path) {
  const StringRef file = llvm::sys::path::filename(path);
  StringRef stem = file.contains(".so.") ? file.split(".so.").first : llvm::sys::path::stem(file);
  stem.consume_front("lib");
  return stem.empty() ? "model" : stem;
}

std::string modelName(StringRef path) {
  std::string name = stemOf(path).str();
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  // The runtime's own symbols begin with "ingot", and atomic_load is C's.
  if (!llvm::isAlpha(name.front()) || name.starts_with("ingot") || name == "atomic")
    return "model_" + name;
  return name;
}

std::string headerPath(StringRef path) {
  SmallString<128> header = llvm::sys::path::parent_path(path);
  llvm::sys::path::append(header, stemOf(path) + ".h");
  return header.str().str();
}

/// Returns the global's offset.
template <typename Key>
static int64_t place(prim::GlobalOp global, Key key,
                     llvm::MapVector<Key, Library::Storage> &storages, int64_t &end) {
  const prim::TensorType type = global.getType();
  const int64_t bytes = *type.getNumElements().constant() * byteSize(type.getDType());
  const auto [storage, isNew] = storages.insert({key, {global, end, bytes}});
  if (isNew)
    end += static_cast<int64_t>(llvm::alignTo(bytes, plan::kAlignment));
  return storage->second.offset;
}

static Library::WeightKey keyOf(prim::GlobalOp weight) {
  if (const auto contents = weight->getAttrOfType<StringAttr>(kContentsAttribute))
    return {"", contents};
  return {weight.getSymName(), ""};
}

static void addLaunch(Library &library, size_t variant, plan::LaunchOp launch) {
  Library::Function &function =
      library.functions[{variant, launch.getKernel(), launch.getScheduleName()}];
  if (auto grid = dyn_cast<plan::GridAttr>(launch.getSchedule()))
    function.sharedBytes = std::max(function.sharedBytes, grid.getSharedBytes());
  if (!launch.isAlternative())
    return;
  auto *choice =
      library.choices.try_emplace({variant, launch.getCandidateAttr().getProblem()}).first;
  SmallVector<StringRef> &schedules = choice->second;
  function.choice = choice - library.choices.begin();
  function.schedule = llvm::find(schedules, launch.getScheduleName()) - schedules.begin();
  if (function.schedule == std::ssize(schedules))
    schedules.push_back(launch.getScheduleName());
}

static void addVariant(Library &library, ModuleOp module) {
  const size_t index = library.variants.size();
  Library::Variant &variant = library.variants.emplace_back();
  variant.module = module;
  variant.target = Target::of(module).name();
  variant.entries = llvm::to_vector(module.getOps<plan::EntryOp>());
  library.target += (index ? "," : "") + variant.target;
  for (prim::GlobalOp global : module.getOps<prim::GlobalOp>())
    if (global.getState())
      place(global, global.getSymName(), library.states, library.stateBytes);

  const SymbolTable symbols(module);
  for (plan::EntryOp entry : variant.entries) {
    for (Operation &op : *entry.getBody()) {
      if (auto use = dyn_cast<plan::GlobalOp>(op); use && !use->use_empty()) {
        if (auto global = symbols.lookup<prim::GlobalOp>(use.getGlobal()); !global.getState())
          variant.weightOffsets[use.getGlobal()] =
              place(global, keyOf(global), library.weights, library.weightBytes);
      } else if (auto gemm = dyn_cast<plan::GemmOp>(op)) {
        library.functions.try_emplace({index, gemm.getEpilogue(), ""});
      } else if (auto launch = dyn_cast<plan::LaunchOp>(op)) {
        addLaunch(library, index, launch);
      }
    }
  }
}

Library::Library(ArrayRef<ModuleOp> modules, StringRef name) : name(name) {
  for (const ModuleOp module : modules)
    addVariant(*this, module);
}

static TensorInfo contiguous(const Twine &name, prim::TensorType type) {
  return {name.str(), type.getDType(), sym::Shape(type.getShape()),
          llvm::to_vector(llvm::seq(type.getRank()))};
}

SmallVector<TensorInfo> describeInputs(plan::EntryOp entry) {
  return llvm::map_to_vector(plan::getInputs(entry), [](plan::InputOp input) {
    TensorInfo info = contiguous(input.getLabel(), input.getTensor());
    if (std::optional<ArrayRef<int64_t>> order = input.getOrder())
      info.order.assign(*order);
    info.written = input.getWritten();
    return info;
  });
}

SmallVector<TensorInfo> describeOutputs(plan::EntryOp entry) {
  auto outputs = llvm::map_to_vector(plan::getOutputs(entry), [](plan::OutputOp output) {
    const std::string numbered = "output_" + llvm::utostr(output.getIndex());
    return contiguous(output.getLabel().value_or(numbered), output.getTensor());
  });
  for (plan::DeliverOp deliver : entry.getOps<plan::DeliverOp>())
    outputs[deliver.getOutput()].sizedByData = true;
  return outputs;
}

/// The order of the axes, if the strides visit each of `elements` once.
static std::optional<SmallVector<int64_t>> denseOrder(ArrayRef<int64_t> sizes,
                                                      ArrayRef<int64_t> strides, int64_t elements) {
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  int64_t expected = 1;
  for (const int64_t axis : llvm::reverse(order)) {
    if (sizes[axis] != 1 && strides[axis] != expected && elements != 0)
      return std::nullopt;
    expected *= sizes[axis];
  }
  return expected == elements ? std::optional(order) : std::nullopt;
}

TensorInfo describeStorage(prim::GlobalOp global) {
  const auto [type, tensors] = prim::wholeOf(global);
  TensorInfo info = contiguous(global.getSymName(), type);
  if (!tensors || tensors.empty())
    return info;
  info.name = cast<DictionaryAttr>(tensors[0]).getAs<StringAttr>("name").str();
  for (const DictionaryAttr tensor : tensors.getAsRange<DictionaryAttr>()) {
    const ArrayRef<int64_t> sizes = tensor.getAs<DenseI64ArrayAttr>("sizes");
    const ArrayRef<int64_t> strides = tensor.getAs<DenseI64ArrayAttr>("strides");
    if (auto order = denseOrder(sizes, strides, *type.getNumElements().constant()))
      return {tensor.getAs<StringAttr>("name").str(), info.dtype, sym::Shape(sizes), *order};
  }
  return info;
}

SmallVector<const sym::Atom *> symbolsOf(plan::EntryOp entry) {
  llvm::MapVector<StringRef, const sym::Atom *> symbols;
  for (plan::InputOp input : plan::getInputs(entry))
    for (const sym::Expr size : input.getTensor().getShape())
      for (const sym::Atom *leaf : size.leaves())
        symbols.try_emplace(leaf->name, leaf);
  return llvm::to_vector(llvm::make_second_range(symbols));
}

} // namespace ingot::shim
