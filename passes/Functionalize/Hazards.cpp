#include "Hazards.h"

#include "ingot/Dialect/Prim/Access.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace ingot::functionalize {

using aten::CallOp;
using aten::referenceTypeOf;

namespace {

/// Where a tensor's elements lie in its storage at typical sizes.
struct Placement {
  /// Broadcast to `rank` axes.
  Placement(aten::TensorType type, int64_t rank)
      : sizes(rank - type.getRank(), 1), strides(sizes.size(), 0),
        offset(prim::estimate(type.getOffset())) {
    for (auto [size, stride] : llvm::zip(type.getShape(), type.getStrides())) {
      sizes.push_back(prim::estimate(size));
      strides.push_back(sizes.back() == 1 ? 0 : prim::estimate(stride));
    }
    order = llvm::to_vector(llvm::seq(rank));
    llvm::stable_sort(order, [&](int64_t a, int64_t b) { return strides[a] < strides[b]; });
  }

  bool mayOverlapItself() const {
    int64_t reach = 1;
    return llvm::any_of(order, [&](int64_t axis) {
      return std::exchange(reach, reach + strides[axis] * (sizes[axis] - 1)) > strides[axis] &&
             sizes[axis] > 1;
    });
  }

  /// Whether `test` holds for some element's address here and in `other`, going through memory in
  /// order. Overlaps are periodic, so the first million elements stand for all.
  bool anyPair(const Placement &other, function_ref<bool(int64_t, int64_t)> test) const {
    constexpr int64_t kMostElements = 1 << 20;
    int64_t count = 1;
    for (int64_t size : sizes)
      count = std::min(count * size, kMostElements);
    return llvm::any_of(llvm::seq(count), [&](int64_t rest) {
      int64_t mine = offset, theirs = other.offset;
      for (int64_t axis : order) {
        int64_t index = std::exchange(rest, rest / sizes[axis]) % sizes[axis];
        mine += index * strides[axis];
        theirs += index * other.strides[axis];
      }
      return test(mine, theirs);
    });
  }

  SmallVector<int64_t> sizes, strides;
  int64_t offset;
  SmallVector<int64_t> order; ///< The innermost axis first
};

bool broadcastsTo(aten::TensorType from, aten::TensorType to) {
  return from.getRank() <= to.getRank() &&
         llvm::all_of(llvm::zip(llvm::reverse(from.getShape()), llvm::reverse(to.getShape())),
                      [](auto sizes) {
                        return std::get<0>(sizes) == 1 || std::get<0>(sizes) == std::get<1>(sizes);
                      });
}

/// Whether a view starts at a position that no size gives away.
bool startsAnywhere(Value view, const ViewOrigins &origins) {
  sym::Expr elements = sym::product(referenceTypeOf(origins.getRoot(view)).getShape());
  for (const sym::Atom *leaf : referenceTypeOf(view).getOffset().leaves())
    if (!elements.mentions(leaf->self))
      return true;
  for (; view; view = origins.getParent(view))
    if (auto call = view.getDefiningOp<CallOp>();
        call && call.getInputs().size() > 1 &&
        llvm::is_contained({aten::ViewKind::Slice, aten::ViewKind::Select},
                           call.getOperator().view))
      return true;
  return false;
}

/// Whether eager, going through `target`, reads an element of `operand` that it has changed.
bool readsWhatItWrote(Value target, Value operand, bool copies) {
  aten::TensorType to = referenceTypeOf(target), from = referenceTypeOf(operand);
  if (to == from || to.getDType() != from.getDType() || !broadcastsTo(from, to))
    return false;
  DenseSet<int64_t> changed;
  return Placement(to, to.getRank())
      .anyPair({from, to.getRank()}, [&](int64_t written, int64_t read) {
        bool stale = changed.contains(read);
        if (!copies || written != read)
          changed.insert(written);
        return stale;
      });
}

bool writesAnElementTwice(Value target) {
  aten::TensorType type = referenceTypeOf(target);
  Placement placement(type, type.getRank());
  DenseSet<int64_t> seen;
  return placement.mayOverlapItself() &&
         placement.anyPair(placement, [&](int64_t at, int64_t) { return !seen.insert(at).second; });
}

/// Whether the strides of a call's results are the same for all strides of its operands.
bool fixesLayout(CallOp call) {
  const aten::Operator &op = call.getOperator();
  return op.role == aten::Role::Functional && (op.family == "Product" || op.family == "Recurrent" ||
                                               op.schema.baseName() == "embedding");
}

llvm::json::Object describeLayout(aten::TensorType type, bool withOffset) {
  llvm::json::Object layout;
  if (std::optional<SmallVector<int64_t>> order = type.getDenseOrder())
    layout["order"] = llvm::json::Array(*order);
  else if (llvm::all_of(type.getStrides(), std::mem_fn(&sym::Expr::isConstant)))
    layout["strides"] = llvm::json::Array(llvm::map_range(type.getStrides(), prim::estimate));
  if (withOffset && type.getOffset().isConstant())
    layout["offset"] = type.getOffset().offset();
  return layout;
}

} // namespace

LogicalResult checkWrite(CallOp call, const ViewOrigins &origins) {
  const aten::Operator &op = call.getOperator();
  if (op.role == aten::Role::Functional)
    return success();
  auto refuse = [&](StringRef why) {
    return emitError(call.getLoc()) << op.schema.qualifiedName() << " is not supported " << why;
  };
  // These read their one number before they write anything.
  StringRef name = op.schema.baseName();
  bool uniform = name == "fill_" || name == "zero_";
  bool copies = op.role == aten::Role::Copy;
  for (auto [target, result] : llvm::zip(call.getWrittenTensors(), call->getResults())) {
    if (!origins.getParent(result)) {
      if (sym::product(referenceTypeOf(target).getShape()) != 0 &&
          (origins.getParent(target) || !target.hasOneUse()))
        return refuse("where it resizes an `out` tensor whose storage is in use");
      continue;
    }
    std::optional<aten::Argument> given = call.findArg("src");
    Value source = given ? given->tensor() : nullptr;
    if (uniform || (copies && (!source || referenceTypeOf(source).getRank() == 0)))
      continue;
    if (writesAnElementTwice(target))
      return refuse("on a view that holds some element twice, where eager's result depends on "
                    "the order of its writes");
    for (Value operand : call.getInputs())
      if (origins.getRoot(operand) == origins.getRoot(target) && !name.ends_with("_fill_") &&
          !startsAnywhere(target, origins) && !startsAnywhere(operand, origins) &&
          readsWhatItWrote(target, operand, copies))
        return refuse("where an operand overlaps the elements that it writes, so that eager's "
                      "result depends on the order of its writes. Clone the operand");
  }
  return success();
}

bool showsSharing(CallOp call, Value source, Value result, const ViewOrigins &origins) {
  aten::Aliasing aliasing = call.getOperator().aliasing;
  std::optional<aten::Argument> copy = call.findArg("copy");
  if (aliasing == aten::Aliasing::Never || aliasing == aten::Aliasing::Always ||
      (copy && copy->boolean()) ||
      referenceTypeOf(source).getDType() != referenceTypeOf(result).getDType())
    return false;
  bool seenElsewhere = !origins.getRoot(source).getDefiningOp<CallOp>();
  for (Value link = source; link; link = origins.getParent(link))
    seenElsewhere |= !link.hasOneUse();
  return seenElsewhere &&
         (origins.isWrittenAfter(source, call) || origins.isWrittenAfter(result, call));
}

void recordLayouts(func::FuncOp function, const ViewOrigins &origins) {
  DenseSet<Value> deciding, addressed;
  SmallVector<CallOp> calls(function.getOps<CallOp>());
  for (CallOp call : llvm::reverse(calls)) {
    const aten::Operator &op = call.getOperator();
    for (OpResult result : call->getResults()) {
      if (deciding.contains(result) && !fixesLayout(call))
        deciding.insert_range(origins.getParent(result) ? ValueRange(origins.getParent(result))
                                                        : ValueRange(call.getInputs()));
      if (op.role != aten::Role::View && op.role != aten::Role::Scatter)
        continue;
      Value source = getViewSource(call, result.getResultNumber());
      bool strided = op.view == aten::ViewKind::Strided;
      // `to` keeps any strides, unless it is given a memory format.
      std::optional<aten::Argument> format = call.findArg("memory_format");
      bool asksLayout = op.aliasing != aten::Aliasing::IfUnchanged || (format && !format->isNone());
      if (strided || (asksLayout && showsSharing(call, source, result, origins)))
        deciding.insert(source);
      if (auto offset = call.findArg("storage_offset"); strided && offset && !offset->isNone())
        addressed.insert(origins.getRoot(source));
    }
  }

  auto text = function->getAttrOfType<StringAttr>("ingot.calling");
  std::optional<llvm::json::Value> calling =
      llvm::expectedToOptional(llvm::json::parse(text ? text.getValue() : ""));
  if (!calling || deciding.empty())
    return;
  for (llvm::json::Value &input : *calling->getAsObject()->getArray("inputs")) {
    llvm::json::Object &leaf = *input.getAsObject();
    if (leaf.getString("kind") != "tensor")
      continue;
    Value argument = function.getArgument(*leaf.getInteger("index"));
    if (deciding.contains(argument))
      leaf["layout"] = describeLayout(referenceTypeOf(argument), addressed.contains(argument));
  }
  std::string updated;
  llvm::raw_string_ostream(updated) << *calling;
  function->setAttr("ingot.calling", StringAttr::get(function.getContext(), updated));
}

} // namespace ingot::functionalize
