#include "ingot/Target/Shim/Sources.h"

#include "Mesh.h"

#include "ingot/Dialect/Prim/Number.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

/// An embedded library keeps the original of a bias or a scale that it folded, and not a matrix's.
constexpr int64_t kMostKeptBytes = 64 << 10;

int64_t bytesIn(prim::TensorType type) {
  return *type.getNumElements().constant() * byteSize(type.getDType());
}

/// How many consecutive elements the tensor has, or 0 if it leaves gaps. Repeats do not count.
int64_t countCovered(const NamedTensor &tensor) {
  auto axes = llvm::to_vector(llvm::seq(tensor.shape.size()));
  llvm::sort(axes, [&](size_t a, size_t b) { return tensor.strides[a] < tensor.strides[b]; });
  int64_t covered = 1;
  for (const size_t axis : axes) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] > covered)
      return 0;
    covered += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return covered;
}

Source describe(prim::GlobalOp global) {
  const auto [whole, tensors] = prim::wholeOf(global);
  Source source{.global = global, .bytes = bytesIn(global.getType()), .wholeBytes = bytesIn(whole)};
  const int64_t elements = *whole.getNumElements().constant();
  SmallVector<std::pair<int64_t, int64_t>> spans;
  // A literal may be part of the kernels, so it has no name to replace it by.
  if (tensors && !global->hasAttr(prim::kNumberAttribute))
    for (const DictionaryAttr tensor : tensors.getAsRange<DictionaryAttr>()) {
      NamedTensor &named = source.names.emplace_back(
          NamedTensor{tensor.getAs<StringAttr>("name"), tensor.getAs<DenseI64ArrayAttr>("sizes"),
                      tensor.getAs<DenseI64ArrayAttr>("strides"),
                      tensor.getAs<IntegerAttr>("offset").getInt(), false});
      const int64_t covered = countCovered(named);
      named.fills = covered == elements && llvm::product_of(named.shape) == elements;
      spans.push_back({named.offset, named.offset + covered});
    }
  llvm::sort(spans);
  int64_t reached = 0;
  for (const auto [begin, end] : spans)
    if (begin <= reached)
      reached = std::max(reached, end);
  source.tiled = reached == elements;
  return source;
}

/// The weight that holds a fold's result, or null if no kernel reads it.
const Library::Storage *findResult(const Library &library, size_t fold, size_t result) {
  const auto *found = library.weights.find({"", Folds::nameOfResult(fold, result)});
  return found == library.weights.end() ? nullptr : &found->second;
}

void printNames(const Sources &sources, raw_ostream &os) {
  // Layers repeat their shapes, and the C compiler's time goes by the number of objects.
  llvm::StringMap<std::string> arrays;
  auto share = [&](StringRef type, auto items) {
    const std::string text = type.str() + spellArray(type, items);
    auto [found, isNew] = arrays.try_emplace(text, "source_list_" + llvm::utostr(arrays.size()));
    if (isNew)
      os << formatv("static const {0} {1}[] = {{{2}{3}0};\n", type, found->second,
                    llvm::make_range(items.begin(), items.end()), items.empty() ? "" : ", ");
    return found->second;
  };
  SmallVector<std::string> rows;
  for (const Source &source : sources.list)
    for (const NamedTensor &named : source.names)
      rows.push_back(
          formatv("    {{{{sizeof(ingot_tensor_info), {0}, {1}, {2}, {3}, {4}}, {5}, {6}, {7}},\n",
                  quote(named.name), spellDType(prim::GlobalOp(source.global).getType().getDType()),
                  named.shape.size(), share("int64_t", named.shape),
                  share("int32_t", llvm::to_vector(llvm::seq(named.shape.size()))),
                  share("int64_t", named.strides), named.offset, named.fills));
  os << "static const IngotNamedTensor source_names[] = {\n"
     << llvm::join(rows, "") << "    {}};\n"
     << "static const ingot_tensor_info *const source_infos[] = {\n";
  for (size_t index = 0; index < rows.size(); ++index)
    os << "    &source_names[" << index << "].info,\n";
  os << "    NULL};\n";
}

llvm::Error printFoldCode(const Library &code, raw_ostream &os) {
  declareCpuFunctions(code, os);
  for (auto [index, entry] : llvm::enumerate(code.entries())) {
    Speller spell;
    Constants unused;
    os << "\nstatic void fold" << index << "_body(IngotCall *call) {\n";
    if (llvm::Error error = printBody(code, 0, entry, spell, unused, os))
      return error;
    os << "}\n";
  }
  return llvm::Error::success();
}

void printFolds(const Sources &sources, raw_ostream &os) {
  llvm::StringMap<size_t> indices;
  for (auto [index, source] : llvm::enumerate(sources.list))
    indices[prim::GlobalOp(source.global).getSymName()] = index;
  os << "static const IngotFold folds[] = {\n";
  for (auto [index, fold] : llvm::enumerate(sources.folds.list)) {
    const plan::EntryOp entry = sources.folds.code->entries()[fold.function];
    const auto inputs = llvm::map_to_vector(
        fold.inputs, [&](prim::GlobalOp input) { return indices.at(input.getSymName()); });
    SmallVector<std::string> results;
    for (plan::OutputOp output : plan::getOutputs(entry)) {
      const Library::Storage *weight = findResult(sources.library, index, output.getIndex());
      results.push_back(formatv("{{{0}, {1}, {2}}", weight ? weight->offset : -1,
                                bytesIn(output.getTensor()),
                                byteSize(output.getTensor().getDType())));
    }
    os << formatv("    {{fold{0}_body, {1}, {2}, {3}, {4},\n     {5}, {6}},\n", fold.function,
                  Speller()(Workspace(entry).bytes), fold.rearranges, inputs.size(),
                  spellArray("const size_t", inputs), results.size(),
                  spellArray("const IngotFoldResult", results));
  }
  os << "    {}};\n";
}

} // namespace

std::string Folds::nameOfResult(size_t fold, size_t result) {
  return formatv("#fold{0}.{1}", fold, result);
}

Sources::Sources(const Library &library, const Folds &folds, WeightStorage storage)
    : library(library), folds(folds), storage(storage) {
  for (auto [index, state] : llvm::enumerate(llvm::make_second_range(library.states))) {
    Source &source = list.emplace_back(describe(state.global));
    source.state = static_cast<int64_t>(index);
  }
  ModuleOp module = library.variants.front().module;
  for (prim::GlobalOp global : module.getOps<prim::GlobalOp>())
    if (global.getFile() && !global.getState())
      list.push_back(describe(global));

  // Whether each input of a fold is needed again when another input changes.
  llvm::StringMap<bool> entangled;
  for (const Fold &fold : folds.list)
    for (prim::GlobalOp input : fold.inputs)
      entangled[input.getSymName()] |= fold.inputs.size() > 1 && !fold.rearranges;

  const bool embedded = storage == WeightStorage::Embedded;
  keptEnd = embedded ? library.weightBytes : 0;
  for (Source &source : list) {
    const StringRef symbol = source.global.getSymName();
    const bool isState = source.state >= 0;
    if (const auto *weight = library.weights.find({symbol, ""}); weight != library.weights.end())
      source.resident = weight->second.offset;
    const bool used = isState ? !embedded && source.global.getFile()
                              : source.resident >= 0 || entangled.contains(symbol);
    const bool inParts = !llvm::all_of(source.names, [](auto &named) { return named.fills; });
    const bool wanted = used && source.resident < 0 && (inParts || entangled.lookup(symbol));
    if (embedded ? wanted && (source.bytes <= kMostKeptBytes || !source.tiled)
                 : used && !source.tiled)
      source.kept = std::exchange(keptEnd, llvm::alignTo(keptEnd + source.bytes, plan::kAlignment));
    source.needed = used && !source.names.empty();
    source.held = isState || (wanted && (!embedded || source.kept >= 0));
  }
}

llvm::Expected<std::string> printSources(const Sources &sources) {
  for (const Source &source : sources.list)
    for (const NamedTensor &named : source.names)
      if (llvm::Error error = checkText("the name of the weight", named.name))
        return error;
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "\n// The sources of the weights\n\n"
        "#include \"core/host.h\"\n#include \"core/note.h\"\n#include \"core/sources.h\"\n\n";
  if (sources.folds.code)
    if (llvm::Error error = printFoldCode(*sources.folds.code, os))
      return error;
  printNames(sources, os);
  printFolds(sources, os);

  size_t names = 0;
  os << "static const IngotSource sources[] = {\n";
  for (const Source &source : sources.list)
    os << formatv("    {{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}},\n",
                  std::exchange(names, names + source.names.size()), source.names.size(),
                  source.bytes, source.resident, source.kept, source.state, source.tiled,
                  source.needed, source.held, spellParts(source.global));
  os << formatv("    {{}};\nconst IngotSources ingot_sources = {{\n"
                "    {0}, {1}, {2}, {3}, source_names, source_infos, {4}, sources, folds,\n"
                "    {5}};\n",
                sources.storage == WeightStorage::Embedded,
                sources.storage == WeightStorage::External ? quote(sources.file) : "NULL",
                sources.keptEnd, names, sources.list.size(), quote(sources.fingerprint));
  return text;
}

} // namespace ingot::shim
