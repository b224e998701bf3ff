// Reads the archive's graph back from freshly imported functions.

#include "ingot/Analysis/ViewOrigins.h"
#include "ingot/Dialect/Aten/OperatorTable.h"
#include "ingot/Passes/Origins.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Provenance.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <charconv>

using namespace mlir;
using namespace ingot::provenance;

namespace ingot {

#define GEN_PASS_DEF_RECORDNODES
#include "ingot/Passes/Origins.h.inc"

namespace {

std::string spellType(Type type) {
  auto tensor = dyn_cast<aten::TensorType>(type);
  if (!tensor)
    return "?";
  return dtypeName(tensor.getDType()).str() + "[" +
         llvm::join(llvm::map_range(tensor.getShape(), std::mem_fn(&sym::Expr::str)), ", ") + "]";
}

std::string spellReal(double value) {
  std::array<char, 32> buffer;
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// The node that the importer made `op` for. It makes some for no node, to deliver the outputs.
std::optional<Origin> originOf(Operation *op) {
  SmallVector<Origin> origins = getOrigins(op->getLoc());
  if (origins.size() != 1 || origins[0].op == "output" || origins[0].op == "input")
    return std::nullopt;
  return origins[0];
}

/// Whether `call` is the node's own operator, and not one that the importer built around it.
bool isOwnCall(aten::CallOp call, const Origin &origin) {
  return call.getOperator().schema.baseName().rtrim('_') ==
         origin.op.split('.').second.split('.').first.rtrim('_');
}

/// Whether an operator looks only at the shape and dtype of an operand.
bool isModel(OpOperand &operand) {
  auto call = dyn_cast<aten::CallOp>(operand.getOwner());
  if (!call)
    return false;
  const StringRef name = call.getOperator().schema.baseName();
  if (operand.getOperandNumber() == 0)
    return name.ends_with("_like") || name.starts_with("new_");
  return name.ends_with("_as") || call.getCallee() == "to.other";
}

bool isControl(aten::CallOp call) {
  return call.getCallee() == "ingot::if.default" || call.getCallee() == "ingot::loop.default";
}

/// Whether `op` only hands a value into or out of a branch or a loop.
bool isPlumbing(Operation *op, const Origin &origin) {
  auto call = dyn_cast<aten::CallOp>(op);
  return call && origin.op.starts_with("higher_order.") &&
         llvm::is_contained({"clone.default", "_to_copy.default", "copy_.default"},
                            call.getCallee());
}

class Recorder {
public:
  Recorder(func::FuncOp function, const SymbolTable &symbols)
      : function(function), symbols(symbols) {}

  Graph record() {
    for (BlockArgument argument : function.getArguments()) {
      const unsigned index = argument.getArgNumber();
      auto name = function.getArgAttrOfType<StringAttr>(index, "ingot.name");
      addLeaf(argument, name ? name.str() : "input_" + std::to_string(index));
      exits[argument] = Graph::inputExit(index);
    }
    const ViewOrigins own(function);
    views = &own;
    for (Operation &op : function.front())
      visit(&op);

    for (auto [index, result] : llvm::enumerate(function.front().getTerminator()->getOperands()))
      dependOn(add({.kind = Node::Exit, .name = keep(Graph::outputExit(index))}), result);
    for (const auto &[root, name] : exits)
      if (auto write = lastWrites.find(root); write != lastWrites.end())
        add({.kind = Node::Exit, .name = keep(name), .operands = {write->second}});
    return std::move(graph);
  }

private:
  struct Reference {
    int64_t node;
    std::string name;
  };

  StringRef keep(const Twine &text) const { return StringAttr::get(function->getContext(), text); }

  int64_t add(Node node) {
    graph.nodes.push_back(std::move(node));
    return std::ssize(graph.nodes) - 1;
  }

  /// The graphs of higher-order operators name their nodes afresh.
  StringRef uniqueName(StringRef name) {
    const unsigned earlier = uses[name]++;
    return keep(earlier == 0 ? Twine(name) : name + "#" + Twine(earlier + 1));
  }

  void addLeaf(Value value, StringRef name) {
    name = uniqueName(name);
    references[value] = {
        add({.kind = Node::Leaf, .name = name, .type = keep(spellType(value.getType()))}),
        name.str()};
  }

  /// A weight goes by the name of the parameter or buffer that lies where `value` does.
  void addWeight(Value value, aten::GlobalOp global) {
    const ArrayAttr tensors = symbols.lookup<prim::GlobalOp>(global.getGlobal()).getTensorsAttr();
    StringRef name = global.getGlobal();
    if (tensors)
      for (auto tensor : llvm::reverse(tensors.getAsRange<DictionaryAttr>()))
        if (aten::referenceTypeOf(value).getOffset() ==
            tensor.getAs<IntegerAttr>("offset").getInt())
          name = tensor.getAs<StringAttr>("name");
    addLeaf(value, name);
  }

  const Reference *lookup(Value value) {
    if (auto global = value.getDefiningOp<aten::GlobalOp>(); global && !references.contains(value))
      addWeight(value, global);
    auto found = references.find(value);
    return found == references.end() ? nullptr : &found->second;
  }

  void link(int64_t node, int64_t operand, Indices Node::*edges) {
    if (operand != node && !llvm::is_contained(graph.nodes[node].*edges, operand))
      (graph.nodes[node].*edges).push_back(operand);
  }

  void dependOn(int64_t node, Value value, bool readsElements = true) {
    if (const Reference *reference = lookup(value))
      link(node, reference->node, &Node::operands);
    if (auto write = lastWrites.find(views->getRoot(value));
        readsElements && write != lastWrites.end())
      link(node, write->second, &Node::operands);
  }

  void visit(Operation *op) {
    auto call = dyn_cast<aten::CallOp>(op);
    const std::optional<Origin> origin = originOf(op);
    if (auto global = dyn_cast<aten::GlobalOp>(op)) {
      exits[views->getRoot(global)] = Graph::stateExit(global.getGlobal());
    } else if (call && isWeightLayout(call, origin)) {
      addWeight(call->getResult(0), call->getOperand(0).getDefiningOp<aten::GlobalOp>());
    } else if (call && origin && isControl(call)) {
      addControl(call, *origin);
    } else if (origin && !isPlumbing(op, *origin) && !op->hasTrait<OpTrait::IsTerminator>()) {
      addOperator(op, *origin);
    } else if (call && call->getNumOperands() > 0) {
      forward(call);
    }
  }

  /// The importer reaches a weight that is not stored row by row through a view of its storage.
  static bool isWeightLayout(aten::CallOp call, const std::optional<Origin> &origin) {
    return (call.getCallee() == "permute.default" || call.getCallee() == "as_strided.default") &&
           call->getOperand(0).getDefiningOp<aten::GlobalOp>() &&
           !(origin && isOwnCall(call, *origin));
  }

  /// A call that is no node passes on its last operand, as its result or into what it writes.
  void forward(aten::CallOp call) {
    const Reference *found = lookup(call.getInputs().back());
    if (!found)
      return;
    const Reference source = *found;
    for (Value result : call->getResults())
      references[result] = source;
    for (Value written : call.getWrittenTensors())
      lastWrites[views->getRoot(written)] = source.node;
  }

  /// Adds the nodes of the functions that `call` runs, and then its own, which depends on them.
  void addControl(aten::CallOp call, const Origin &origin) {
    Indices results;
    for (auto name : llvm::make_filter_range(call.getArgs(), llvm::IsaPred<StringAttr>)) {
      auto callee = symbols.lookup<func::FuncOp>(cast<StringAttr>(name));
      const ViewOrigins inner(callee);
      const llvm::SaveAndRestore enter(views, &inner);
      for (auto [argument, input] : llvm::zip(callee.getArguments(), call.getInputs()))
        if (const Reference *reference = lookup(input))
          references.insert_or_assign(argument, Reference(*reference));
      for (Operation &op : callee.front())
        visit(&op);
      for (Value result : callee.front().getTerminator()->getOperands())
        if (const Reference *reference = lookup(result))
          results.push_back(reference->node);
      for (Value argument : callee.getArguments())
        if (auto write = lastWrites.find(argument); write != lastWrites.end())
          results.push_back(write->second);
    }
    // A scan slices and stacks under its own origin, which makes it an operator like any other.
    const bool computes = operators.contains(call.getLoc());
    addOperator(call, origin);
    const int64_t index = operators.lookup(call.getLoc());
    if (!computes)
      graph.nodes[index].kind = Node::Control;
    for (const int64_t result : results)
      link(index, result, &Node::operands);
  }

  void addOperator(Operation *op, const Origin &origin) {
    // Weights come before the node that first uses them.
    for (Value operand : op->getOperands())
      lookup(operand);
    auto [known, isNew] = operators.try_emplace(op->getLoc());
    if (isNew)
      known->second =
          add({.kind = Node::View, .origin = op->getLoc(), .name = uniqueName(origin.node)});
    const int64_t index = known->second;

    auto call = dyn_cast<aten::CallOp>(op);
    const aten::Role role = call ? call.getOperator().role : aten::Role::Functional;
    if (role != aten::Role::View && graph.nodes[index].kind != Node::Check)
      graph.nodes[index].kind = role == aten::Role::Assert ? Node::Check : Node::Compute;
    const bool isAlias =
        role == aten::Role::View && llvm::all_of(op->getResults(), [&](Value result) {
          return views->getParent(result) != nullptr;
        });
    for (OpOperand &operand : op->getOpOperands())
      if (const Reference *reference = lookup(operand.get()); reference && isModel(operand))
        link(index, reference->node, &Node::models);
      else
        dependOn(index, operand.get(), /*readsElements=*/!isAlias);

    describe(index, op, call && isOwnCall(call, origin));
    if (call)
      for (Value written : call.getWrittenTensors())
        lastWrites[views->getRoot(written)] = index;
  }

  void describe(int64_t index, Operation *op, bool isOwn) {
    Node &node = graph.nodes[index];
    SmallVector<std::string> arguments;
    if (isOwn) {
      arguments = spellArguments(cast<aten::CallOp>(op));
      described.insert(index);
    } else {
      for (const int64_t operand : llvm::concat<int64_t>(node.operands, node.models))
        arguments.push_back(graph.nodes[operand].name.str());
    }
    if (isOwn || !described.contains(index)) {
      const std::string types = llvm::join(llvm::map_range(op->getResultTypes(), spellType), ", ");
      node.type = keep(op->getNumResults() == 1 ? types : "(" + types + ")");
      node.arguments = keep(llvm::join(arguments, ", "));
    }
    for (OpResult result : op->getResults()) {
      std::string name = node.name.str();
      if (op->getNumResults() > 1)
        name += "[" + std::to_string(result.getResultNumber()) + "]";
      references[result] = {index, name};
    }
  }

  /// Trailing defaults are left out.
  SmallVector<std::string> spellArguments(aten::CallOp call) {
    ArrayRef<aten::Parameter> parameters = call.getOperator().schema.arguments;
    unsigned count = parameters.size();
    while (count > 0 && call.arg(count - 1).getAttribute() ==
                            aten::getDefaultArgument(call.getContext(), parameters[count - 1]))
      --count;
    SmallVector<std::string> arguments;
    for (unsigned position = 0; position < count; ++position)
      arguments.push_back(spell(call.arg(position), call));
    return arguments;
  }

  std::string spell(aten::Argument argument, Operation *user) {
    if (argument.isList())
      return "[" +
             llvm::join(llvm::map_range(argument.elements(),
                                        [&](aten::Argument item) { return spell(item, user); }),
                        ", ") +
             "]";
    if (Value tensor = argument.tensor())
      return spell(tensor, user);
    if (argument.isBool())
      return argument.boolean() ? "True" : "False";
    if (argument.isInt())
      return argument.expr().str();
    if (argument.isFloat())
      return spellReal(argument.real());
    if (argument.isString())
      return "'" + argument.string().str() + "'";
    return argument.isDType() ? dtypeName(argument.dtype()).str() : "None";
  }

  /// Looks through what the importer built for the user's own node, such as autocast's casts.
  std::string spell(Value tensor, Operation *user) {
    for (Operation *helper = tensor.getDefiningOp(); helper && helper->getLoc() == user->getLoc();
         helper = tensor.getDefiningOp()) {
      if (const Reference *leaf = lookup(tensor);
          leaf && graph.nodes[leaf->node].kind == Node::Leaf)
        break;
      if (helper->getNumOperands() == 0)
        return "<" + spellType(tensor.getType()) + ">";
      tensor = helper->getOperand(0);
    }
    const Reference *reference = lookup(tensor);
    return reference ? reference->name : "<" + spellType(tensor.getType()) + ">";
  }

  func::FuncOp function;
  const SymbolTable &symbols;
  const ViewOrigins *views = nullptr; ///< Of the function being visited
  Graph graph;
  DenseMap<Location, int64_t> operators;
  DenseMap<Value, Reference> references;
  DenseSet<int64_t> described; ///< By their own call
  llvm::StringMap<unsigned> uses;
  DenseMap<Value, int64_t> lastWrites;       ///< By root
  llvm::MapVector<Value, std::string> exits; ///< The roots that outlive a call
};

struct RecordNodes : impl::RecordNodesBase<RecordNodes> {
  void runOnOperation() override {
    const SymbolTable symbols(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic() && !function.isExternal())
        Recorder(function, symbols).record().store(getOperation(), function.getSymName());
  }
};

} // namespace
} // namespace ingot
