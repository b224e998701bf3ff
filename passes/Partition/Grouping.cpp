#include "Grouping.h"

#include "ingot/Dialect/Prim/Attention.h"
#include "ingot/Dialect/Prim/Effects.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Target/CUDA/Emit.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::kernel::Kind;
using ingot::sym::Expr;

namespace ingot::partition {
namespace {

Expr elementsOf(Operation *op) {
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return typeOf(scatter.getUpdates()).getNumElements();
  return typeOf(isa<AssertOp>(op) ? op->getOperand(0) : op->getResult(0)).getNumElements();
}

constexpr StringRef kOrderedReason = "--no-functionalize keeps each write in its place";

/// How many launches back an operation looks for a kernel to join, and how many small ones a scalar
/// tries. Each try costs time in proportion to the distance.
constexpr size_t kReach = 1024, kMostHosts = 16;
/// This bounds a kernel's arguments, the depth to which scheduling recurses, and the time that LLVM
/// and NVRTC take, which grows faster than a function's length.
constexpr size_t kMostOperations = 1024;

class Grouper {
public:
  Grouper(const Storage &storage, Target target, Fusing fusing)
      : storage(storage), target(target), fusing(fusing) {}

  void add(Operation *op) {
    SetVector<Group *> producers;
    const SmallVector<Read> reads = storage.readsOf(op, std::nullopt);
    for (const Read &read : reads)
      if (Group *group = groupOf.lookup(read.tensor.getDefiningOp()))
        producers.insert(group);
    if (isOpaque(op))
      return addOpaque(op, std::move(producers));
    auto latestFirst = llvm::to_vector(producers);
    llvm::sort(latestFirst, [](Group *a, Group *b) { return a->place > b->place; });

    Group alone = makeGroup(op);
    Group *home = nullptr;
    if (auto statistics = dyn_cast<AttentionStatisticsOp>(op)) {
      home = groupOf.lookup(attentionOf(statistics));
      home->members[op] = {};
    }
    refusals.clear();
    const bool fuse = fusing != Fusing::Nothing;
    if (!home && fuse)
      home = findHome(op, alone, latestFirst);
    if (!home) {
      alone.place = order.size();
      home = order.emplace_back(std::make_unique<Group>(std::move(alone))).get();
    }
    producers.remove(home);
    home->producers.insert_range(producers);
    for (const Read &read : reads)
      if (Group *producer = groupOf.lookup(read.tensor.getDefiningOp()))
        home->refusals.try_emplace(
            read.tensor,
            refusals.lookup_or(producer, fuse ? "it joined the kernel of another of its operands"
                                              : "--no-fuse was given"));
    groupOf[op] = home;
    if (op->hasAttr(kOrderedAttribute))
      seal(kOrderedReason);
  }

  Groups order;

private:
  /// Makes `op` a member of the first group that takes it, if one does.
  Group *findHome(Operation *op, const Group &alone, ArrayRef<Group *> producers) {
    for (Group *candidate : producers)
      if (tryJoin(op, alone, *candidate, producers))
        return candidate;
    // A norm's gradient takes two sums of the same rows, and needs both.
    if (fusing == Fusing::Siblings && alone.kind == Kind::Reduction && !order.empty())
      if (Group *last = order.back().get();
          last->kind == Kind::Reduction && tryJoin(op, alone, *last, producers))
        return last;
    if (elementsOf(op) != 1)
      return nullptr;
    // Scalar bookkeeping rides on any small kernel.
    size_t tries = 0;
    for (size_t place = order.size();
         place-- > 0 && order.size() - place <= kReach && tries < kMostHosts;) {
      Group *host = order[place].get();
      if (!isSmall(*host) || !isFoldedAlike(op, *host))
        continue;
      if (tryJoin(op, alone, *host, producers))
        return host;
      ++tries;
    }
    return nullptr;
  }

  bool isFoldedAlike(Operation *op, const Group &group) const {
    return storage.isConstant(op) == storage.isConstant(group.members.front().first);
  }

  /// These keep their order, which for collectives all ranks must agree on.
  void addOpaque(Operation *op, SetVector<Group *> producers) {
    if (lastOpaque)
      producers.insert(lastOpaque);
    Group group{.kind = Kind::Pointwise,
                .domain = {0},
                .producers = std::move(producers),
                .place = order.size()};
    group.members[op] = {};
    groupOf[op] = lastOpaque = order.emplace_back(std::make_unique<Group>(std::move(group))).get();
    if (isControl(op))
      seal("between them, the host decides a size, a branch or a loop");
  }

  void seal(StringRef reason) {
    sealed = order.size();
    sealReason = reason;
  }

  /// Whether threads should share each row, rather than each loop over rows of its own.
  bool reducesRows(ReduceOp reduce) const {
    Expr rows = elementsOf(reduce), columns = shapeOf(reduce.getSource()).back();
    if (auto lanes = reduce->getAttrOfType<IntegerAttr>(kLanesAttribute))
      return lanes.getInt() > 1;
    if (columns.range().max < 16)
      return false;
    if (target.isGpu() && estimate(columns) >= 64 && estimate(rows) <= 16384 &&
        64 * estimate(columns) >= estimate(rows))
      return true;
    // The largest operand decides: neighbouring threads should read neighbouring elements.
    int64_t largest = -1;
    bool contiguous = true;
    for (const Read &read : storage.readsOf(reduce, row(rows))) {
      int64_t size = estimate(typeOf(read.tensor).getNumElements());
      if (size <= largest)
        continue;
      largest = size;
      contiguous = read.position && read.position->substitute(column(columns), Expr(1)) -
                                            read.position->substitute(column(columns), Expr(0)) ==
                                        1;
    }
    return contiguous || estimate(rows) < 8;
  }

  Group makeGroup(Operation *op) const {
    Group group{Kind::Pointwise, {elementsOf(op)}};
    if (isProduct(op)) {
      group = {Kind::Gemm, productDomain(op)};
    } else if (isAttention(op)) {
      group.kind = Kind::Attention;
    } else if (isa<ScatterOp>(op)) {
      group.kind = Kind::Scatter;
    } else if (isa<ScanOp>(op) || (isa<ReduceOp>(op) && reducesRows(cast<ReduceOp>(op)))) {
      ArrayRef<Expr> shape = shapeOf(op->getOperand(0));
      group = {isa<ScanOp>(op) ? Kind::Scan : Kind::Reduction,
               {sym::product(shape.drop_back()), shape.back()}};
    }
    group.members[op] = {0, group.domain.back()};
    group.operations = storage.operationsOf(op);
    return group;
  }

  /// Whether, at `position`, `op` reads members of `group` only where `isAtHand` says.
  bool readsOnly(Operation *op, Expr position, const Group &group,
                 function_ref<bool(Operation *, Expr)> isAtHand) const {
    return llvm::all_of(storage.readsOf(op, position), [&](const Read &read) {
      Operation *source = read.tensor.getDefiningOp();
      return !group.members.contains(source) ||
             (read.position && !isa<ScatterOp>(source) && isAtHand(source, *read.position));
    });
  }

  /// Whether every thread of `group` can afford to compute and store a scalar as well.
  static bool isSmall(const Group &group) {
    sym::Range elements = group.domain[0].range();
    return group.kind == Kind::Pointwise && elements.min >= 1 && elements.max <= 4096 &&
           !isa<AssertOp>(group.members.front().first);
  }

  bool fitsElements(Operation *op, const Group &group) const {
    Expr position = Expr::variable("element", elementsOf(op));
    return (elementsOf(op) == group.domain[0] || (elementsOf(op) == 1 && isSmall(group))) &&
           readsOnly(op, position, group, [&](Operation *member, Expr at) {
             return elementsOf(member) == 1 || (elementsOf(op) != 1 && at == position);
           });
  }

  bool fitsRows(Operation *op, const Group &group, Expr rows, Expr columns) const {
    auto positionOf = [&](Operation *member) {
      return elementsOf(member) == rows ? row(rows) : row(rows) * columns + column(columns);
    };
    return (elementsOf(op) == rows || elementsOf(op) == rows * columns) &&
           readsOnly(op, positionOf(op), group,
                     [&](Operation *member, Expr at) { return at == positionOf(member); });
  }

  /// Whether `op` can be computed from the columns `span` of a gemm, one or a pair at a time.
  bool fitsEpilogue(Operation *op, const Group &group, Span span, bool paired) const {
    Expr rows = group.domain[0] * group.domain[1], width = span.end - span.begin;
    Expr block = Expr::variable("block", sym::floorDiv(width, 64));
    Expr lane = Expr::variable("within", 32);
    // The positions of a member that come from the columns at hand.
    auto positionsOf = [&](Operation *member, Span from) -> SmallVector<Expr, 2> {
      Expr shift = span.begin - from.begin, columns = from.end - from.begin;
      if (!sym::provablyLessEqual(0, shift) || !sym::provablyLessEqual(span.end, from.end))
        return {};
      if (elementsOf(member) != rows * columns) {
        if (!paired)
          return {};
        return {sym::floorDiv(row(rows) * columns + shift, 2) + block * 32 + lane};
      }
      Expr start = row(rows) * columns + shift;
      if (!paired)
        return {start + column(width)};
      return {start + block * 64 + lane, start + block * 64 + lane + 32};
    };
    SmallVector<Expr, 2> positions = positionsOf(op, span);
    return !positions.empty() && llvm::all_of(positions, [&](Expr position) {
      return readsOnly(op, position, group, [&](Operation *member, Expr at) {
        return llvm::is_contained(positionsOf(member, group.members.lookup(member)), at);
      });
    });
  }

  /// Where in the product `op` lies, and whether it needs pairs of columns.
  std::optional<std::pair<Span, bool>> placeInEpilogue(Operation *op, const Group &group) const {
    Expr total = group.domain[2];
    std::optional<Expr> columns = sym::exactDiv(elementsOf(op), group.domain[0] * group.domain[1]);
    if (!columns)
      return std::nullopt;
    // The first element's leftmost read says where the span would begin.
    Expr begin = total;
    for (const Read &read : storage.readsOf(op, Expr(0)))
      if (Operation *source = read.tensor.getDefiningOp();
          group.members.contains(source) && read.position)
        begin = sym::min(begin, group.members.lookup(source).begin + *read.position);
    begin = sym::floorDiv(begin, 64) * 64;
    for (Expr width : {*columns, *columns * 2}) {
      Span span{begin, begin + width};
      bool whole = begin == 0 && width == total;
      bool blocked = sym::provablyLessEqual(span.end, total) &&
                     llvm::all_of(std::array{begin, width, total}, [](Expr edge) {
                       return edge.isConstant() && edge.offset() % 64 == 0;
                     });
      if ((whole || blocked) && fitsEpilogue(op, group, span, false))
        return std::pair(span, false);
      if (blocked && !storage.isConstant(op) && fitsEpilogue(op, group, span, true) &&
          cuda::hasMainLoop(group.members.front().first, target, {.paired = true}))
        return std::pair(span, true);
    }
    return std::nullopt;
  }

  bool refuse(const Group &group, StringRef reason) {
    refusals[&group] = reason;
    return false;
  }

  /// Which of `tryJoin`'s conditions on kinds and shapes `op` has failed, in the user's words.
  StringRef describeMisfit(Operation *op, const Group &alone, const Group &group) const {
    switch (alone.kind) {
    case Kind::Gemm:
      return "a product loads its operands from memory in tiles, so they must be complete";
    case Kind::Attention:
      return "attention loads its operands from memory in tiles, so they must be complete";
    case Kind::Scan:
      return "a scan runs along whole rows, in a kernel of its own";
    default:
      break;
    }
    if (group.kind == Kind::Attention || group.kind == Kind::Scan)
      return group.kind == Kind::Scan ? "a scan takes no epilogue" : "attention takes no epilogue";
    if (group.kind == Kind::Scatter)
      return "a scatter's result is complete only when all its updates are";
    if (isa<ReduceOp>(op) && group.kind == Kind::Gemm)
      return "a reduction needs whole rows, and a tile of the product holds only part of each";
    if (isa<ReduceOp>(op) && alone.kind != Kind::Reduction)
      return "each thread of a short or strided reduction reads elements of many other threads";
    if (auto scatter = dyn_cast<ScatterOp>(op)) {
      if (group.kind != Kind::Gemm)
        return "a scatter joins only a product's epilogue";
      if (scatter.getCombiner() || (!target.isGpu() && !scatter.getIndices().empty()))
        return "a product's tiles finish in no order, and updates that collide need one";
    }
    if (group.kind == Kind::Gemm)
      return "it needs elements of the product other than those that a thread has just computed";
    const Expr elements = sym::product(alone.domain);
    if (alone.kind == Kind::Reduction && group.kind == Kind::Reduction &&
        alone.domain != group.domain)
      return "they reduce rows of different shapes";
    if (elements != sym::product(group.domain) && elements != group.domain[0])
      return "they iterate over different numbers of elements";
    return "it reads elements that other threads compute, as through a transpose or a gather";
  }

  bool tryJoin(Operation *op, const Group &alone, Group &group, ArrayRef<Group *> producers) {
    if (group.place < sealed || op->hasAttr(kOrderedAttribute))
      return refuse(group, group.place < sealed ? sealReason : kOrderedReason);
    // An epilogue could change the schedule of a product, and so the order of its sums.
    if (group.kind == Kind::Gemm && followsEager(op))
      return refuse(group, "--numerics eager allows a product no epilogue");
    if (isOpaque(group.members.front().first))
      return refuse(group, "an external call takes no epilogue");
    if (isa<AssertOp>(op))
      return refuse(group, "an assertion is checked by a kernel of its own");
    if (!isFoldedAlike(op, group))
      return refuse(group, "only one of them depends on the inputs");
    std::optional<std::pair<Span, bool>> placement;
    bool fits = false;
    if (alone.kind == Kind::Reduction) {
      fits = (group.kind == Kind::Reduction ? group.domain == alone.domain
                                            : group.kind == Kind::Pointwise &&
                                                  group.domain[0] == sym::product(alone.domain)) &&
             fitsRows(op, group, alone.domain[0], alone.domain[1]);
    } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
      // An epilogue's tiles run in no order, which on a CPU would change who wins a collision.
      if (group.kind == Kind::Gemm && !scatter.getCombiner() &&
          (target.isGpu() || scatter.getIndices().empty()))
        placement = placeInEpilogue(op, group);
      fits = placement.has_value();
    } else if (alone.kind == Kind::Pointwise && !isa<ReduceOp>(op)) {
      if (group.kind == Kind::Gemm)
        placement = placeInEpilogue(op, group);
      fits =
          placement || (group.kind == Kind::Pointwise && fitsElements(op, group)) ||
          (group.kind == Kind::Reduction && fitsRows(op, group, group.domain[0], group.domain[1]));
    }
    if (!fits)
      return refuse(group, describeMisfit(op, alone, group));
    if (group.operations + alone.operations > kMostOperations)
      return refuse(group, "that kernel has as many operations as one may");
    if (order.size() - group.place > kReach)
      return refuse(group, "too many kernels run between the two");
    if (!moveBefore(group, producers))
      return refuse(group, "it also needs a kernel that must run between the two");
    if (alone.kind == Kind::Reduction) {
      group.kind = alone.kind;
      group.domain = alone.domain;
    }
    group.members[op] = placement ? placement->first : Span();
    group.operations += alone.operations;
    group.paired |= placement && placement->second;
    return true;
  }

  /// Reorders launches so that `producers` precede `group`, unless one of them needs it.
  bool moveBefore(Group &group, ArrayRef<Group *> producers) {
    SetVector<Group *> late;
    for (Group *producer : producers)
      if (producer->place > group.place)
        late.insert(producer);
    if (late.empty())
      return true;
    for (size_t i = 0; i < late.size(); ++i) {
      for (Group *producer : late[i]->producers) {
        if (producer == &group)
          return false;
        if (producer->place > group.place)
          late.insert(producer);
      }
    }
    size_t first = group.place;
    std::stable_partition(std::next(order.begin(), static_cast<ptrdiff_t>(first)), order.end(),
                          [&](const auto &other) { return late.contains(other.get()); });
    for (size_t i = first; i < order.size(); ++i)
      order[i]->place = i;
    return true;
  }

  const Storage &storage;
  Target target;
  Fusing fusing;
  StringRef sealReason;
  size_t sealed = 0; ///< The groups up to the last ordered write, which nothing more may join
  DenseMap<Operation *, Group *> groupOf;
  Group *lastOpaque = nullptr;
  DenseMap<const Group *, StringRef> refusals; ///< Of the operation that is being added
};

} // namespace

Groups formGroups(Block &body, const Storage &storage, Target target, Fusing fusing) {
  Grouper grouper(storage, target, fusing);
  for (Operation &op : body)
    if (isa<AssertOp>(op) || isOpaque(&op) ||
        (op.getNumResults() == 1 && !isa<ReadOp, EmptyOp>(op) && storage.isStored(op.getResult(0))))
      grouper.add(&op);
  if (fusing == Fusing::Siblings &&
      llvm::none_of(body, [](Operation &op) { return op.hasAttr(kOrderedAttribute); }))
    mergeSiblings(grouper.order, storage);
  return std::move(grouper.order);
}

} // namespace ingot::partition
