#include "Steering.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using ingot::sym::Expr;

namespace ingot {
namespace {

Expr conditionOf(DictionaryAttr guard) { return guard.getAs<prim::ExprAttr>("holds").getValue(); }

/// Pairs each symbol that `branch` defines with its value, where a callee returns `types`.
llvm::MapVector<Expr, Expr> openSizes(prim::IfOp branch, TypeRange types) {
  llvm::MapVector<Expr, Expr> sizes;
  for (auto [result, type] : llvm::zip(branch.getResults(), types))
    for (auto [size, own] :
         llvm::zip(prim::shapeOf(result), cast<prim::TensorType>(type).getShape()))
      if (size != own)
        sizes.try_emplace(size, own);
  return sizes;
}

/// The values of `symbol` at which a part of `condition` that is linear in it passes zero.
void findRoots(Expr condition, Expr symbol, llvm::SetVector<Expr> &roots) {
  if (!condition.mentions(symbol))
    return;
  if (int64_t slope = sym::coefficientOf(condition, symbol).value_or(0).constant().value_or(0))
    roots.insert(
        sym::floorDiv((symbol * slope - condition) * (slope < 0 ? -1 : 1), std::abs(slope)));
  for (const sym::Term &term : condition.terms()) {
    for (const sym::Atom *factor : term.factors) {
      if (factor->isLeaf())
        continue;
      findRoots(factor->lhs, symbol, roots);
      findRoots(factor->rhs, symbol, roots);
    }
  }
}

} // namespace

Steering::Steering(Operation *function, EntryFlow &flow, ImplicitLocOpBuilder &builder)
    : flow(flow), b(builder) {
  if (auto listed = function->getAttrOfType<ArrayAttr>("ingot.guards"))
    llvm::append_range(guards, listed.getAsRange<DictionaryAttr>());
  for (Operation &op : function->getRegion(0).front()) {
    if (auto size = dyn_cast<prim::SizeOp>(op)) {
      undecided.insert(size.getSymbol());
    } else if (auto branch = dyn_cast<prim::IfOp>(op)) {
      auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(&op, branch.getOnTrueAttr());
      undecided.insert_range(openSizes(branch, callee.getResultTypes()).keys());
    }
  }
}

bool Steering::isUndecided(Expr size) const {
  return llvm::any_of(size.leaves(), [&](auto *leaf) { return undecided.contains(leaf->self); });
}

bool Steering::isUndecided(prim::TensorType type) const {
  return llvm::any_of(type.getShape(), [&](Expr size) { return isUndecided(size); });
}

ArrayAttr Steering::takeGuards() {
  SmallVector<Attribute> ready;
  llvm::erase_if(guards, [&](DictionaryAttr guard) {
    if (isUndecided(conditionOf(guard)))
      return false;
    ready.push_back(guard);
    return true;
  });
  return ready.empty() ? nullptr : b.getArrayAttr(ready);
}

void Steering::checkGuards() {
  if (ArrayAttr ready = takeGuards())
    for (auto guard : ready.getAsRange<DictionaryAttr>())
      plan::CheckOp::create(b, conditionOf(guard), guard.getAs<StringAttr>("text").getValue());
}

/// A guard bounds the symbol if it is false for every value past some root of its own.
std::optional<Expr> Steering::boundFromGuards(Expr symbol) const {
  plan::DataSizes sizes = flow.sizes;
  for (Expr later : undecided)
    sizes.define(later, std::nullopt);
  const Expr beyond = Expr::symbol("beyond") + 1;
  for (DictionaryAttr guard : guards) {
    llvm::SetVector<Expr> roots;
    findRoots(conditionOf(guard), symbol, roots);
    for (Expr root : roots)
      for (Expr last : {root - 1, root})
        if (conditionOf(guard).substitute(symbol, last + beyond).range().max <= 0)
          if (std::optional<Expr> bound = sizes.upperBound(last))
            return bound;
  }
  return std::nullopt;
}

void Steering::fetch(prim::SizeOp size, Value buffer) {
  std::optional<Expr> bound =
      size.getBound() ? flow.sizes.upperBound(*size.getBound()) : std::nullopt;
  if (std::optional<Expr> asserted = boundFromGuards(size.getSymbol()))
    bound = sym::min(*asserted, bound.value_or(*asserted));
  plan::FetchOp::create(b, buffer, size.getSymbol(),
                        bound ? b.getAttr<prim::ExprAttr>(*bound) : nullptr);
  flow.sizes.define(size.getSymbol(), bound);
  undecided.erase(size.getSymbol());
  checkGuards();
}

void Steering::assign(prim::IfOp branch, TypeRange types) {
  for (auto [symbol, value] : openSizes(branch, types)) {
    const std::optional<Expr> bound = flow.sizes.upperBound(value);
    plan::AssignOp::create(b, symbol, value, bound ? b.getAttr<prim::ExprAttr>(*bound) : nullptr);
    flow.sizes.define(symbol, bound);
    undecided.erase(symbol);
  }
}

void Steering::jump(uint64_t label, prim::ExprAttr holds, Value word) {
  plan::JumpOp::create(b, label, holds, word);
}

void Steering::branch(prim::IfOp branch, Value word, function_ref<void()> onTrue,
                      function_ref<void()> onFalse) {
  const uint64_t otherwise = flow.labels++, end = flow.labels++;
  jump(otherwise, branch.getHoldsAttr(), word);
  onTrue();
  jump(end);
  plan::LabelOp::create(b, otherwise);
  onFalse();
  plan::LabelOp::create(b, end);
  checkGuards();
}

void Steering::loop(prim::LoopOp loop, Value word, function_ref<void()> body) {
  const uint64_t start = flow.labels++, end = flow.labels++;
  plan::LabelOp::create(b, start);
  if (loop.getCount())
    plan::CountOp::create(b, *loop.getCount(), end);
  else
    jump(end, {}, word);
  body();
  jump(start);
  plan::LabelOp::create(b, end);
}

} // namespace ingot
