// Prints the JSON that docs/library-format.md describes.

#include "Mesh.h"

#include "ingot/Dialect/Plan/External.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
namespace json = llvm::json;

namespace ingot::shim {
namespace {

/// Rises only when a reader of the earlier format would be misled. New keys leave it as it is.
constexpr int kFormat = 1;

/// Names come from archives, and may be any bytes.
json::Value text(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

json::Value bound(int64_t value) {
  return value == sym::kUnbounded || value == -sym::kUnbounded ? json::Value(nullptr) : value;
}

json::Value size(sym::Expr expr) {
  return expr.isConstant() ? json::Value(*expr.constant()) : expr.str();
}

class MetadataPrinter {
public:
  MetadataPrinter(const Library &library, raw_ostream &os) : library(library), out(os) {}

  void print() {
    int64_t workspaceBytes = 0;
    for (const Library::Variant &variant : library.variants)
      for (const plan::EntryOp entry : variant.entries)
        workspaceBytes = std::max(workspaceBytes, Workspace(entry).bytes.range().max);

    out.object([&] {
      out.attribute("format", kFormat);
      out.attribute("compiler_version", compilerVersion());
      out.attribute("name", library.name);
      out.attribute("target", library.target);
      out.attribute("lazy", library.isLazy());
      out.attribute("workspace_bytes", bound(workspaceBytes));
      out.attribute("weight_bytes", library.weightBytes);
      out.attribute("state_bytes", library.stateBytes);
      // Passes add keys of their own, whose values they have already written as JSON.
      if (auto more =
              library.variants.front().module->getAttrOfType<DictionaryAttr>("ingot.metadata"))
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
            printKernels(variant.target, entry);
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
    out.attribute("name", text(tensor.name));
    out.attribute("dtype", dtypeName(tensor.dtype));
    out.attribute("shape", json::Array(llvm::map_range(tensor.shape, size)));
    out.attribute("order", json::Array(tensor.order));
  }

  void printEntry(size_t index) {
    plan::EntryOp entry = library.entries()[index];
    out.attribute("name", text(entry.getSymName()));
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
    out.attributeArray("guards", [&] {
      if (const ArrayAttr guards = entry.getGuardsAttr())
        for (const DictionaryAttr guard : guards.getAsRange<DictionaryAttr>())
          out.value(text(guard.getAs<StringAttr>("text")));
    });
    sym::Expr workspace = Workspace(entry).bytes;
    for (const Library::Variant &variant : llvm::drop_begin(library.variants))
      workspace = sym::max(workspace, Workspace(variant.entries[index]).bytes);
    out.attribute("workspace", size(workspace));
    out.attributeBegin("calling");
    out.rawValue(entry.getCalling().value_or("null"));
    out.attributeEnd();
  }

  void printStorage(Library::Storage storage) {
    printTensor(describeStorage(storage.global));
    out.attribute("bytes", storage.bytes);
    out.attribute("offset", storage.offset);
    const ArrayAttr tensors = prim::wholeOf(storage.global).second;
    objects("tensors", tensors ? tensors.getValue() : ArrayRef<Attribute>(), [&](Attribute item) {
      const auto tensor = cast<DictionaryAttr>(item);
      out.attribute("name", text(tensor.getAs<StringAttr>("name")));
      out.attribute("shape", json::Array(tensor.getAs<DenseI64ArrayAttr>("sizes").asArrayRef()));
      out.attribute("strides",
                    json::Array(tensor.getAs<DenseI64ArrayAttr>("strides").asArrayRef()));
      out.attribute("offset", tensor.getAs<IntegerAttr>("offset").getInt());
    });
  }

  /// `launch` is the first of its alternatives.
  void printSchedules(plan::LaunchOp launch) {
    const plan::CandidateAttr first = launch.getCandidateAttr();
    json::Array schedules;
    for (Operation *op = launch; std::ssize(schedules) < first.getCount(); op = op->getNextNode())
      if (auto alternative = dyn_cast<plan::LaunchOp>(op))
        schedules.push_back(alternative.getScheduleName());
    out.attribute("problem", first.getProblem());
    out.attribute("schedules", std::move(schedules));
  }

  void printKernels(StringRef target, plan::EntryOp entry) {
    for (Operation &op : *entry.getBody()) {
      auto launch = dyn_cast<plan::LaunchOp>(op);
      const plan::CandidateAttr candidate = launch ? launch.getCandidateAttr() : nullptr;
      if (candidate && candidate.getIndex() > 0)
        continue;
      auto print = [&](StringRef name, StringRef kind, json::Value symbol) {
        out.object([&] {
          out.attribute("name", text(name));
          out.attribute("kind", text(kind));
          out.attribute("entry", text(entry.getSymName()));
          out.attribute("target", target);
          out.attribute("symbol", symbol);
          if (candidate)
            printSchedules(launch);
          objects("origins", getOrigins(op.getLoc()), [&](const Origin &origin) {
            out.attribute("node", text(origin.node));
            out.attribute("op", text(origin.op));
            out.attribute("module", text(origin.module));
            out.attribute("source", text(origin.source()));
          });
        });
      };
      if (launch)
        print(launch.getLabel(), launch.getKind(), launch.getKernel());
      else if (auto gemm = dyn_cast<plan::GemmOp>(op))
        print(gemm.getLabel(), "gemm", gemm.getEpilogue());
      else if (auto external = dyn_cast<plan::ExternOp>(op))
        print(external.getLabel(), "external", external.getCallee());
      else if (isa<plan::CopyOp>(op))
        print("copy", "copy", nullptr);
    }
  }

  const Library &library;
  json::OStream out;
};

} // namespace

std::string printMetadata(const Library &library) {
  std::string result;
  llvm::raw_string_ostream os(result);
  MetadataPrinter(library, os).print();
  return result;
}

} // namespace ingot::shim
