// Prints the JSON that docs/library-format.md describes.

#include "Launches.h"
#include "Mesh.h"
#include "Stages.h"

#include "ingot/Support/Report.h"
#include "ingot/Target/Shim/Sources.h"

#include "llvm/ADT/Sequence.h"

using namespace mlir;
namespace json = llvm::json;

namespace ingot::shim {
namespace {

json::Value bound(int64_t value) {
  return value == sym::kUnbounded || value == -sym::kUnbounded ? json::Value(nullptr) : value;
}

class MetadataPrinter {
public:
  MetadataPrinter(const Library &library, raw_ostream &os) : library(library), out(os) {}

  void print(const Sources *sources) {
    int64_t workspaceBytes = 0;
    for (const Library::Variant &variant : library.variants)
      for (const plan::EntryOp entry : variant.entries)
        workspaceBytes = std::max(workspaceBytes, Workspace(entry).bytes.range().max);

    out.object([&] {
      // It comes first, so that a reader finds it whatever else a later format changes.
      out.attribute("format", kMetadataFormat);
      out.attribute("compiler_version", compilerVersion());
      if (sources) {
        out.attribute("fingerprint", sources->fingerprint);
        const bool isExternal = sources->storage == WeightStorage::External;
        out.attribute("weights_file", isExternal ? jsonText(sources->file) : nullptr);
      }
      out.attribute("name", library.name);
      out.attribute("target", library.target);
      out.attribute("lazy", library.isLazy());
      out.attribute("workspace_bytes", bound(workspaceBytes));
      out.attribute("weight_bytes", library.weightBytes);
      out.attribute("state_bytes", library.stateBytes);
      // Passes add keys of their own, whose values they have already written as JSON.
      if (auto more =
              library.variants.front().module->getAttrOfType<DictionaryAttr>(kReportAttribute))
        for (const NamedAttribute key : more) {
          out.attributeBegin(key.getName());
          out.rawValue(cast<StringAttr>(key.getValue()));
          out.attributeEnd();
        }
      objects("entries", llvm::seq(library.entries().size()),
              [&](size_t index) { printEntry(index); });
      objects("weights", library.weights, [&](auto &named) { printStorage(named.second); });
      objects("state", library.states, [&](auto &named) { printStorage(named.second); });
      printSharding(library, out);
      out.attributeArray("kernels", [&] {
        for (const Library::Variant &variant : library.variants)
          for (const plan::EntryOp entry : variant.entries)
            Launches(library, entry).printKernels(out);
      });
    });
  }

private:
  template <typename Range, typename Print>
  void objects(StringRef key, const Range &items, Print printItem) {
    out.attributeArray(key, [&] {
      for (auto &&item : items)
        out.object([&] { printItem(item); });
    });
  }

  void printTensor(const TensorInfo &tensor) {
    out.attribute("name", jsonText(tensor.name));
    out.attribute("dtype", dtypeName(tensor.dtype));
    out.attribute("shape", json::Array(llvm::map_range(tensor.shape, jsonSize)));
    out.attribute("order", json::Array(tensor.order));
  }

  void printEntry(size_t index) {
    plan::EntryOp entry = library.entries()[index];
    out.attribute("name", jsonText(entry.getSymName()));
    objects("inputs", describeInputs(entry), [&](const TensorInfo &input) {
      printTensor(input);
      out.attribute("written", input.written);
    });
    objects("outputs", describeOutputs(entry),
            [&](const TensorInfo &output) { printTensor(output); });
    objects("symbols", symbolsOf(entry), [&](const sym::Atom *symbol) {
      out.attribute("name", symbol->name);
      out.attribute("min", bound(symbol->range.min));
      out.attribute("max", bound(symbol->range.max));
    });
    const plan::DataSizes data(entry);
    objects("data_symbols", data.all().keys(), [&](sym::Expr symbol) {
      const std::optional<sym::Expr> most = data.upperBound(symbol);
      out.attribute("name", symbol.str());
      out.attribute("max", most ? jsonSize(*most) : nullptr);
    });
    out.attributeArray("guards", [&] {
      if (const ArrayAttr guards = entry.getGuardsAttr())
        for (const DictionaryAttr guard : guards.getAsRange<DictionaryAttr>())
          out.value(jsonText(guard.getAs<StringAttr>("text")));
    });
    sym::Expr workspace = Workspace(entry).bytes;
    for (const Library::Variant &variant : llvm::drop_begin(library.variants))
      workspace = sym::max(workspace, Workspace(variant.entries[index]).bytes);
    out.attribute("workspace", jsonSize(workspace));
    out.attributeBegin("calling");
    out.rawValue(entry.getCalling().value_or("null"));
    out.attributeEnd();
    const Launches launches(library, entry);
    out.attributeArray("nodes", [&] { launches.printNodes(out); });
    out.attributeArray("buffers", [&] { launches.printBuffers(out); });
  }

  void printStorage(Library::Storage storage) {
    printTensor(describeStorage(storage.global));
    out.attribute("bytes", storage.bytes);
    out.attribute("offset", storage.offset);
    const ArrayAttr tensors = prim::wholeOf(storage.global).second;
    objects("tensors", tensors ? tensors.getValue() : ArrayRef<Attribute>(), [&](Attribute item) {
      const auto tensor = cast<DictionaryAttr>(item);
      out.attribute("name", jsonText(tensor.getAs<StringAttr>("name")));
      out.attribute("shape", json::Array(tensor.getAs<DenseI64ArrayAttr>("sizes").asArrayRef()));
      out.attribute("strides",
                    json::Array(tensor.getAs<DenseI64ArrayAttr>("strides").asArrayRef()));
      out.attribute("offset", tensor.getAs<IntegerAttr>("offset").getInt());
    });
  }

  const Library &library;
  json::OStream out;
};

} // namespace

std::string printMetadata(const Library &library, const Sources *sources) {
  std::string result;
  llvm::raw_string_ostream os(result);
  MetadataPrinter(library, os).print(sources);
  return result;
}

} // namespace ingot::shim
