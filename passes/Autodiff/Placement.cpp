// Both partitioners are a cut of one graph, and differ in its costs. A node on the sink's side is
// an operation that the backward pass runs, or a value that it has:
//
//   source --recomputing--> operation --saving--> its result --> each user, or the sink

#include "Placement.h"

#include "MinCut.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/External.h"
#include "ingot/Dialect/Prim/Random.h"
#include "ingot/Support/Origin.h"

#include <cmath>

using namespace mlir;
using namespace ingot::prim;

namespace ingot::autodiff {

static bool hasEffects(Operation *op) { return !isMemoryEffectFree(op) && !isa<EmptyOp>(op); }

/// Whether the result is only another way to see the operand, or to spell a number.
static bool isAlias(Operation *op) {
  auto cast = dyn_cast<CastOp>(op);
  return isa<ViewOp, ConstantOp, IotaOp, EmptyOp>(op) ||
         (cast && isFloat(dtypeOf(cast.getSource())) &&
          byteSize(dtypeOf(cast)) > byteSize(dtypeOf(cast.getSource())));
}

/// Whether it can be computed in passing, by a kernel that has something else to do.
static bool isCheap(Operation *op) {
  return isAlias(op) || isa<MapOp, CastOp, BitcastOp, PackOp, PadOp, ConcatOp, GatherOp, ReduceOp,
                            SoftmaxOp, NormOp, RandomOp>(op);
}

Joint::Joint(func::FuncOp function)
    : function(function), terminator(function.front().getTerminator()) {
  while (numInputs < function.getNumArguments() &&
         !function.getArgAttr(numInputs, kTangentAttribute))
    ++numInputs;
  while (numOutputs < function.getNumResults() &&
         !function.getResultAttr(numOutputs, kGradientAttribute))
    ++numOutputs;

  auto isLate = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    return argument ? argument.getArgNumber() >= numInputs
                    : backward.contains(value.getDefiningOp());
  };
  auto markLate = [&](function_ref<bool(Operation *)> also) {
    for (Operation &op : function.front().without_terminator())
      if (llvm::any_of(op.getOperands(), isLate) || also(&op))
        backward.insert(&op);
  };
  markLate([](Operation *) { return false; });

  for (Value output : outputs())
    forward.insert(output.getDefiningOp());
  for (Operation &op : llvm::reverse(function.front().without_terminator())) {
    if (hasEffects(&op) && !backward.contains(&op))
      forward.insert(&op);
    if (forward.contains(&op))
      for (Value operand : op.getOperands())
        forward.insert(operand.getDefiningOp());
  }
  forward.erase(nullptr);
  // An attention's statistics come out of its own kernel.
  markLate([&](Operation *op) {
    return !forward.contains(op) && !isCheap(op) && !isa<ReadOp, AttentionStatisticsOp>(op);
  });
}

namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

double elementsIn(Value value) {
  return static_cast<double>(estimate(typeOf(value).getNumElements()));
}
double bytesIn(Value value) { return static_cast<double>(estimate(bytesOf(typeOf(value)))); }

/// The time that an operation takes, as the bytes that could be moved meanwhile.
double timeOf(Operation *op) {
  constexpr double kMultiplyAddsPerByte = 128, kElementsPerByte = 64, kBytesPerDraw = 4;
  if (isAlias(op))
    return 0;
  // Apart from its attention's kernel, it would be written out.
  if (auto statistics = dyn_cast<AttentionStatisticsOp>(op); statistics && attentionOf(statistics))
    return timeOf(attentionOf(statistics));
  if (isa<ReduceOp, SoftmaxOp, NormOp>(op))
    return elementsIn(op->getOperand(0)) / 2;
  double elements = elementsIn(op->getResult(0));
  if (isCheap(op))
    return isa<RandomOp>(op) ? elements * kBytesPerDraw : elements / kElementsPerByte;

  double depth = 0;
  if (isa<ConvOp>(op))
    depth = static_cast<double>(estimate(sym::product(shapeOf(op->getOperand(1)).drop_front())));
  else if (isProduct(op))
    depth = static_cast<double>(estimate(shapeOf(op->getOperand(0)).back()));
  else if (auto attention = dyn_cast<AttentionOp>(op))
    depth = static_cast<double>(2 * estimate(shapeOf(attention.getKey())[2]));
  return 2 * bytesIn(op->getResult(0)) + elements * depth / kMultiplyAddsPerByte;
}

/// The first tensor behind `value` that is not an alias or a selection of another.
Value lookThroughAliases(Value value) {
  while (isa_and_nonnull<ViewOp, CastOp, GatherOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isExtreme(Value value) {
  Operation *op = value.getDefiningOp();
  auto combiner = op ? op->getAttrOfType<CombinerAttr>("combiner") : nullptr;
  return combiner && llvm::is_contained({Combiner::Max, Combiner::Min}, combiner.getValue());
}

class Placement {
public:
  Placement(const Joint &joint, const SplitTrainingOptions &options)
      : joint(joint), body(*joint.terminator->getBlock()), minCut(options.minCut) {
    findOverwritten();
    findCheckpoints(options.checkpoint);
    if (minCut)
      findComparedExtremes();
  }

  /// `thrift` is the time that a byte of memory is worth, or 0 to recompute only what is cheap.
  SmallVector<Value> cut(double thrift) {
    MinCut graph;
    llvm::MapVector<Value, size_t> nodes;
    DenseMap<Value, size_t> makers;
    auto addEdge = [&](size_t from, size_t to, double cost) {
      constexpr double kResolution = 256, kLargest = 0x1p48;
      graph.addEdge(from, to,
                    cost == kNever ? MinCut::kUncuttable
                                   : std::llround(std::min(cost * kResolution, kLargest)));
    };
    auto addValue = [&](Value value, size_t maker) {
      makers[value] = maker;
      addEdge(maker, nodes[value] = graph.addNode(), savingCost(value));
    };
    auto addUses = [&](ValueRange values, size_t user) {
      for (Value value : values)
        if (auto *found = nodes.find(value); found != nodes.end())
          addEdge(found->second, user, kNever);
    };

    for (Value input : body.getArguments().take_front(joint.numInputs))
      if (overwritten.contains(input))
        addValue(input, MinCut::kSource);
    const auto count = static_cast<double>(body.getOperations().size());
    for (auto [index, op] : llvm::enumerate(body.without_terminator())) {
      if (joint.backward.contains(&op)) {
        addUses(op.getOperands(), MinCut::kSink);
      } else if (op.getNumResults() > 0) {
        // Equal layers would all give way at one price, so the later ones are made dearer.
        double price = thrift ? (1 + static_cast<double>(index) / count) / thrift : 1;
        size_t node = graph.addNode();
        addEdge(MinCut::kSource, node, recomputingCost(&op, thrift > 0) * price);
        addUses(op.getOperands(), node);
        for (Value result : op.getResults())
          addValue(result, node);
      }
    }
    addUses(joint.gradients(), MinCut::kSink);

    std::vector<bool> inBackward = graph.solve();
    SmallVector<Value> saved;
    for (auto [value, node] : nodes)
      if (inBackward[node] && !inBackward[makers[value]])
        saved.push_back(value);
    return saved;
  }

private:
  /// The inputs and state that may have changed by the time of the backward pass.
  void findOverwritten() {
    DenseSet<StringRef> written;
    body.getParentOp()->getParentOp()->walk([&](WriteOp write) {
      if (auto read = write.getTarget().getDefiningOp<ReadOp>())
        written.insert(read.getGlobal());
      else
        overwritten.insert(write.getTarget());
    });
    for (auto read : body.getOps<ReadOp>())
      if (written.contains(read.getGlobal()))
        overwritten.insert(read);
  }

  /// Nothing inside a checkpointed module is saved, and what leaves it is not recomputed.
  void findCheckpoints(ArrayRef<std::string> patterns) {
    DenseMap<Operation *, StringRef> modules;
    for (Operation &op : body)
      if (!patterns.empty() && !joint.backward.contains(&op) && !isAlias(&op))
        for (const Origin &origin : getOrigins(op.getLoc()))
          if (std::optional<StringRef> module = matchPrefix(patterns, origin.module))
            modules[&op] = *module;

    std::function<bool(Operation *, StringRef)> leaves = [&](Operation *op, StringRef module) {
      return llvm::any_of(op->getUsers(), [&](Operation *user) {
        if (user == joint.terminator || !joint.forward.contains(user) || hasEffects(user))
          return false;
        return isAlias(user) ? leaves(user, module) : modules.lookup(user) != module;
      });
    };
    for (auto [op, module] : modules) {
      if (!canRecompute(op))
        continue;
      // An attention's statistics go wherever it does.
      auto statistics = dyn_cast<AttentionStatisticsOp>(op);
      if (leaves(statistics && attentionOf(statistics) ? attentionOf(statistics) : op, module))
        boundary.insert(op);
      else
        interior.insert(op);
    }
    for (Operation &op : body)
      if (isAlias(&op) && op.getNumOperands() > 0 &&
          interior.contains(op.getOperand(0).getDefiningOp()))
        interior.insert(&op);
  }

  /// A maximum is found again by comparing with it, which fails if its elements are recomputed
  /// with other roundings. So it is recomputed too.
  void findComparedExtremes() {
    for (auto map : body.getOps<MapOp>()) {
      if (map.getFn() != Fn::Eq)
        continue;
      for (Value value : map.getInputs()) {
        if (!isFloat(dtypeOf(value)) || !isExtreme(lookThroughAliases(value)))
          continue;
        for (; !isExtreme(value); value = value.getDefiningOp()->getOperand(0))
          unsaved.insert(value.getDefiningOp());
        unsaved.insert(value.getDefiningOp());
      }
    }
  }

  bool canRecompute(Operation *op) const {
    return !hasEffects(op) && !isa<ExternOp>(op) &&
           !(isa<ReadOp>(op) && overwritten.contains(op->getResult(0)));
  }

  double recomputingCost(Operation *op, bool onBudget) const {
    if (!canRecompute(op))
      return kNever;
    if (isa<ReadOp>(op) || isAlias(op) || interior.contains(op) || unsaved.contains(op))
      return 0;
    if (boundary.contains(op) || (!isCheap(op) && !onBudget))
      return kNever;
    if (!joint.forward.contains(op))
      return isCheap(op) ? 0 : timeOf(op);
    return minCut ? timeOf(op) : kNever;
  }

  double savingCost(Value value) const {
    Operation *op = value.getDefiningOp();
    if (interior.contains(op) || unsaved.contains(op))
      return kNever;
    // Saving an alias would copy it, and the other operations are the backward pass's own.
    if (op && !minCut && recomputingCost(op, false) == 0)
      return kNever;
    constexpr double kCopyPenalty = 1.25;
    return (bytesIn(value) + 1) * (op && isAlias(op) ? kCopyPenalty : 1);
  }

  const Joint &joint;
  Block &body;
  bool minCut;
  DenseSet<Value> overwritten;
  DenseSet<Operation *> interior, boundary, unsaved;
};

sym::Expr roomForAll(ArrayRef<Value> values) {
  sym::Expr total = 0;
  for (Value value : values)
    total = total + roomFor(typeOf(value));
  return total;
}

} // namespace

FailureOr<SmallVector<Value>> chooseSaved(const Joint &joint, const SplitTrainingOptions &options) {
  Placement placement(joint, options);
  SmallVector<Value> best = placement.cut(0);
  // A budget in bytes must hold at the largest sizes, and a share is taken at middling ones.
  bool inBytes = options.budget > 1;
  auto measure = [&](ArrayRef<Value> saved) {
    sym::Expr room = roomForAll(saved);
    return static_cast<double>(inBytes ? room.range().max : estimate(room));
  };
  double budget = inBytes ? options.budget : options.budget * measure(best);
  if (measure(best) <= budget)
    return best;

  // The cheapest cut that fits is at the least price of memory at which one does.
  constexpr int kSteps = 14;
  double low = 1, high = 0x1p20;
  best = placement.cut(high);
  if (inBytes && measure(best) > budget)
    return emitError(joint.terminator->getParentOp()->getLoc())
           << "--memory-budget cannot be met: recomputing all that can be still saves "
           << roomForAll(best).str() << " bytes";
  budget = std::max(budget, measure(best));
  for (int step = 0; step < kSteps; ++step) {
    double middle = std::sqrt(low * high);
    SmallVector<Value> saved = placement.cut(middle);
    if (measure(saved) > budget) {
      low = middle;
    } else {
      high = middle;
      best = saved;
    }
  }
  return best;
}

} // namespace ingot::autodiff
