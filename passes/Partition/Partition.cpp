// Turns each group into a `kernel.fusion`.

#include "Grouping.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Passes/Partition.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace ingot::prim;
using namespace ingot::partition;

namespace ingot {

#define GEN_PASS_DEF_PARTITION
#include "ingot/Passes/Partition.h.inc"

namespace {

/// Of one value, that its kernel stores. Each is an argument of the kernel.
constexpr int kMostCopies = 128;

class Outliner {
public:
  Outliner(Block &body, const Storage &storage)
      : storage(storage), builder(body.getTerminator()), body(body) {}

  void run(ArrayRef<std::unique_ptr<Group>> groups) {
    SmallVector<Operation *> old;
    for (Operation &op : body.without_terminator())
      if (!isa<ReadOp, EmptyOp, WriteOp>(op))
        old.push_back(&op);
    Operation *terminator = body.getTerminator();
    auto writes = llvm::to_vector(body.getOps<WriteOp>());
    SmallVector<OpOperand *> exits;
    for (OpOperand &result : terminator->getOpOperands())
      exits.push_back(&result);
    for (WriteOp write : writes)
      exits.push_back(&write.getValueMutable());

    for (KeepOp keep : body.getOps<KeepOp>())
      needed.insert(lookThroughReshapes(keep.getValue()));

    SmallVector<Contents> contents;
    for (const auto &group : groups)
      contents.push_back(contentsOf(*group));
    for (OpOperand *exit : exits)
      ++exitCounts[lookThroughReshapes(exit->get())];
    for (auto [group, content] : llvm::zip(groups, contents))
      if (Operation *first = group->members.front().first; isOpaque(first))
        keep(first);
      else
        outline(*group, content);

    for (OpOperand *exit : exits) {
      Value base = lookThroughReshapes(exit->get());
      if (!copies[base].empty())
        outlined.map(base, copies[base].pop_back_val());
      exit->set(inMemory(exit->get()));
    }
    for (WriteOp write : writes)
      write->moveBefore(terminator);
    for (Operation *op : llvm::reverse(old))
      op->erase();
  }

private:
  struct Contents {
    SetVector<Operation *> ops;
    SetVector<Value> inputs;
  };

  /// The members of a group and all that they recompute, less a scatter's destination.
  Contents contentsOf(const Group &group) {
    // Operands first and not in program order, so that like layers give equal kernels.
    Contents contents;
    if (Operation *first = group.members.front().first; isOpaque(first)) {
      needed.insert_range(llvm::map_range(first->getOperands(), lookThroughReshapes));
      return contents;
    }
    std::function<void(Operation *)> add = [&](Operation *op) {
      if (contents.ops.contains(op))
        return;
      if (auto scatter = dyn_cast<ScatterOp>(op))
        needed.insert(lookThroughReshapes(scatter.getDest()));
      for (Value operand : op->getOperands().drop_front(isa<ScatterOp>(op))) {
        if (!storage.isStored(operand))
          add(operand.getDefiningOp());
        else if (!group.members.contains(operand.getDefiningOp()))
          contents.inputs.insert(operand);
      }
      contents.ops.insert(op);
    };
    llvm::for_each(group.members.keys(), add);
    needed.insert_range(contents.inputs);
    return contents;
  }

  /// The new form of a value that is stored, or is a reshape of one that is.
  Value inMemory(Value value) {
    ImplicitLocOpBuilder at(value.getLoc(), builder);
    return Tensor(at, outlined.lookupOrDefault(lookThroughReshapes(value)))
        .reshape(shapeOf(value))
        .value();
  }

  void keep(Operation *op) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return inMemory(v); });
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    outlined.map(op->getResults(), copy->getResults());
  }

  void outline(const Group &group, const Contents &contents) {
    SmallVector<Value> inputs, results;
    sym::Shape spans;
    for (Operation *op : contents.ops)
      if (auto scatter = dyn_cast<ScatterOp>(op))
        inputs.push_back(inMemory(scatter.getDest()));
    for (Value input : contents.inputs)
      inputs.push_back(outlined.lookupOrDefault(input));
    for (auto [member, span] : group.members) {
      if (member->getNumResults() == 0)
        continue;
      // Storing a value once for each place that it leaves by saves a copy.
      Value value = member->getResult(0);
      int count = std::clamp<int>(exitCounts.lookup(value), needed.contains(value), kMostCopies);
      if (isa<ScatterOp, ScanOp>(member) || isAttention(member))
        count = 1;
      for (int i = 0; i < count; ++i) {
        results.push_back(value);
        spans.append({span.begin, span.end});
      }
    }

    Location loc = builder.getFusedLoc(
        llvm::map_to_vector(contents.ops, [](Operation *op) { return op->getLoc(); }));
    auto fusion = kernel::FusionOp::create(
        builder, loc, ValueRange(results).getTypes(), inputs, group.kind, "", group.domain,
        group.kind == kernel::Kind::Gemm ? builder.getAttr<ExprsAttr>(spans) : nullptr,
        group.paired);
    Block &block = fusion.getBody().emplaceBlock();
    for (Value input : inputs)
      block.addArgument(input.getType(), builder.getUnknownLoc());
    for (auto [input, argument] :
         llvm::zip(llvm::reverse(contents.inputs), llvm::reverse(block.getArguments())))
      if (StringRef reason = group.refusals.lookup(input); !reason.empty())
        argument.setLoc(NameLoc::get(builder.getStringAttr(reason)));
    IRMapping inside;
    inside.map(contents.inputs, block.getArguments().take_back(contents.inputs.size()));
    auto inner = OpBuilder::atBlockEnd(&block);
    unsigned destination = 0;
    for (Operation *op : contents.ops) {
      Operation *copy = inner.clone(*op, inside);
      if (isa<ScatterOp>(op))
        copy->setOperand(0, block.getArgument(destination++));
      if (auto map = dyn_cast<MapOp>(op); map && map.getFn() == Fn::Mul && !map->hasOneUse())
        copy->setAttr(kernel::kSharedAttribute, inner.getUnitAttr());
    }
    kernel::YieldOp::create(
        inner, builder.getUnknownLoc(),
        llvm::map_to_vector(results, [&](Value v) { return inside.lookup(v); }));
    fusion.setName(nameKernel(group.kind, block));
    outlined.map(results, fusion.getResults());
    for (auto [old, result] : llvm::zip(results, fusion.getResults()))
      copies[old].push_back(result);
  }

  const Storage &storage;
  OpBuilder builder;
  Block &body;
  DenseSet<Value> needed; ///< Outside the group that computes them
  DenseMap<Value, int> exitCounts;
  DenseMap<Value, SmallVector<Value, 1>> copies;
  IRMapping outlined;
};

struct Partition : impl::PartitionBase<Partition> {
  using Base::Base;

  void runOnOperation() override {
    Target target = Target::of(getOperation());
    const SymbolTable globals(getOperation());
    const Fusing fusing = !fuse ? Fusing::Nothing : siblings ? Fusing::Siblings : Fusing::Producers;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      Block &body = function.front();
      Storage storage(body, globals, target, fusing);
      Outliner(body, storage).run(formGroups(body, storage, target, fusing));
    }
  }
};

} // namespace
} // namespace ingot
