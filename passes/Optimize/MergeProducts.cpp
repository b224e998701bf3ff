#include "ingot/Dialect/Prim/Access.h"
#include "ingot/Dialect/Prim/Control.h"
#include "ingot/Dialect/Prim/Quantized.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Sweep.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace ingot::prim;
using ingot::sym::Expr;

namespace ingot {

#define GEN_PASS_DEF_MERGEPRODUCTS
#include "ingot/Passes/Optimize.h.inc"

namespace {

/// An epilogue can tell columns apart in blocks of this many.
constexpr int64_t kBlock = 64;

bool isBlockedProjection(Operation *op, const SymbolTable &globals) {
  return isa<MatmulOp, GroupedMatmulOp>(op) && shapeOf(op->getResult(0)).size() == 2 &&
         sym::provablyMultiple(shapeOf(op->getResult(0))[1], kBlock) &&
         isWeight(op->getOperand(1), globals);
}

Operation *soleUser(Value value) { return value.hasOneUse() ? *value.user_begin() : nullptr; }

/// A copy, at the builder's place, of a tensor that `isWeight`.
Tensor copyHere(ImplicitLocOpBuilder &builder, Value weight, IRMapping &copies) {
  if (!copies.contains(weight)) {
    for (Value operand : weight.getDefiningOp()->getOperands())
      copyHere(builder, operand, copies);
    builder.clone(*weight.getDefiningOp(), copies);
  }
  return {builder, copies.lookup(weight)};
}

/// The weight that the only user of a product adds to each row.
std::optional<Element> biasOf(Value product, const SymbolTable &globals) {
  auto add = dyn_cast_or_null<MapOp>(soleUser(product));
  if (!add || add.getFn() != Fn::Add)
    return std::nullopt;
  Element bias = lookThroughViews(genericElement(add.getInputs()[add.getInputs()[0] == product]));
  bool sameForEachRow = !bias.position.mentions(axisVariables(shapeOf(product))[0]);
  // A size that depends on data may have no value yet where the first sibling is.
  return sameForEachRow && !dependsOnData(bias.position) && isWeight(bias.tensor, globals)
             ? std::optional(bias)
             : std::nullopt;
}

void mergeSiblings(ArrayRef<MatmulOp> siblings, const SymbolTable &globals) {
  ImplicitLocOpBuilder builder(siblings.front()->getLoc(), siblings.front());
  IRMapping copies;
  SmallVector<Value> olds;
  SmallVector<Tensor> weights;
  for (MatmulOp sibling : siblings) {
    weights.push_back(copyHere(builder, sibling.getRhs(), copies));
    olds.push_back(sibling);
  }
  auto addOrigins = [&] {
    Location all = builder.getFusedLoc(llvm::map_to_vector(olds, std::mem_fn(&Value::getLoc)));
    builder.setLoc(mergeOrigins(builder.getLoc(), all));
  };
  addOrigins();
  Tensor merged = matmul({builder, siblings.front()->getOperand(0)}, concat(weights, 0));

  auto absorbUsers = [&] {
    for (Value &old : olds)
      old = soleUser(old)->getResult(0);
    addOrigins();
  };
  if (llvm::all_of(olds, [&](Value old) { return biasOf(old, globals).has_value(); })) {
    auto biases = llvm::map_to_vector(olds, [&](Value old) {
      Element bias = biasOf(old, globals).value_or(Element());
      return copyHere(builder, bias.tensor, copies).view(shapeOf(old)[1], [&](Sizes at) {
        return sym::delinearize(applyMap(bias.position, {0, at[0]})[0], shapeOf(bias.tensor));
      });
    });
    absorbUsers();
    merged = merged + concat(biases, 0).pack();
    auto castOf = [](Value old) {
      auto cast = dyn_cast_or_null<CastOp>(soleUser(old));
      return cast ? std::optional(dtypeOf(cast)) : std::nullopt;
    };
    if (std::optional<DType> dtype = castOf(olds[0]);
        dtype && llvm::all_equal(llvm::map_range(olds, castOf))) {
      absorbUsers();
      merged = merged.to(*dtype);
    }
  }
  Expr start = 0;
  for (Value old : olds) {
    builder.setLoc(old.getLoc());
    old.replaceAllUsesWith(merged.slice(1, start, shapeOf(old)[1]).value());
    start = start + shapeOf(old)[1];
  }
}

/// The operations that are computed element by element from `tensor`.
SetVector<Operation *> elementwiseUsers(Value tensor) {
  constexpr size_t kMost = 24;
  SetVector<Operation *> found;
  found.insert(tensor.getDefiningOp());
  for (size_t i = 0; i < found.size() && i < kMost; ++i)
    for (Operation *user : found[i]->getUsers())
      if (isa<MapOp, CastOp>(user) ||
          (isa<ViewOp>(user) && lookThroughReshapes(user->getResult(0)) == found[i]->getResult(0)))
        found.insert(user);
  return found;
}

/// Whether `tensor` is used only as two halves of its columns, which then meet elementwise.
bool isGate(Value tensor) {
  auto users = llvm::to_vector(tensor.getUsers());
  Expr rows = shapeOf(tensor)[0], half = sym::floorDiv(shapeOf(tensor)[1], 2);
  Expr row = Expr::variable("row", rows), column = Expr::variable("column", half);
  auto isHalf = [&](Operation *user) {
    if (!isa<ViewOp>(user) || typeOf(user->getResult(0)).getNumElements() != rows * half)
      return false;
    Expr start = lookThroughViews({user->getResult(0), row * half + column}).position -
                 row * half * 2 - column;
    return start == 0 || start == half;
  };
  if (users.size() != 2 || !llvm::all_of(users, isHalf))
    return false;
  SetVector<Operation *> first = elementwiseUsers(users[0]->getResult(0));
  return llvm::any_of(elementwiseUsers(users[1]->getResult(0)),
                      [&](Operation *op) { return first.contains(op); });
}

/// Reorders an axis from [outer, inner, run] to [inner, outer, run].
Tensor swapRuns(Tensor x, int64_t axis, Expr outer, Expr inner) {
  return x.view(x.shape(), [&](Sizes at) {
    sym::Shape indices(at), parts = sym::delinearize(at[x.axis(axis)], {inner, outer, kBlock / 2});
    indices[x.axis(axis)] =
        sym::linearize({parts[1], parts[0], parts[2]}, {outer, inner, kBlock / 2});
    return indices;
  });
}

void interleaveGate(Operation *product) {
  SmallVector<Operation *> chain{product};
  while (isa_and_nonnull<MapOp, CastOp>(soleUser(chain.back()->getResult(0))))
    chain.push_back(soleUser(chain.back()->getResult(0)));
  Value last = chain.back()->getResult(0);
  if (!isGate(last))
    return;

  Expr blocks = sym::floorDiv(shapeOf(last)[1], kBlock);
  for (auto [link, op] : llvm::enumerate(chain)) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    for (OpOperand &operand : op->getOpOperands())
      if (link == 0 ? operand.getOperandNumber() == 1
                    : operand.get().getDefiningOp() != chain[link - 1])
        operand.set(swapRuns({builder, operand.get()}, link == 0 ? -2 : -1, 2, blocks).value());
  }
  ImplicitLocOpBuilder builder(last.getLoc(), last.getContext());
  builder.setInsertionPointAfterValue(last);
  Value restored = swapRuns({builder, last}, -1, blocks, 2).value();
  if (restored != last)
    last.replaceAllUsesExcept(restored, restored.getDefiningOp());
}

struct MergeProducts : impl::MergeProductsBase<MergeProducts> {
  void runOnOperation() override {
    const SymbolTable globals(getOperation());
    llvm::MapVector<Value, SmallVector<MatmulOp>> byInput;
    getOperation().walk([&](MatmulOp op) {
      if (isBlockedProjection(op, globals) && !isWeight(op.getLhs(), globals))
        byInput[op.getLhs()].push_back(op);
    });
    for (MutableArrayRef<MatmulOp> rest : byInput.values()) {
      // Weights that are stored in different ways could only be joined as floats.
      while (!rest.empty()) {
        std::optional<Quantization> first = quantizationOf(rest.front().getRhs());
        auto isAlike = [&](MatmulOp op) { return quantizationOf(op.getRhs()) == first; };
        size_t count = std::stable_partition(rest.begin(), rest.end(), isAlike) - rest.begin();
        if (count > 1)
          mergeSiblings(rest.take_front(count), globals);
        rest = rest.drop_front(count);
      }
    }
    sweep(getOperation());
    if (!Target::of(getOperation()).isGpu())
      return;

    SmallVector<Operation *> projections;
    getOperation().walk([&](Operation *op) {
      if (isBlockedProjection(op, globals))
        projections.push_back(op);
    });
    llvm::for_each(projections, interleaveGate);
    sweep(getOperation());
  }
};

} // namespace
} // namespace ingot
