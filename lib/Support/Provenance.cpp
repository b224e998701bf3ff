// Graphs and notes as attributes. Each struct is an array of its fields, in order.

#include "ingot/Support/Provenance.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace ingot::provenance {
namespace {

class Fields {
public:
  explicit Fields(Attribute record) : rest(cast<ArrayAttr>(record).getValue()) {}

  Attribute next() { return rest.consume_front(); }
  int64_t integer() { return cast<IntegerAttr>(next()).getInt(); }
  StringRef string() { return cast<StringAttr>(next()).getValue(); }
  Indices indices() { return Indices(cast<DenseI64ArrayAttr>(next()).asArrayRef()); }
  ArrayAttr list() { return cast<ArrayAttr>(next()); }

private:
  ArrayRef<Attribute> rest;
};

template <typename Range, typename Encode>
ArrayAttr encodeAll(Builder &b, const Range &items, Encode encode) {
  SmallVector<Attribute> encoded;
  for (const auto &item : items)
    encoded.push_back(encode(item));
  return b.getArrayAttr(encoded);
}

} // namespace

Graph Graph::load(Operation *module, StringRef entry) {
  Graph graph;
  auto graphs = module->getAttrOfType<DictionaryAttr>(kGraphsAttribute);
  auto records = graphs ? graphs.getAs<ArrayAttr>(entry) : nullptr;
  if (!records)
    return graph;
  for (Attribute record : records) {
    Fields fields(record);
    graph.nodes.push_back({Node::Kind(fields.integer()), Node::Fate(fields.integer()),
                           dyn_cast<LocationAttr>(fields.next()), fields.string(), fields.string(),
                           fields.string(), fields.indices(), fields.indices(), fields.indices()});
    if (LocationAttr origin = graph.nodes.back().origin)
      graph.byOrigin[origin] = std::ssize(graph.nodes) - 1;
  }
  return graph;
}

void Graph::store(Operation *module, StringRef entry) const {
  Builder b(module->getContext());
  NamedAttrList graphs(module->getAttrOfType<DictionaryAttr>(kGraphsAttribute));
  graphs.set(entry, encodeAll(b, nodes, [&](const Node &node) {
               return b.getArrayAttr(
                   {b.getI64IntegerAttr(node.kind), b.getI64IntegerAttr(node.fate),
                    node.origin ? Attribute(node.origin) : b.getUnitAttr(),
                    b.getStringAttr(node.name), b.getStringAttr(node.type),
                    b.getStringAttr(node.arguments), b.getDenseI64ArrayAttr(node.operands),
                    b.getDenseI64ArrayAttr(node.models), b.getDenseI64ArrayAttr(node.copied)});
             }));
  module->setAttr(kGraphsAttribute, graphs.getDictionary(b.getContext()));
}

Indices Graph::find(Location loc) const {
  Indices found;
  SmallVector<Location> pending{loc};
  while (!pending.empty()) {
    const Location part = pending.pop_back_val();
    if (auto fused = dyn_cast<FusedLoc>(part))
      llvm::append_range(pending, fused.getLocations());
    else if (auto known = byOrigin.find(LocationAttr(part)); known != byOrigin.end())
      found.push_back(known->second);
  }
  llvm::sort(found);
  found.erase(llvm::unique(found), found.end());
  return found;
}

std::optional<int64_t> Graph::findExit(StringRef name) const {
  for (int64_t index = std::ssize(nodes) - 1; index >= 0 && nodes[index].kind == Node::Exit;
       --index)
    if (nodes[index].name == name)
      return index;
  return std::nullopt;
}

std::optional<KernelNote> KernelNote::of(Location loc) {
  auto fused = dyn_cast<FusedLocWith<ArrayAttr>>(loc);
  if (!fused)
    return std::nullopt;
  Fields fields(fused.getMetadata());
  KernelNote note{fields.integer(),      fields.string().str(), fields.string(),
                  fields.string().str(), fields.string().str(), fields.string().str(),
                  fields.string()};
  for (Attribute record : fields.list()) {
    Fields result(record);
    note.results.push_back({result.integer(), result.string(),
                            llvm::map_to_vector(result.list().getAsValueRange<StringAttr>(),
                                                std::mem_fn(&StringRef::str)),
                            result.indices()});
  }
  for (Attribute record : fields.list()) {
    Fields producer(record);
    note.producers.push_back({producer.integer(), producer.string()});
  }
  return note;
}

Location KernelNote::attachTo(MLIRContext *context, ArrayRef<Location> origins) const {
  Builder b(context);
  auto encodeResult = [&](const Result &result) {
    return b.getArrayAttr(
        {b.getI64IntegerAttr(result.buffer), b.getStringAttr(result.dtype),
         encodeAll(b, result.shape, [&](const std::string &size) { return b.getStringAttr(size); }),
         b.getDenseI64ArrayAttr(result.nodes)});
  };
  auto encodeProducer = [&](const Producer &producer) {
    return b.getArrayAttr({b.getI64IntegerAttr(producer.id), b.getStringAttr(producer.reason)});
  };
  return FusedLoc::get(
      origins,
      b.getArrayAttr({b.getI64IntegerAttr(id), b.getStringAttr(symbol), b.getStringAttr(module),
                      b.getStringAttr(flops), b.getStringAttr(bytes), b.getStringAttr(weightBytes),
                      b.getStringAttr(operandType), encodeAll(b, results, encodeResult),
                      encodeAll(b, producers, encodeProducer)}),
      context);
}

} // namespace ingot::provenance
