#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_NARROWROWS
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// Of a tensor cut into `rows` equal runs, the `count` runs numbered `chosen`.
struct Selection {
  Expr rows, count;
  Expr chosen; ///< An expression of `variable()`

  Expr variable() const { return Expr::variable("kept", count); }
  std::optional<Expr> columnsOf(Value tensor) const {
    return sym::exactDiv(typeOf(tensor).getNumElements(), rows);
  }
  bool operator==(const Selection &) const = default;
};

Expr column(Expr columns) { return Expr::variable("column", columns); }

/// The whole rows that a view takes from its source, if they are clearly fewer than all.
std::optional<Selection> selectionOf(ViewOp view) {
  Sizes shape = shapeOf(view.getSource());
  std::optional<Expr> count =
      shape.size() < 2 ? std::nullopt : sym::exactDiv(typeOf(view).getNumElements(), shape.back());
  if (!count)
    return std::nullopt;
  Selection selection{sym::product(shape.drop_back()), *count};
  Expr within = column(shape.back());
  Expr start =
      lookThroughViews({view, selection.variable() * shape.back() + within}).position - within;
  std::optional<Expr> chosen = sym::exactDiv(start, shape.back());
  if (!chosen || chosen->mentions(within) || 2 * estimate(*count) > estimate(selection.rows))
    return std::nullopt;
  selection.chosen = *chosen;
  return selection;
}

/// Where in the source's row a view's column lies, if each selected row reads the same row.
std::optional<Expr> columnInSource(ViewOp view, const Selection &selection) {
  std::optional<Expr> columns = selection.columnsOf(view),
                      source = selection.columnsOf(view.getSource());
  if (!columns || !source)
    return std::nullopt;
  Expr position = lookThroughViews({view, selection.chosen * *columns + column(*columns)}).position;
  Expr within = position - selection.chosen * *source;
  return isWithin(within, *source) == 1 ? std::optional(within) : std::nullopt;
}

/// Whether each selected row of `op`'s result comes from that row of the operands that follow it.
bool keepsRowsApart(Operation *op, const Selection &selection) {
  std::optional<Expr> columns = selection.columnsOf(op->getResult(0));
  if (!columns)
    return false;
  if (auto view = dyn_cast<ViewOp>(op))
    return columnInSource(view, selection).has_value();
  if (isa<MatmulOp, NormOp, SoftmaxOp>(op))
    return *columns == shapeOf(op->getResult(0)).back() &&
           (!isa<MatmulOp>(op) || shapeOf(op->getResult(0)).size() == 2);
  return isa<MapOp, CastOp, ReduceOp>(op);
}

class Narrower {
public:
  void run(Block &body) {
    for (Operation &op : llvm::reverse(body))
      if (std::optional<Selection> selection = demandOn(&op);
          selection && keepsRowsApart(&op, *selection))
        selections.try_emplace(&op, *selection);
    for (Operation &op : llvm::make_early_inc_range(body)) {
      ImplicitLocOpBuilder builder(op.getLoc(), &op);
      if (auto found = selections.find(&op); found != selections.end())
        narrowed[op.getResult(0)] = narrow({builder, op.getResult(0)}, found->second).value();
      else if (auto view = dyn_cast<ViewOp>(op); view && narrowed.contains(view.getSource()))
        view.replaceAllUsesWith(
            Tensor(builder, narrowed[view.getSource()]).reshape(shapeOf(view)).value());
    }
  }

private:
  /// The selection that all users agree on.
  std::optional<Selection> demandOn(Operation *op) const {
    std::optional<Selection> common;
    for (OpOperand &use : op->getUses()) {
      Operation *user = use.getOwner();
      std::optional<Selection> demand;
      if (auto found = selections.find(user); found != selections.end())
        demand = found->second;
      else if (auto view = dyn_cast<ViewOp>(user))
        demand = selectionOf(view);
      if (!demand || (common && common != demand) ||
          (isa<MatmulOp>(user) && use.getOperandNumber() == 1))
        return std::nullopt;
      // Such a size may have no value yet where `op` is.
      if (dependsOnData(demand->count) || dependsOnData(demand->chosen))
        return std::nullopt;
      common = demand;
    }
    return common;
  }

  /// The selected rows of `x`, as [count, columns].
  Tensor rowsOf(Tensor x, const Selection &selection) const {
    if (Value done = narrowed.lookup(x.value()))
      return x.wrap(done);
    Expr columns = selection.columnsOf(x.value()).value_or(1);
    return x.view({selection.count, columns}, [&](Sizes at) {
      Expr row = selection.chosen.substitute(selection.variable(), at[0]);
      return sym::delinearize(row * columns + at[1], x.shape());
    });
  }

  Tensor narrow(Tensor result, const Selection &selection) const {
    Operation *op = result.value().getDefiningOp();
    sym::Shape shape{selection.count, selection.columnsOf(result.value()).value_or(1)};
    if (auto view = dyn_cast<ViewOp>(op)) {
      Expr within = columnInSource(view, selection).value_or(0);
      return rowsOf(result.wrap(view.getSource()), selection)
          .view(shape, [&](Sizes at) -> sym::Shape {
            return {at[0], within.substitute({selection.variable(), column(shape[1])}, at)};
          });
    }
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : llvm::drop_end(operands, isa<MatmulOp>(op))) {
      Tensor rows = rowsOf(result.wrap(operand), selection);
      operand =
          (isa<ReduceOp>(op) ? rows.reshape(join(shape, shapeOf(operand).back())) : rows).value();
    }
    return withOperands(result, operands, result.type().with(shape));
  }

  DenseMap<Operation *, Selection> selections;
  DenseMap<Value, Value> narrowed;
};

struct NarrowRows : impl::NarrowRowsBase<NarrowRows> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      Narrower().run(function.front());
    sweep(getOperation());
  }
};

} // namespace
} // namespace ingot
