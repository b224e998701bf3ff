#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_ALIGNPRODUCTS
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// The length to store the rows of `tensor` at, if theirs is unaligned and they are worth it.
std::optional<int64_t> alignedLength(Value tensor) {
  constexpr int64_t kShortest = 256, kFewestRows = 64, kLong = 4096;
  Sizes shape = shapeOf(tensor);
  int64_t length = shape.empty() ? 0 : shape.back().constant().value_or(0);
  if (length < kShortest || length % 8 == 0 ||
      sym::product(shape.drop_back()).range().max < kFewestRows)
    return std::nullopt;
  // Where that adds little, rows also start on a cache line.
  return llvm::alignTo(length, length < kLong ? 8 : 64);
}

/// Whether each column of `op`'s result comes from that column of its operands.
bool keepsColumns(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  if (!view)
    return isa<MapOp, CastOp, BitcastOp>(op);
  Sizes shape = shapeOf(view), source = shapeOf(view.getSource());
  if (shape.empty() || source.empty() || shape.back() != source.back())
    return false;
  Expr column = axisVariables(shape).back();
  return view.getMap().back() == column &&
         llvm::none_of(view.getMap().drop_back(),
                       [&](Expr index) { return index.mentions(column); });
}

bool isHalfProduct(Operation *op) {
  return isa<MatmulOp>(op) && isHalf(dtypeOf(op->getOperand(0)));
}

class Aligner {
public:
  explicit Aligner(const SymbolTable &globals) : globals(globals) {}

  void run(Block &body) {
    findProducts(body);
    for (Operation &op : llvm::make_early_inc_range(body)) {
      if (auto reduce = dyn_cast<ReduceOp>(op); reduce && fromProduct.contains(reduce.getSource()))
        widenSource(reduce);
      if (isHalfProduct(&op))
        llvm::for_each(op.getOperands(), [&](Value operand) { widenOperand(operand); });
    }
    for (auto [narrow, wide] : widened) {
      // A pad is only how the narrow tensor gets into a wide computation.
      if (wide.getDefiningOp<PadOp>())
        continue;
      ImplicitLocOpBuilder builder = after(wide);
      narrow.replaceAllUsesWith(Tensor(builder, wide).slice(-1, 0, shapeOf(narrow).back()).value());
    }
  }

private:
  static ImplicitLocOpBuilder after(Value value) {
    ImplicitLocOpBuilder builder(value.getLoc(), value.getContext());
    builder.setInsertionPointAfterValue(value);
    return builder;
  }

  /// Finds the unaligned products, and what is computed from them element by element, unless that
  /// has to be stored unaligned after all.
  void findProducts(Block &body) {
    DenseSet<Value> leaving;
    for (Operation &op : llvm::reverse(body))
      if (op.getNumResults() == 0 || isa<SoftmaxOp, NormOp, ScanOp>(op) ||
          (keepsColumns(&op) && leaving.contains(op.getResult(0))))
        leaving.insert_range(op.getOperands());
    for (Operation &op : body) {
      if (op.getNumResults() != 1 || !(isHalfProduct(&op) || keepsColumns(&op)))
        continue;
      Value result = op.getResult(0);
      if (isa<MatmulOp>(op) ? alignedLength(result) && !leaving.contains(result)
                            : alignedLength(result) && llvm::any_of(op.getOperands(), [&](Value v) {
                                return fromProduct.contains(v);
                              }))
        fromProduct.insert(result);
    }
  }

  void widenSource(ReduceOp reduce) {
    Value narrow = reduce.getSource();
    if (!isFloat(dtypeOf(narrow)))
      return;
    ImplicitLocOpBuilder builder(reduce.getLoc(), reduce);
    Tensor wide(builder, widen(narrow, alignedLength(narrow).value_or(0)));
    Tensor column = iota(builder, wide.shape(), [](Sizes at) { return at.back(); });
    Combiner combiner = reduce.getCombiner();
    double identity = combiner == Combiner::Max   ? -INFINITY
                      : combiner == Combiner::Min ? INFINITY
                                                  : combiner == Combiner::Prod;
    reduce.getSourceMutable().assign(
        where(column < shapeOf(narrow).back().offset(), wide, identity).value());
  }

  /// Only a tensor that is computed anyway, since a copy might cost more than it gains.
  void widenOperand(Value operand) {
    std::optional<StridedView> view = asStrided(operand);
    std::optional<int64_t> length = view ? alignedLength(view->base) : std::nullopt;
    if (length && isa_and_nonnull<MapOp, CastOp>(view->base.getDefiningOp()) &&
        !isWeight(view->base, globals) &&
        llvm::is_contained(view->strides, shapeOf(view->base).back()))
      widen(view->base, *length);
  }

  /// A tensor with rows of `length` that start as those of `narrow`. The rest is unspecified.
  Value widen(Value narrow, int64_t length) {
    // Operands go first, without recursion, since a chain can be as long as the model.
    for (SmallVector<Value> pending{narrow}; !pending.empty();) {
      Value next = pending.back();
      const size_t waiting = pending.size();
      if (Operation *op = next.getDefiningOp(); op && keepsColumns(op))
        llvm::copy_if(llvm::reverse(op->getOperands()), std::back_inserter(pending),
                      [&](Value operand) { return !widened.contains(operand); });
      if (pending.size() > waiting)
        continue;
      pending.pop_back();
      if (ImplicitLocOpBuilder builder = after(next); !widened.contains(next))
        widened.insert({next, rebuild({builder, next}, length).value()});
    }
    return widened.lookup(narrow);
  }

  Tensor rebuild(Tensor narrow, int64_t length) {
    Operation *op = narrow.value().getDefiningOp();
    sym::Shape shape = join(narrow.shape().drop_back(), Expr(length));
    if (auto view = dyn_cast_or_null<ViewOp>(op)) {
      auto map = [&](Sizes at) { return applyMap(view.getMap(), at); };
      if (keepsColumns(op))
        return narrow.wrap(widened.lookup(view.getSource())).view(shape, map);
      Expr column = axisVariables(narrow.shape()).back();
      if (llvm::none_of(view.getMap(), [&](Expr index) { return index.mentions(column); }))
        return narrow.wrap(view.getSource()).view(shape, map);
    } else if (auto range = dyn_cast_or_null<IotaOp>(op)) {
      return iota(narrow.getBuilder(), shape,
                  [&](Sizes at) { return applyMap(range.getValue(), at)[0]; });
    } else if (auto product = dyn_cast_or_null<MatmulOp>(op);
               product && fromProduct.contains(product)) {
      Tensor rhs = narrow.wrap(product.getRhs());
      sym::Shape taller(rhs.shape());
      taller.end()[-2] = length;
      return matmul(narrow.wrap(product.getLhs()), pad(rhs, taller, sameIndices, 0));
    } else if (op && (keepsColumns(op) || isa<ConstantOp>(op))) {
      auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value v) { return widened.lookup(v); });
      return withOperands(narrow, operands, narrow.type().with(shape));
    }
    return pad(narrow, shape, sameIndices, 0);
  }

  const SymbolTable &globals;
  DenseSet<Value> fromProduct;
  llvm::MapVector<Value, Value> widened;
};

struct AlignProducts : impl::AlignProductsBase<AlignProducts> {
  void runOnOperation() override {
    if (!Target::of(getOperation()).isGpu())
      return;
    const SymbolTable globals(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      Aligner(globals).run(function.front());
    sweep(getOperation());
  }
};

} // namespace
} // namespace ingot
