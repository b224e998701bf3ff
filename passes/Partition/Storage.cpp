#include "Storage.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Dialect/Prim/Random.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot::partition {
namespace {

bool isInMemory(Value value) {
  return isa<BlockArgument>(value) || isa<ReadOp, EmptyOp>(value.getDefiningOp());
}

bool isRecomputable(Operation *op) {
  return isa<ConstantOp, IotaOp, MapOp, CastOp, BitcastOp, ViewOp, PadOp, ConcatOp, GatherOp,
             RandomOp>(op);
}

/// Storing such a result instead of its operand would gain nothing.
bool isTransparent(Operation *op) {
  auto cast = dyn_cast<CastOp>(op);
  return isa<ViewOp, BitcastOp, ConstantOp, IotaOp>(op) ||
         (cast && byteSize(dtypeOf(cast)) >= byteSize(dtypeOf(cast.getSource())));
}

int instructionsOf(Operation *op) {
  if (isa<RandomOp>(op))
    return 60;
  if (auto map = dyn_cast<MapOp>(op))
    return map.getFn() <= Fn::Erfc ||
                   llvm::is_contained({Fn::Div, Fn::Rem, Fn::Pow, Fn::Atan2}, map.getFn())
               ? 20
               : 1;
  return isa<GatherOp, ConcatOp, PadOp>(op) ? 4 : isa<CastOp>(op);
}

/// How a value is used, counting through transparent users.
struct Demand {
  int users = 0;
  bool repeated = false; ///< A user reads some elements more than once
  bool atRunTime = false;
};

/// What recomputing a value takes.
struct Cost {
  int instructions = 0;
  int64_t bytesRead = 0;
  bool readsProduct = false;
};

void forEachDirectRead(Operation *op, std::optional<sym::Expr> position,
                       function_ref<void(Value, std::optional<sym::Expr>)> visit) {
  if (!position || isProduct(op) || isOpaque(op) || isAttention(op) || isa<ScanOp>(op)) {
    for (Value operand : op->getOperands())
      visit(operand, std::nullopt);
  } else if (auto view = dyn_cast<ViewOp>(op)) {
    visit(view.getSource(), sym::linearize(mapPosition(view.getMap(), *position, shapeOf(view)),
                                           shapeOf(view.getSource())));
  } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
    sym::Expr columns = shapeOf(reduce.getSource()).back();
    visit(reduce.getSource(), *position * columns + column(columns));
  } else if (auto concat = dyn_cast<ConcatOp>(op)) {
    sym::Shape indices = sym::delinearize(*position, shapeOf(concat));
    sym::Expr &index = indices[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      sym::Expr size = shapeOf(part)[concat.getAxis()], taken = isWithin(index, size);
      if (taken != 0)
        visit(part,
              taken == 1 ? std::optional(sym::linearize(indices, shapeOf(part))) : std::nullopt);
      index = index - size;
    }
  } else {
    for (OpOperand &operand : op->getOpOperands()) {
      bool unknown =
          isa<PadOp>(op) || (isa<GatherOp, ScatterOp>(op) && operand.getOperandNumber() == 0);
      visit(operand.get(), unknown ? std::nullopt : position);
    }
  }
}

bool isAligned(sym::Expr elements) { return sym::provablyMultiple(elements, 8); }

/// Whether a main loop can read an operand where it lies, at full speed.
bool isReadableInPlace(Operation *op, Value operand, const StridedView &view, Target target) {
  if (llvm::any_of(view.strides, [](sym::Expr stride) { return stride.range().min < 0; }))
    return false;
  ArrayRef<sym::Expr> strides = view.strides, shape = shapeOf(operand);
  if (isAttention(op))
    return strides.back() == 1 && isAligned(view.offset) &&
           llvm::all_of(strides.drop_back(), isAligned);
  if (isa<GroupedMatmulOp>(op))
    return llvm::is_contained(strides.take_back(operand == op->getOperand(0) ? 1 : 2), 1) &&
           isAligned(view.offset) &&
           llvm::all_of(strides, [](sym::Expr stride) { return stride == 1 || isAligned(stride); });
  return !target.isGpu() || llvm::is_contained(strides.take_back(2), 1) ||
         llvm::is_contained(shape.take_back(2), 1);
}

} // namespace

Storage::Storage(Block &body, const SymbolTable &globals, Target target, Fusing fusing) {
  for (Operation &op : body) {
    auto read = dyn_cast<ReadOp>(op);
    bool isState = read && globals.lookup<GlobalOp>(read.getGlobal()).getState();
    if (!isState && isFoldable(&op) &&
        llvm::all_of(op.getOperands(), [&](Value v) { return isConstant(v.getDefiningOp()); }))
      constants.insert(&op);
    requireOperands(&op, target);
  }
  chooseByCost(body, fusing);

  // An update in place may not read what it overwrites.
  for (auto scatter : body.getOps<ScatterOp>()) {
    Value dest = lookThroughReshapes(scatter.getDest());
    for (Value operand : scatter->getOperands().drop_front())
      if (!isStored(operand) && llvm::any_of(readsOf(operand.getDefiningOp(), std::nullopt),
                                             [&](const Read &read) { return read.tensor == dest; }))
        stored.insert(operand);
  }
}

bool Storage::isStored(Value value) const { return isInMemory(value) || stored.contains(value); }

void Storage::require(Value value) { stored.insert(lookThroughReshapes(value)); }

void Storage::requireOperands(Operation *op, Target target) {
  if (auto unpack = dyn_cast<UnpackOp>(op))
    return require(unpack.getWords());
  if (!isRecomputable(op))
    stored.insert_range(op->getResults());
  if (auto grouped = dyn_cast<GroupedMatmulOp>(op))
    require(grouped.getEnds());
  AttentionOperands attention = isAttention(op) ? attentionOperands(op) : AttentionOperands();
  for (Value table : attention.tables)
    require(table);
  if (attention.cells) {
    std::optional<StridedView> view = asStrided(attention.cells);
    require(view ? view->base : attention.cells);
  }
  if (isa<MatmulOp, GroupedMatmulOp>(op) || isAttention(op)) {
    for (Value operand : op->getOperands().take_front(isProduct(op) ? 2 : attention.rows.size())) {
      if (operand.getDefiningOp<UnpackOp>())
        continue;
      std::optional<StridedView> view = asStrided(operand);
      require(view && isReadableInPlace(op, operand, *view, target) ? view->base : operand);
    }
  } else if (isa<ScatterOp, WriteOp, KeepOp>(op)) {
    require(op->getOperand(0));
  } else if (isa<ConvOp>(op) || isOpaque(op) || op->hasTrait<OpTrait::IsTerminator>()) {
    for (Value operand : op->getOperands())
      require(operand);
  }
}

bool Storage::readsNoMoreThanItsSize(Operation *op) const {
  int64_t bytes = 0, own = bytesOf(op->getResult(0));
  for (const Read &read : readsOf(op, std::nullopt))
    bytes += bytesOf(read.tensor);
  // The slack is for vectors that are broadcast along rows or columns.
  return bytes <= own + own / 16;
}

void Storage::chooseByCost(Block &body, Fusing fusing) {
  const bool fuse = fusing != Fusing::Nothing;
  DenseMap<Operation *, Demand> demands;
  for (Operation &op : llvm::reverse(body)) {
    Demand total;
    for (Operation *user : SetVector<Operation *>(op.user_begin(), op.user_end())) {
      bool passes = isTransparent(user) && !isStored(user->getResult(0));
      Demand demand = passes ? demands[user] : Demand{1, false, !isConstant(user)};
      total.users += demand.users;
      total.atRunTime |= demand.atRunTime;
      total.repeated |=
          demand.repeated || (isa<ViewOp, PadOp, GatherOp>(user) &&
                              bytesOf(user->getResult(0)) > 2 * bytesOf(op.getResult(0)) &&
                              user->getOperand(0) == op.getResult(0));
    }
    demands[&op] = total;
  }

  DenseMap<Value, Cost> costs;
  for (Operation &op : body) {
    if (!isRecomputable(&op) || isStored(op.getResult(0)))
      continue;
    Value value = op.getResult(0);
    Cost cost{instructionsOf(&op)};
    for (Value operand : SetVector<Value>(op.operand_begin(), op.operand_end())) {
      Cost part = isStored(operand) ? Cost{0, bytesOf(operand), isProduct(operand.getDefiningOp())}
                                    : costs[operand];
      cost.instructions += part.instructions;
      cost.bytesRead += part.bytesRead;
      cost.readsProduct |= part.readsProduct;
    }
    costs[value] = cost;
    if ((isTransparent(&op) && (fuse || !isa<CastOp>(op))) || op.hasAttr(kUnroundedAttribute))
      continue;

    Demand demand = demands[&op];
    // Masks and scalar bookkeeping cost less to redo than to load.
    bool isFree =
        cost.instructions <= 12 && cost.bytesRead <= std::max<int64_t>(bytesOf(value) / 4, 64);
    isFree |= fusing == Fusing::Siblings && !demand.repeated && !cost.readsProduct &&
              !isConstant(&op) && cost.instructions <= 100 && readsNoMoreThanItsSize(&op);
    bool shared = demand.users > 1 || (demand.repeated && cost.instructions > 1);
    bool foldable = isConstant(&op) && demand.atRunTime;
    // Should the rest fail to join the epilogue, the narrow type goes through memory.
    bool narrowsProduct = isa<CastOp>(op) && cost.readsProduct;
    if (!fuse || ((shared || foldable) && !isFree) || narrowsProduct || cost.instructions > 400)
      stored.insert(value);
  }
}

SmallVector<Read> Storage::readsOf(Operation *op, std::optional<sym::Expr> position) const {
  SmallVector<Read> reads, pending;
  DenseSet<std::pair<Value, const void *>> seen;
  auto visit = [&](Value operand, std::optional<sym::Expr> at) {
    if (seen.insert({operand, at ? at->getNode() : nullptr}).second)
      (isStored(operand) ? reads : pending).push_back({operand, at});
  };
  forEachDirectRead(op, position, visit);
  while (!pending.empty()) {
    Read next = pending.pop_back_val();
    forEachDirectRead(next.tensor.getDefiningOp(), next.position, visit);
  }
  return reads;
}

size_t Storage::operationsOf(Operation *op) const {
  SetVector<Operation *> ops;
  ops.insert(op);
  for (size_t i = 0; i < ops.size(); ++i)
    for (Value operand : ops[i]->getOperands())
      if (!isStored(operand))
        ops.insert(operand.getDefiningOp());
  return ops.size();
}

} // namespace ingot::partition
