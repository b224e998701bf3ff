// A scatter whose indices are sorted. The first update of each run sums that run, so the runs go in
// parallel and each adds in a fixed order.

#include "Evaluator.h"

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Sorted.h"

#include "llvm/ADT/bit.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot::schedule {
namespace {

class SortedScatter : Evaluator {
public:
  SortedScatter(Job &job, ScatterOp scatter, Block &body, Expr columns, int64_t width)
      : Evaluator(job, body, width), scatter(scatter), rows(shapeOf(scatter.getUpdates())[0]),
        columns(columns) {
    Expr vectors = sym::floorDiv(columns, width), task = bind(body.getArgument(0), rows * vectors);
    row = bind(index(sym::floorDiv(task, vectors)), rows);
    column = bind(index(sym::mod(task, vectors)), vectors) * width + lane();
  }

  void build() {
    Value differs = ofIntegers(Fn::Ne, keyAt(sym::max(row - 1, 0)), keyAt(row));
    when(arithmetic.apply(Fn::Or, DType::Bool, {differs, ofIntegers(Fn::Eq, index(row), index(0))}),
         [&] {
           Element first = lookThroughViews({scatter.getUpdates(), row * columns + column});
           remember(first.tensor, first.position, sumRun());
           storeResult(0, row * columns + column);
         });
    finish();
  }

private:
  Value ofIntegers(Fn fn, Value a, Value b) { return arithmetic.apply(fn, DType::I64, {a, b}); }
  Value keyAt(Expr position) { return at(scatter.getIndices()[0], position * columns); }

  /// `step` rows after `from` if the run lasts that long, and otherwise `from`.
  Expr advance(Expr from, int64_t step) {
    Expr probe = bind(index(sym::min(from + step, rows - 1)), rows);
    Value same = ofIntegers(Fn::Eq, keyAt(probe), keyAt(row));
    return bind(arithmetic.apply(Fn::Select, DType::I64, {same, index(probe), index(from)}), rows);
  }

  /// A binary search, which most runs are too short to need.
  Expr findLast() {
    auto search = [&] {
      Expr last = row;
      auto most = static_cast<uint64_t>(std::min<int64_t>(rows.range().max, 1LL << 36));
      for (uint64_t step = llvm::bit_floor(most); step > 0; step /= 2)
        last = advance(last, static_cast<int64_t>(step));
      return index(last);
    };
    Value continues = ofIntegers(Fn::Ne, index(advance(row, 1)), index(row));
    return bind(choose(continues, builder.getI64Type(), search, [&] { return index(row); }), rows);
  }

  Value sumRun() {
    DType wide = computeType(dtypeOf(scatter));
    auto add = [&](Expr from, Value total) {
      return accumulate(Combiner::Sum, wide, total, scatter.getUpdates(),
                        bind(index(from), rows) * columns + column);
    };
    auto upTo = [&](Expr count) { return bind(index(count), rows + 1); };
    Expr end = findLast() + 1, chunk = sym::ceilDiv(row, kSortedChunk);
    Value total = arithmetic.broadcast(arithmetic.identity(Combiner::Sum, wide), width);
    total = loop(upTo(sym::min(end, chunk * kSortedChunk) - row), total,
                 [&](Expr i, Value sum) { return add(row + i, sum); });
    return loop(upTo(sym::ceilDiv(end, kSortedChunk) - chunk), total,
                [&](Expr i, Value sum) { return add((chunk + i) * kSortedChunk, sum); });
  }

  ScatterOp scatter;
  Expr rows, columns;
  Expr row, column; ///< This task's
};

} // namespace

void buildSortedScatter(Job &job, ScatterOp scatter) {
  ArrayRef<Expr> shape = shapeOf(scatter.getUpdates());
  Expr columns = sym::product(shape.drop_front());
  int64_t width =
      shape.size() > 1 ? widthDividing(shape.back(), 16 / byteSize(dtypeOf(scatter))) : 1;
  auto builder = OpBuilder::atBlockEnd(job.kernel.getBody());
  auto tasks = kernel::ParallelOp::create(builder, job.kernel.getLoc(),
                                          shape[0] * sym::floorDiv(columns, width), 1, Expr(width));
  SortedScatter(job, scatter, addBlock(tasks.getBody(), 2), columns, width).build();
}

} // namespace ingot::schedule
