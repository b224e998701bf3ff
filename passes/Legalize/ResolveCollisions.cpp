// Makes the last of the updates that land together win on a GPU, as it does on a CPU.

#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Numerics.h"
#include "ingot/Passes/Legalize.h"
#include "ingot/Passes/Sweep.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_RESOLVECOLLISIONS
#include "ingot/Passes/Legalize.h.inc"

namespace {

bool varies(Value tensor, Expr variable) { return variesWith(genericElement(tensor), variable); }

bool movesWith(Expr index, Expr variable) {
  std::optional<Expr> stride = sym::coefficientOf(index, variable);
  return stride && stride->isConstant() && *stride != 0;
}

/// `i` for `where(i < 0, ..., i)`, which counts negative indices from the end.
Value beforeWrapping(Value index) {
  auto select = index.getDefiningOp<MapOp>();
  if (!select || select.getFn() != Fn::Select)
    return nullptr;
  auto less = select.getInputs()[0].getDefiningOp<MapOp>();
  bool wraps = less && less.getFn() == Fn::Lt && less.getInputs()[0] == select.getInputs()[2] &&
               asNumber(less.getInputs()[1]) == 0;
  return wraps ? select.getInputs()[2] : nullptr;
}

/// Whether an index is different at each value of `variable`: a run of positions from some start,
/// or the order that a sort gives.
bool isDistinct(Element index, Expr variable) {
  auto [source, place] = lookThroughViews(index);
  if (Value inner = beforeWrapping(source)) {
    Element behind = lookThroughViews({inner, place});
    return behind.tensor.getDefiningOp<ArgsortOp>() && isDistinct(behind, variable);
  }
  if (source.getDefiningOp<ArgsortOp>()) {
    sym::Shape at = sym::delinearize(place, shapeOf(source));
    return movesWith(at.pop_back_val(), variable) &&
           llvm::none_of(at, [&](Expr row) { return row.mentions(variable); });
  }
  if (auto iota = source.getDefiningOp<IotaOp>())
    return movesWith(mapPosition(iota.getValue(), place, shapeOf(iota))[0], variable);
  auto sum = source.getDefiningOp<MapOp>();
  for (size_t side = 0; sum && sum.getFn() == Fn::Add && side < 2; ++side)
    if (!variesWith({sum.getInputs()[side], place}, variable))
      return isDistinct({sum.getInputs()[1 - side], place}, variable);
  return false;
}

/// Whether two different updates may land on one element.
bool mayCollide(ScatterOp op) {
  auto shared = llvm::filter_to_vector(axisVariables(shapeOf(op.getUpdates())), [&](Expr variable) {
    return !keepsApart(op.getMap(), variable);
  });
  if (llvm::none_of(shared, [&](Expr variable) { return varies(op.getUpdates(), variable); }))
    return false;
  return shared.size() > 1 || llvm::none_of(op.getIndices(), [&](Value index) {
           return isDistinct(genericElement(index), shared[0]);
         });
}

/// Each update claims its place with its own number, and is dropped unless that is the highest.
Tensor resolve(ScatterOp op, Tensor result) {
  ImplicitLocOpBuilder &builder = result.getBuilder();
  Sizes shape = shapeOf(op.getUpdates());
  // Along an axis that no index changes on, as in a row of features, the contest is the same.
  sym::Shape variables = axisVariables(shape), claims(shape), places(result.shape());
  for (auto [axis, variable] : llvm::enumerate(variables)) {
    auto mentions = [&](Expr index) { return index.mentions(variable); };
    const Expr *own = llvm::find(op.getMap(), variable);
    if (variable != 0 && own != op.getMap().end() && llvm::count_if(op.getMap(), mentions) == 1 &&
        llvm::none_of(op.getIndices(), [&](Value index) { return varies(index, variable); })) {
      claims[axis] = sym::min(claims[axis], 1);
      places[own - op.getMap().begin()] = 1;
    }
  }
  auto indices = llvm::map_to_vector(
      op.getIndices(), [&](Value index) { return result.wrap(index).view(claims, sameIndices); });
  auto map = [&](Sizes at) { return applyMap(op.getMap(), at); };
  auto mark = [&](Tensor written, StringRef attribute) {
    written.value().getDefiningOp()->setAttr(attribute, builder.getUnitAttr());
    return written;
  };

  Tensor number = iota(builder, claims, [&](Sizes at) { return sym::linearize(at, claims); });
  Tensor table = result.wrap(EmptyOp::create(builder, number.type().with(places)));
  table = scatter(table, full(builder, claims, DType::I64, 0), map, op.getAxes(), indices);
  table = mark(scatter(table, number, map, op.getAxes(), indices, Combiner::Max), kAtomicAttribute);
  Tensor wins = eq(gather(table, claims, map, op.getAxes(), indices), number);
  indices[0] = where(wins, indices[0], -1);
  for (Tensor &index : indices)
    index = index.view(shape, [&](Sizes at) {
      sym::Shape claim(at);
      for (auto [place, kept, size] : llvm::zip(claim, claims, shape))
        place = kept == size ? place : 0;
      return claim;
    });
  return mark(
      scatter(result.wrap(op.getDest()), result.wrap(op.getUpdates()), map, op.getAxes(), indices),
      kSkipsAttribute);
}

struct ResolveCollisions : impl::ResolveCollisionsBase<ResolveCollisions> {
  void runOnOperation() override {
    if (!Target::of(getOperation()).isGpu())
      return;
    sweep(getOperation(), [](Tensor result) {
      auto op = result.value().getDefiningOp<ScatterOp>();
      bool races = op && !op.getCombiner() && !op.getIndices().empty() &&
                   !op->hasAttr(kSkipsAttribute) && mayCollide(op);
      return races ? resolve(op, result) : Tensor();
    });
  }
};

} // namespace
} // namespace ingot
