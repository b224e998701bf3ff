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

Steering::Steering(Operation *function, const SymbolTable &symbols, EntryFlow &flow,
                   ImplicitLocOpBuilder &builder)
    : flow(flow), b(builder) {
  if (auto listed = function->getAttrOfType<ArrayAttr>("ingot.guards"))
    llvm::append_range(guards, listed.getAsRange<DictionaryAttr>());
  for (Operation &op : function->getRegion(0).front()) {
    if (auto size = dyn_cast<prim::SizeOp>(op)) {
      undecided.try_emplace(size.getSymbol());
    } else if (auto branch = dyn_cast<prim::IfOp>(op)) {
      auto callee = symbols.lookup<func::FuncOp>(branch.getOnTrue());
      for (const auto &open : openSizes(branch, callee.getResultTypes()))
        undecided.try_emplace(open.first);
    }
  }
  for (auto [index, guard] : llvm::enumerate(guards)) {
    if (!isUndecided(conditionOf(guard)))
      ready.push_back(index);
    for (const sym::Atom *leaf : conditionOf(guard).leaves())
      if (auto waiting = undecided.find(leaf->self); waiting != undecided.end())
        waiting->second.push_back(index);
  }
}

void Steering::decide(Expr symbol, std::optional<Expr> bound) {
  flow.sizes.define(symbol, bound);
  const SmallVector<size_t> waiting = undecided.lookup(symbol);
  undecided.erase(symbol);
  llvm::copy_if(waiting, std::back_inserter(ready),
                [&](size_t index) { return !isUndecided(conditionOf(guards[index])); });
}

bool Steering::isUndecided(Expr size) const {
  return llvm::any_of(size.leaves(), [&](auto *leaf) { return undecided.contains(leaf->self); });
}

bool Steering::isUndecided(prim::TensorType type) const {
  return llvm::any_of(type.getShape(), [&](Expr size) { return isUndecided(size); });
}

ArrayAttr Steering::takeGuards() {
  llvm::sort(ready);
  const auto taken = llvm::map_to_vector(std::exchange(ready, {}),
                                         [&](size_t index) -> Attribute { return guards[index]; });
  return taken.empty() ? nullptr : b.getArrayAttr(taken);
}

void Steering::checkGuards() {
  if (ArrayAttr taken = takeGuards())
    for (auto guard : taken.getAsRange<DictionaryAttr>())
      plan::CheckOp::create(b, conditionOf(guard), guard.getAs<StringAttr>("text").getValue());
}

/// A symbol that has no value yet is bounded by its range alone.
std::optional<Expr> Steering::upperBound(Expr size) const {
  plan::DataSizes sizes;
  for (const sym::Atom *leaf : size.leaves()) {
    if (undecided.contains(leaf->self))
      sizes.define(leaf->self, std::nullopt);
    else if (const auto *known = flow.sizes.all().find(leaf->self); known != flow.sizes.all().end())
      sizes.define(leaf->self, known->second.bound);
  }
  return sizes.upperBound(size);
}

/// A guard bounds the symbol if it is false for every value past some root of its own.
std::optional<Expr> Steering::boundFromGuards(Expr symbol) const {
  const Expr beyond = Expr::symbol("beyond") + 1;
  for (const size_t index : undecided.lookup(symbol)) {
    const DictionaryAttr guard = guards[index];
    llvm::SetVector<Expr> roots;
    findRoots(conditionOf(guard), symbol, roots);
    for (Expr root : roots)
      for (Expr last : {root - 1, root})
        if (conditionOf(guard).substitute(symbol, last + beyond).range().max <= 0)
          if (std::optional<Expr> bound = upperBound(last))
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
  decide(size.getSymbol(), bound);
  checkGuards();
}

void Steering::assign(prim::IfOp branch, TypeRange types) {
  for (auto [symbol, value] : openSizes(branch, types)) {
    const std::optional<Expr> bound = flow.sizes.upperBound(value);
    plan::AssignOp::create(b, symbol, value, bound ? b.getAttr<prim::ExprAttr>(*bound) : nullptr);
    decide(symbol, bound);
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
