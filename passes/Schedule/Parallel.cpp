// The main loops that are written in the IR itself: pointwise, reduction, scan and scatter.

#include "Evaluator.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Dialect/Prim/Sorted.h"
#include "ingot/Target/CUDA/Templates.h"

#include "llvm/ADT/bit.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot::schedule {
namespace {

/// A `kernel.parallel` under construction.
class Tasks : public Evaluator {
public:
  Tasks(Job &job, Expr count, int64_t team, Expr work, int64_t width)
      : Tasks(job, makeBody(job, count, team, work), count, team, width) {}
  ~Tasks() { finish(); }

  Expr task, member;

  Tasks(Job &job, Block &body, Expr count, int64_t team, int64_t width)
      : Evaluator(job, body, width), task(bind(body.getArgument(0), count)),
        member(bind(body.getArgument(1), team)) {}

  static Block &makeBody(Job &job, Expr count, int64_t team, Expr work) {
    auto builder = OpBuilder::atBlockEnd(job.kernel.getBody());
    return addBlock(
        kernel::ParallelOp::create(builder, job.kernel.getLoc(), count, team, work).getBody(), 2);
  }
};

/// On a GPU, the lanes that make 16 bytes of the narrowest large tensor.
int64_t widthLimit(Job &job) {
  if (!job.target.isGpu())
    return 8;
  auto isNarrow = [](Value value) { return byteSize(dtypeOf(value)) <= 2; };
  return llvm::any_of(job.body().getArguments(), isNarrow) || llvm::any_of(job.results(), isNarrow)
             ? 8
             : 4;
}

Expr workPerElement(Job &job) {
  Expr work = 1;
  for (auto reduce : job.body().getOps<ReduceOp>())
    work = work + shapeOf(reduce.getSource()).back();
  return work;
}

/// How the threads of a team cover a row.
struct RowSchedule {
  int64_t width = 8;
  int64_t team = 1;
  int64_t unrolled = 0; ///< If not 0, each thread keeps this many vectors in registers
};

/// Whether vectors would reduce their row again for each element, as they do where a lane is not
/// known to lie within the row.
bool vectorsRepeatReductions(Job &job, Expr columns, int64_t width) {
  auto isReadAgain = [](ReduceOp reduce) {
    return !llvm::all_of(reduce->getUsers(), llvm::IsaPred<kernel::YieldOp>);
  };
  Expr vectors = sym::floorDiv(columns, width);
  Expr column = Expr::variable("vector", vectors) * width + Expr::variable("lane", width);
  return vectors != 0 && sym::floorDiv(column, columns) != 0 &&
         llvm::any_of(job.body().getOps<ReduceOp>(), isReadAgain);
}

RowSchedule scheduleRows(Job &job, Expr rows, Expr columns) {
  for (auto reduce : job.body().getOps<ReduceOp>())
    if (auto lanes = reduce->getAttrOfType<IntegerAttr>(kLanesAttribute);
        lanes && lanes.getInt() > 1)
      return {lanes.getInt()};
  if (!job.target.isGpu())
    return vectorsRepeatReductions(job, columns, RowSchedule().width) ? RowSchedule{1}
                                                                      : RowSchedule();
  RowSchedule schedule{widthDividing(columns, widthLimit(job))};
  auto vectors = static_cast<uint64_t>(std::max<int64_t>(estimate(columns) / schedule.width, 1));
  uint64_t each = estimate(rows) >= 1024 ? 3 : 1;
  uint64_t wanted = std::clamp<uint64_t>(llvm::bit_floor(vectors / each),
                                         std::min<uint64_t>(llvm::bit_floor(vectors), 32), 512);
  schedule.team = static_cast<int64_t>(wanted);
  for (uint64_t team = wanted; columns.isConstant() && 4 * team >= wanted && team > 0; team /= 2)
    if (vectors % team == 0 && vectors / team <= 8 && columns != 0)
      return {schedule.width, static_cast<int64_t>(team), static_cast<int64_t>(vectors / team)};
  return schedule;
}

class RowKernel : Tasks {
public:
  RowKernel(Job &job, Expr rows, Expr columns, RowSchedule schedule)
      : Tasks(job, rows, schedule.team, columns * workPerElement(job), schedule.width), job(job),
        rows(rows), columns(columns), schedule(schedule) {}

  RowKernel(Job &job, Block &body, Expr rows, Expr columns, RowSchedule schedule)
      : Tasks(job, body, rows, schedule.team, schedule.width), job(job), rows(rows),
        columns(columns), schedule(schedule) {}

  void storeRow(Value tensor, Value buffer) {
    reduceRows();
    overVectors({}, [&](Expr position, Value) {
      store(at(tensor, position), buffer, dtypeOf(tensor), position);
      return Value();
    });
  }

  void build() {
    if (job.fusion.getKind() == kernel::Kind::Reduction)
      reduceRows();

    SmallVector<size_t> perElement;
    for (auto [index, result] : llvm::enumerate(job.results())) {
      if (isPerRow(result))
        storeResult(index, task);
      else
        perElement.push_back(index);
    }
    auto storeAll = [&](Expr position, Value) {
      for (size_t index : perElement)
        storeResult(index, position);
      return Value();
    };
    if (!perElement.empty())
      overTail(overVectors({}, storeAll), storeAll);
  }

private:
  using Step = function_ref<Value(Expr, Value)>;

  bool isPerRow(Value tensor) const { return typeOf(tensor).getNumElements() == rows; }

  void reduceRows() {
    for (auto reduce : job.body().getOps<ReduceOp>())
      if (isPerRow(reduce) && shapeOf(reduce.getSource()).back() == columns)
        remember(reduce, task, reduceRow(reduce));
  }

  Value overVectors(Value carried, Step step) {
    auto atVector = [&](Expr vector, Value value) {
      return step(task * columns + vector * width + lane(), value);
    };
    if (schedule.unrolled == 0)
      return loop(sym::floorDiv(columns, width), carried, atVector, member, schedule.team);
    for (int64_t i : llvm::seq(schedule.unrolled))
      carried = atVector(i * schedule.team + member, carried);
    return carried;
  }

  /// The columns after the last whole vector. Only a CPU has any.
  Value overTail(Value carried, Step step) {
    Expr tail = sym::mod(columns, width);
    return loop(tail, carried, [&](Expr i, Value value) {
      // As a variable of its own, the column is known to lie within the row.
      Expr column = columns - tail + i;
      return step(task * columns + (columns.isConstant() ? column : bind(index(column), columns)),
                  value);
    });
  }

  Value reduceRow(ReduceOp reduce) {
    Combiner combiner = reduce.getCombiner();
    DType dtype = dtypeOf(reduce);
    DType wide =
        reduce->hasAttr(kLanesAttribute)
            ? dtype
            : accumulatorType(combiner, dtype, sym::ceilDiv(columns, width * schedule.team));
    auto step = [&](Expr position, Value total) {
      return accumulate(combiner, wide, total, reduce.getSource(), position);
    };
    Value vector =
        overVectors(arithmetic.broadcast(arithmetic.identity(combiner, wide), width), step);
    auto parts = llvm::map_to_vector(llvm::seq(width),
                                     [&](int64_t i) { return arithmetic.lane(vector, i); });
    for (int64_t half = width / 2; half > 0; half /= 2)
      for (int64_t i : llvm::seq(half))
        parts[i] = arithmetic.combine(combiner, wide, parts[i], parts[i + half]);
    Value total = overTail(parts[0], step);
    for (int64_t distance = 1; distance < schedule.team; distance *= 2)
      total =
          arithmetic.combine(combiner, wide, total,
                             kernel::ExchangeOp::create(builder, total.getType(), total, distance));
    return arithmetic.cast(total, wide, dtype);
  }

  Job &job;
  Expr rows, columns;
  RowSchedule schedule;
};

/// The axis of the result along which a large operand is contiguous, if that is not the last.
std::optional<size_t> findTransposedAxis(Job &job, ViewOp view, int64_t width) {
  ArrayRef<Expr> shape = shapeOf(view);
  std::optional<StridedView> layout = asStrided(view);
  if (!layout || !isa<BlockArgument>(layout->base) || shape.size() < 2 ||
      shape != shapeOf(job.results()[0]) || layout->strides.back().range().max <= 1)
    return std::nullopt;
  size_t axis = llvm::find(layout->strides, Expr(1)) - layout->strides.begin();
  if (axis == shape.size() || !sym::provablyMultiple(shape[axis], width) ||
      !sym::provablyMultiple(shape.back(), width))
    return std::nullopt;
  return axis;
}

/// Each task turns a square of `width` vectors in registers, so that it both loads and stores whole
/// vectors. Neighbouring tasks form a tile, which keeps both sides' cache lines whole.
void buildTranspose(Job &job, ViewOp view, size_t axis, int64_t width) {
  sym::Shape squares(shapeOf(view));
  int64_t down = widthDividing(sym::floorDiv(squares[axis], width), 4);
  int64_t across = widthDividing(sym::floorDiv(squares.back(), width), 8);
  squares[axis] = sym::floorDiv(squares[axis], width * down);
  squares.back() = sym::floorDiv(squares.back(), width * across);
  squares.append({down, across});
  Tasks tasks(job, sym::product(squares), 1, width * width, width);

  sym::Shape corner = sym::delinearize(tasks.task, squares);
  Expr right = corner.pop_back_val(), below = corner.pop_back_val();
  corner[axis] = (corner[axis] * down + below) * width;
  corner.back() = (corner.back() * across + right) * width;
  auto position = [&](Expr row, Expr column) {
    sym::Shape at(corner);
    at[axis] = at[axis] + row;
    at.back() = at.back() + column;
    return sym::linearize(at, shapeOf(view));
  };
  auto columns = llvm::map_to_vector(
      llvm::seq(width), [&](int64_t j) { return tasks.at(view, position(tasks.lane(), j)); });
  for (int64_t i : llvm::seq(width)) {
    auto [source, place] = lookThroughViews({view, position(i, tasks.lane())});
    tasks.remember(source, place,
                   tasks.arithmetic.join(llvm::map_to_vector(
                       columns, [&](Value column) { return tasks.arithmetic.lane(column, i); })));
    for (size_t index : llvm::seq(job.results().size()))
      tasks.storeResult(index, position(i, tasks.lane()));
  }
}

void buildPointwise(Job &job) {
  Expr elements = job.fusion.getDomain()[0];
  int64_t width = widthDividing(elements, widthLimit(job));
  if (width > 1 && !job.results().empty() && workPerElement(job) == 1 && estimate(elements) >= 4096)
    for (auto view : job.body().getOps<ViewOp>())
      if (std::optional<size_t> axis = findTransposedAxis(job, view, width);
          axis && typeOf(view).getNumElements() == elements)
        return buildTranspose(job, view, *axis, width);
  if (job.target.isGpu()) {
    // Threads that each run a long loop are better many than wide.
    while (width > 1 && estimate(workPerElement(job)) > 16 && estimate(elements) < width * 32768)
      width /= 2;
    // A grid of less than one wave crowds onto the processors that the last kernel leaves first.
    // Those would be slow to stream a large tensor, unless each thread takes few of its bytes.
    bool streams = llvm::any_of(job.body().getArguments(), [&](Value input) {
      return estimate(typeOf(input).getNumElements()) >= 32 * estimate(elements);
    });
    while (streams && workPerElement(job) != 1 && width > 2 && estimate(elements) < width << 18)
      width /= 2;
  } else if (!job.results().empty() && !shapeOf(job.results()[0]).empty()) {
    // A loop along each row shares the row's index arithmetic, and can end in a tail.
    ArrayRef<Expr> shape = shapeOf(job.results()[0]);
    Expr rows = sym::product(shape.drop_back());
    if (sym::product(shape) == elements && shape.back().range().max >= 8 && estimate(rows) >= 16)
      return RowKernel(job, rows, shape.back(), {}).build();
  }

  Tasks tasks(job, sym::floorDiv(elements, width), 1, width * workPerElement(job), width);
  Expr position = tasks.task * width + tasks.lane();
  for (size_t index : llvm::seq(job.results().size()))
    tasks.storeResult(index, position);
  for (auto check : job.body().getOps<AssertOp>()) {
    Value fails =
        tasks.arithmetic.apply(Fn::Not, DType::Bool, tasks.at(check.getCondition(), position));
    for (int64_t i : llvm::seq(Arithmetic::lanesOf(fails)))
      tasks.when(tasks.arithmetic.lane(fails, i), [&] { tasks.reportFault(check); });
  }
}

void buildScan(Job &job) {
  ScanOp scan = *job.body().getOps<ScanOp>().begin();
  Expr columns = job.fusion.getDomain()[1];
  Tasks tasks(job, job.fusion.getDomain()[0], 1, columns, 1);
  Combiner combiner = scan.getCombiner();
  DType dtype = dtypeOf(scan), wide = tasks.accumulatorType(combiner, dtype, columns);
  tasks.loop(columns, tasks.arithmetic.identity(combiner, wide), [&](Expr column, Value total) {
    Expr position = tasks.task * columns + column;
    total = tasks.accumulate(combiner, wide, total, scan.getSource(), position);
    tasks.store(tasks.arithmetic.cast(total, wide, dtype), job.resultBuffer(0), dtype, position);
    return total;
  });
}

void buildScatter(Job &job) {
  ScatterOp scatter = *job.body().getOps<ScatterOp>().begin();
  if (scatter->hasAttr(kSortedAttribute))
    return buildSortedScatter(job, scatter);
  ArrayRef<Expr> shape = shapeOf(scatter.getUpdates());
  std::optional<Combiner> combiner = scatter.getCombiner();

  // Updates that may collide go in order within one task. On a GPU, `resolve-collisions` has left
  // none that would overwrite another.
  bool atomic = scatter->hasAttr(kAtomicAttribute);
  bool ordered = !atomic && (combiner || (!job.target.isGpu() && !scatter.getIndices().empty()));
  sym::Shape parallel(shape), serial(shape.size(), 1);
  for (auto [axis, variable] : llvm::enumerate(axisVariables(shape)))
    if (ordered && !keepsApart(scatter.getMap(), variable))
      std::swap(parallel[axis], serial[axis]);
  bool vectorizes = !atomic && !shape.empty() &&
                    keepsApart(scatter.getMap(), axisVariables(shape).back()) &&
                    llvm::none_of(scatter.getIndices(), [&](Value index) {
                      return lookThroughViews(genericElement(index))
                          .position.mentions(axisVariables(shape).back());
                    });
  int64_t width = vectorizes ? widthDividing(shape.back(), widthLimit(job)) : 1;

  Tasks tasks(job, sym::floorDiv(sym::product(parallel), width), 1, sym::product(serial) * width,
              width);

  tasks.loop(sym::product(serial), {}, [&](Expr turn, Value) {
    sym::Shape at = sym::delinearize(tasks.task * width + tasks.lane(), parallel);
    for (auto [index, more] : llvm::zip(at, sym::delinearize(turn, serial)))
      index = index + more;
    tasks.storeResult(0, sym::linearize(at, shape));
    return Value();
  });
}

} // namespace

int64_t widthDividing(Expr size, int64_t limit) {
  while (!sym::provablyMultiple(size, limit))
    limit /= 2;
  return limit;
}

Block &addBlock(Region &region, int indices) {
  Block &block = region.emplaceBlock();
  for (int i = 0; i < indices; ++i)
    block.addArgument(IntegerType::get(region.getContext(), 64), region.getLoc());
  return block;
}

void buildPrologue(Job &job, Block &body, Value lhs) {
  Expr columns = shapeOf(lhs).back();
  RowSchedule schedule{widthDividing(columns), cuda::kPrologueTeam};
  int64_t round = schedule.width * schedule.team;
  if (columns.offset() % round == 0 && columns.offset() <= 8 * round)
    schedule.unrolled = columns.offset() / round;
  RowKernel(job, body, shapeOf(lhs).front(), columns, schedule).storeRow(lhs, body.getArgument(2));
}

void buildMainLoop(Job &job) {
  ArrayRef<Expr> domain = job.fusion.getDomain();
  switch (job.fusion.getKind()) {
  case kernel::Kind::Pointwise:
    return buildPointwise(job);
  case kernel::Kind::Reduction:
    return RowKernel(job, domain[0], domain[1], scheduleRows(job, domain[0], domain[1])).build();
  case kernel::Kind::Scan:
    return buildScan(job);
  case kernel::Kind::Scatter:
    return buildScatter(job);
  case kernel::Kind::Gemm:
    return buildGemm(job);
  case kernel::Kind::Attention:
    return buildAttention(job);
  }
}

} // namespace ingot::schedule
