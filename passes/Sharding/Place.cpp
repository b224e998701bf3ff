// Matches a plan's patterns with the names in a program.

#include "Layers.h"
#include "Redistribute.h"

#include "ingot/Passes/Sharding.h"
#include "ingot/Support/Origin.h"

#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace ingot {

#define GEN_PASS_DEF_PLACE
#include "ingot/Passes/Sharding.h.inc"

namespace sharding {
namespace {

enum class Style { Columns, Rows, Experts, Sequence, Nothing };

/// The names are those of transformers. Where two differ only in how they take their input or leave
/// their output they are one here, since that follows from what is around them.
std::optional<Style> parseStyle(StringRef name) {
  return llvm::StringSwitch<std::optional<Style>>(name)
      .Cases({"colwise", "colwise_rep", "colwise_gather_output", "packed_colwise", "local_colwise",
              "embedding_colwise"},
             Style::Columns)
      .Cases({"rowwise", "rowwise_rep", "rowwise_split_input", "packed_rowwise", "local_rowwise",
              "local_packed_rowwise", "embedding_rowwise"},
             Style::Rows)
      .Case("grouped_gemm", Style::Experts)
      .Case("sequence_parallel", Style::Sequence)
      .Cases({"replicate", "replicated_with_grad_allreduce", "all_reduce", "gather", "local",
              "moe_tp_experts", "mla_kv_a_proj"},
             Style::Nothing)
      .Default(std::nullopt);
}

/// A pattern matches the last components of a dotted name, and `*` stays within one of them.
bool matches(StringRef pattern, StringRef name) {
  while (!pattern.empty()) {
    StringRef wanted = pattern.substr(pattern.rfind('.') + 1),
              given = name.substr(name.rfind('.') + 1);
    pattern = pattern.drop_back(std::min(pattern.size(), wanted.size() + 1));
    name = name.drop_back(std::min(name.size(), given.size() + 1));
    auto [before, after] = wanted.split('*');
    if (given.empty() ||
        (wanted.contains('*') ? !given.consume_front(before) || !given.ends_with(after)
                              : given != wanted))
      return false;
  }
  return true;
}

Origin originOf(Operation *op) {
  const SmallVector<Origin> origins = getOrigins(op->getLoc());
  return origins.empty() ? Origin() : origins.back();
}

struct NamedWeight {
  GlobalOp global;
  DictionaryAttr tensor;
};

class Placer {
public:
  explicit Placer(ModuleOp module) : module(module), mesh(meshOf(module)), symbols(module) {
    for (GlobalOp global : module.getOps<GlobalOp>())
      if (const ArrayAttr tensors = global.getTensorsAttr())
        for (const DictionaryAttr tensor : tensors.getAsRange<DictionaryAttr>())
          weights[tensor.getAs<StringAttr>("name")] = {global, tensor};
    for (auto function : module.getOps<func::FuncOp>()) {
      llvm::append_range(layers, findLayers(function, symbols));
      if (function.isPublic())
        entries.push_back(function);
      for (Operation &op : function.front()) {
        const Origin origin = originOf(&op);
        nodes[origin.node].push_back(&op);
        for (StringRef path = origin.module; !path.empty();
             path = path.contains('.') ? path.rsplit('.').first : "")
          modules[path].push_back(&op);
      }
    }
  }

  LogicalResult placeAutomatically();
  LogicalResult place(DictionaryAttr plan);

private:
  InFlightDiagnostic refuse() {
    return emitError(UnknownLoc::get(module.getContext()))
           << "in the sharding plan, \"" << pattern << "\" ";
  }

  /// `placements`, which may be null, with that for the present axis of the mesh replaced.
  Attribute with(Attribute placements, Request request) const {
    Builder builder(module->getContext());
    SmallVector<Attribute> list(mesh.size(), builder.getStringAttr(""));
    if (placements)
      list = llvm::to_vector(cast<ArrayAttr>(placements));
    list[axis.index] = builder.getStringAttr(request.str());
    return builder.getArrayAttr(list);
  }
  void request(Operation *op, Request wanted) const {
    op->setAttr(kPlacementAttribute, with(op->getAttr(kPlacementAttribute), wanted));
  }

  FailureOr<Request> fit(Request wanted, int64_t rank, StringRef name);
  LogicalResult apply(StringRef text);
  LogicalResult applyStyle(Style style, bool &matched);
  LogicalResult styleWeight(Style style, StringRef name, NamedWeight weight);
  LogicalResult placeWeight(Request wanted, StringRef name, NamedWeight weight);
  LogicalResult placeSignature(Request wanted, func::FuncOp function, bool &matched);
  LogicalResult placeBoundary(Request wanted, StringRef name, ArrayRef<Operation *> ops,
                              bool inputs);
  LogicalResult makeLocal(StringRef name);

  ModuleOp module;
  SmallVector<MeshAxis> mesh;
  SymbolTable symbols;
  SmallVector<func::FuncOp> entries;
  SmallVector<Layer, 0> layers;
  std::map<StringRef, NamedWeight> weights;
  std::map<StringRef, SmallVector<Operation *, 0>> modules, nodes;

  // What is being applied.
  StringRef pattern;
  MeshAxis axis{};
};

std::string nameOfResult(func::FuncOp function, unsigned index) {
  const auto name = function.getResultAttrOfType<StringAttr>(index, "ingot.name");
  return name ? name.str() : "output_" + std::to_string(index);
}

StringRef nameOfArgument(func::FuncOp function, unsigned index) {
  const auto name = function.getArgAttrOfType<StringAttr>(index, "ingot.name");
  return name ? name.getValue() : "";
}

/// Counts the request's axis from the front.
FailureOr<Request> Placer::fit(Request wanted, int64_t rank, StringRef name) {
  if (wanted.kind != Placement::Shard)
    return wanted;
  if (wanted.axis < -rank || wanted.axis >= rank)
    return refuse() << "asks for " << wanted.str() << ", but " << name << " has " << rank
                    << (rank == 1 ? " axis" : " axes");
  wanted.axis += wanted.axis < 0 ? rank : 0;
  return wanted;
}

LogicalResult Placer::placeWeight(Request wanted, StringRef name, NamedWeight weight) {
  const ArrayRef<int64_t> sizes = weight.tensor.getAs<DenseI64ArrayAttr>("sizes");
  FailureOr<Request> fitted = fit(wanted, std::ssize(sizes), name);
  if (failed(fitted))
    return failure();
  if (wanted.kind != Placement::Replicate && !isOneTensor(weight.global))
    return refuse() << "matches " << name << ", which shares its storage with other tensors or "
                    << "fills only part of it; clone it before exporting";
  if (wanted.kind == Placement::Shard)
    fitted->axis =
        (*findStoredAxes(weight.global.getType().getShape(), weight.tensor))[fitted->axis];
  // Terms of a sum would have to be added up each time that the state is saved.
  if (wanted.kind == Placement::Partial && weight.global.getState())
    return refuse() << "asks for Partial, which the state " << name << " cannot be";
  request(weight.global, *fitted);
  return success();
}

LogicalResult Placer::styleWeight(Style style, StringRef name, NamedWeight weight) {
  if (style == Style::Nothing || style == Style::Sequence)
    return success();
  if (style == Style::Experts)
    return placeWeight({Placement::Shard, 0}, name, weight);
  if (weight.global.getType().getRank() == 1)
    return style == Style::Columns ? placeWeight({Placement::Shard, 0, true}, name, weight)
                                   : success();

  // How the weight is used says which axis is which. Tied weights have a use in each module.
  const StringRef owner = name.rsplit('.').first;
  const Layer *use = nullptr;
  for (const Layer &layer : layers)
    if (layer.weight == weight.global && (!use || originOf(layer.op).module == owner))
      use = &layer;
  if (!use || !isOneTensor(weight.global))
    return placeWeight({Placement::Shard, style == Style::Columns ? -2 : -1, true}, name, weight);
  request(weight.global,
          {Placement::Shard, style == Style::Columns ? use->outputAxis : use->inputAxis, true});
  return success();
}

LogicalResult Placer::applyStyle(Style style, bool &matched) {
  for (const auto &[name, weight] : weights) {
    const auto [owner, leaf] = name.rsplit('.');
    if (!matches(pattern, name) &&
        !((leaf == "weight" || leaf == "bias") && matches(pattern, owner)))
      continue;
    matched = true;
    if (failed(styleWeight(style, name, weight)))
      return failure();
  }
  for (const auto &[name, ops] : modules) {
    if (!matches(pattern, name))
      continue;
    if (!matched && (style == Style::Columns || style == Style::Rows || style == Style::Experts))
      return refuse() << "matches the module " << name << ", which has no weight of its own";
    matched = true;
    if (style == Style::Sequence && failed(placeBoundary({Placement::Shard, 1}, name, ops, true)))
      return failure();
  }
  return success();
}

LogicalResult Placer::placeSignature(Request wanted, func::FuncOp function, bool &matched) {
  for (const BlockArgument argument : function.getArguments()) {
    const unsigned index = argument.getArgNumber();
    if (!matches(pattern, nameOfArgument(function, index)))
      continue;
    matched = true;
    FailureOr<Request> fitted =
        fit(wanted, typeOf(argument).getRank(), nameOfArgument(function, index));
    if (failed(fitted))
      return failure();
    if (const auto order = function.getArgAttrOfType<DenseI64ArrayAttr>(index, "ingot.order"))
      fitted->axis = llvm::find(order.asArrayRef(), fitted->axis) - order.asArrayRef().begin();
    function.setArgAttr(index, kPlacementAttribute,
                        with(function.getArgAttr(index, kPlacementAttribute), *fitted));
  }
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    const std::string name = nameOfResult(function, index);
    if (!matches(pattern, name))
      continue;
    matched = true;
    const FailureOr<Request> fitted = fit(wanted, cast<TensorType>(type).getRank(), name);
    if (failed(fitted))
      return failure();
    function.setResultAttr(index, kPlacementAttribute,
                           with(function.getResultAttr(index, kPlacementAttribute), *fitted));
  }
  return success();
}

/// Marks the values that leave a module or a node, or those that enter it.
LogicalResult Placer::placeBoundary(Request wanted, StringRef name, ArrayRef<Operation *> ops,
                                    bool inputs) {
  const DenseSet<Operation *> inside(ops.begin(), ops.end());
  auto isMark = [](Operation *op) { return op && op->hasAttr(kPlacementAttribute); };
  SetVector<Value> values;
  for (Operation *op : ops) {
    for (Value value : inputs ? ValueRange(op->getOperands()) : op->getResults()) {
      const Value marked =
          isMark(value.getDefiningOp()) ? value.getDefiningOp()->getOperand(0) : value;
      const bool crosses =
          inputs
              ? !inside.contains(marked.getDefiningOp()) && typeOf(value).getRank() > 2
              : !llvm::all_of(value.getUsers(), [&](auto *user) { return inside.contains(user); });
      if (crosses && !isa_and_nonnull<ReadOp, ConstantOp>(marked.getDefiningOp()))
        values.insert(marked);
    }
  }

  // A module may have several results, and the request is for those that have its axis.
  auto lacksAxis = [&](Value value) {
    const int64_t rank = typeOf(value).getRank();
    return wanted.kind == Placement::Shard && (wanted.axis < -rank || wanted.axis >= rank);
  };
  if (!llvm::all_of(values, lacksAxis))
    values.remove_if(lacksAxis);
  for (Value value : values) {
    const FailureOr<Request> fitted =
        fit(wanted, typeOf(value).getRank(), ("a result of " + name).str());
    if (failed(fitted))
      return failure();
    if (value.hasOneUse() && isMark(*value.user_begin())) {
      request(*value.user_begin(), *fitted);
      continue;
    }
    OpBuilder builder(module.getContext());
    builder.setInsertionPointAfterValue(value);
    auto mark = PackOp::create(builder, value.getLoc(), value.getType(), value);
    value.replaceUsesWithIf(mark, [&](OpOperand &use) {
      return use.getOwner() != mark && !(isa<WriteOp>(use.getOwner()) && use.getOperandNumber());
    });
    request(mark, *fitted);
  }
  return success();
}

LogicalResult Placer::apply(StringRef text) {
  bool matched = false;
  if (const std::optional<Style> style = parseStyle(text)) {
    if (failed(applyStyle(*style, matched)))
      return failure();
  } else if (const std::optional<Request> wanted = Request::parse(text)) {
    for (const auto &[name, weight] : weights)
      if (matches(pattern, name) && (matched = true, failed(placeWeight(*wanted, name, weight))))
        return failure();
    for (const func::FuncOp function : entries)
      if (failed(placeSignature(*wanted, function, matched)))
        return failure();
    // Export names nodes after their operators, as people may name modules.
    for (const auto *scopes : {&modules, &nodes}) {
      if (scopes == &nodes && matched)
        break;
      for (const auto &[name, ops] : *scopes)
        if (matches(pattern, name) &&
            (matched = true, failed(placeBoundary(*wanted, name, ops, false))))
          return failure();
    }
  }
  if (matched)
    return success();

  InFlightDiagnostic error = refuse() << "matches no module, weight, input, output or node";
  StringRef nearest;
  auto distance = [&](StringRef name) {
    return name.take_back(pattern.size()).edit_distance(pattern);
  };
  for (const StringRef name : llvm::make_first_range(modules))
    if (nearest.empty() || distance(name) < distance(nearest))
      nearest = name;
  return nearest.empty() ? error : error << "; the nearest module is " << nearest;
}

LogicalResult Placer::makeLocal(StringRef name) {
  pattern = name;
  bool matched = false;
  const auto unit = UnitAttr::get(module.getContext());
  for (func::FuncOp function : entries) {
    for (const BlockArgument argument : function.getArguments()) {
      const unsigned index = argument.getArgNumber();
      if (!matches(name, nameOfArgument(function, index)))
        continue;
      matched = true;
      function.setArgAttr(index, kLocalAttribute, unit);
      for (const MeshAxis along : mesh)
        if (const auto wanted =
                Request::find(function.getArgAttr(index, kPlacementAttribute), along))
          if (wanted->kind == Placement::Shard && !shapeOf(argument)[wanted->axis].isConstant())
            return refuse() << "is local, but cut along a dynamic size, which its part would not "
                               "give; pass it whole, or export that size as static";
    }
    for (unsigned index = 0; index < function.getNumResults(); ++index) {
      if (matches(name, nameOfResult(function, index))) {
        matched = true;
        function.setResultAttr(index, kLocalAttribute, unit);
      }
    }
  }
  return matched ? success() : refuse() << "is listed as local, but matches no input or output";
}

LogicalResult Placer::place(DictionaryAttr plan) {
  // Later patterns overrule earlier ones, so the most specific go last.
  auto rows = llvm::to_vector(plan.getAs<DictionaryAttr>("placements"));
  llvm::stable_sort(rows, [](NamedAttribute a, NamedAttribute b) {
    auto specificity = [](StringRef text) {
      return std::pair(text.count('.'), -text.count('*') - 1);
    };
    return specificity(a.getName()) < specificity(b.getName());
  });
  bool valid = true;
  for (const NamedAttribute row : rows) {
    pattern = row.getName();
    for (auto [along, text] :
         llvm::zip(mesh, cast<ArrayAttr>(row.getValue()).getAsValueRange<StringAttr>())) {
      axis = along;
      valid &= text.empty() || succeeded(apply(text));
    }
  }
  if (const auto local = plan.getAs<ArrayAttr>("local"))
    for (const StringRef name : local.getAsValueRange<StringAttr>())
      valid &= succeeded(makeLocal(name));
  return success(valid);
}

LogicalResult Placer::placeAutomatically() {
  pattern = "auto";
  for (const MeshAxis along : mesh) {
    axis = along;
    bool placed = false;
    if (axis.name == "tp") {
      for (const auto &[weight, cut] : planTensorParallel(layers, symbols))
        if (isOneTensor(weight) && (placed = true))
          request(weight, {Placement::Shard, cut, true});
    } else if (axis.name == "dp") {
      // The batch is the first axis of the first input, and of those that agree with it.
      for (func::FuncOp function : entries) {
        std::optional<Expr> batch;
        for (const BlockArgument argument : function.getArguments()) {
          const unsigned index = argument.getArgNumber();
          const auto order = function.getArgAttrOfType<DenseI64ArrayAttr>(index, "ingot.order");
          const int64_t first =
              order ? llvm::find(order.asArrayRef(), 0) - order.asArrayRef().begin() : 0;
          if (shapeOf(argument).empty())
            continue;
          batch = batch.value_or(shapeOf(argument)[first]);
          if (shapeOf(argument)[first] == *batch && *batch != 1 && (placed = true))
            function.setArgAttr(
                index, kPlacementAttribute,
                with(function.getArgAttr(index, kPlacementAttribute), {Placement::Shard, first}));
        }
      }
    } else {
      return refuse() << "knows the mesh axes tp and dp, but not " << axis.name;
    }
    if (!placed)
      return refuse() << "found "
                      << (axis.name == "tp" ? "no pair of linear layers" : "no batch above 1")
                      << " to divide along " << axis.name << "; write a plan";
  }
  return success();
}

} // namespace
} // namespace sharding

namespace {

struct Place : impl::PlaceBase<Place> {
  void runOnOperation() override {
    const Attribute plan = getOperation()->getAttr(kShardPlanAttribute);
    if (!plan)
      return;
    sharding::Placer placer(getOperation());
    if (failed(isa<DictionaryAttr>(plan) ? placer.place(cast<DictionaryAttr>(plan))
                                         : placer.placeAutomatically())) {
      getOperation()->setAttr(prim::kBadMeshAttribute, UnitAttr::get(&getContext()));
      return signalPassFailure();
    }
    getOperation()->removeAttr(kShardPlanAttribute);
  }
};

} // namespace

bool isPlacementOrStyle(StringRef text) {
  return sharding::parseStyle(text) || sharding::Request::parse(text);
}

} // namespace ingot
