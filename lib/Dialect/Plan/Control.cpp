#include "ingot/Dialect/Plan/Control.h"

using namespace mlir;
using ingot::sym::Expr;

#define GET_OP_CLASSES
#include "ingot/Dialect/Plan/ControlOps.cpp.inc"

namespace ingot::plan {

bool isStaged(EntryOp entry) {
  return llvm::any_of(llvm::make_pointer_range(*entry.getBody()), isControl);
}

static LogicalResult verifyDefinitionsComeFirst(EntryOp entry) {
  const DataSizes all(entry);
  DenseSet<Expr> unset(llvm::from_range, all.all().keys());
  for (Operation &op : *entry.getBody()) {
    if (unset.empty())
      break;
    if (isa<FetchOp, AssignOp>(op))
      unset.erase(op.getAttrOfType<prim::ExprAttr>("symbol").getValue());
    if (op.getNumResults() > 0)
      continue;
    for (const NamedAttribute attribute : op.getAttrs()) {
      sym::Shape sizes;
      if (auto one = dyn_cast<prim::ExprAttr>(attribute.getValue()))
        sizes.push_back(one.getValue());
      else if (auto many = dyn_cast<prim::ExprsAttr>(attribute.getValue()))
        llvm::append_range(sizes, many.getValue());
      for (const Expr size : sizes)
        for (const sym::Atom *leaf : size.leaves())
          if (unset.contains(leaf->self))
            return op.emitOpError("needs ") << leaf->name << " before it has a value";
    }
  }
  return success();
}

LogicalResult verifyControl(EntryOp entry) {
  DenseSet<uint64_t> labels;
  for (LabelOp label : entry.getOps<LabelOp>())
    if (!labels.insert(label.getNumber()).second)
      return label.emitOpError("repeats a label");
  for (Operation &op : *entry.getBody()) {
    auto jump = dyn_cast<JumpOp>(op);
    auto count = dyn_cast<CountOp>(op);
    if ((jump || count) && !labels.contains(jump ? jump.getLabel() : count.getExit()))
      return op.emitOpError("goes to no label");
  }
  return verifyDefinitionsComeFirst(entry);
}

DataSizes::DataSizes(EntryOp entry) {
  for (Operation &op : *entry.getBody()) {
    if (auto fetch = dyn_cast<FetchOp>(op))
      define(fetch.getSymbol(), fetch.getBound());
    else if (auto assign = dyn_cast<AssignOp>(op))
      define(assign.getSymbol(), assign.getBound());
  }
}

void DataSizes::define(Expr symbol, std::optional<Expr> bound) {
  auto [known, isNew] = definitions.try_emplace(symbol);
  const std::optional<Expr> other = isNew ? bound : known->second.bound;
  known->second = {bound && other ? std::optional(sym::max(*bound, *other)) : std::nullopt,
                   ++epochs};
}

size_t DataSizes::epochOf(Expr size) const {
  size_t epoch = 0;
  for (const sym::Atom *leaf : size.leaves())
    epoch = std::max(epoch, definitions.lookup(leaf->self).epoch);
  return epoch;
}

/// The nearer of two bounds, either of which may be missing.
static std::optional<Expr> tighter(std::optional<Expr> a, std::optional<Expr> b, bool upper) {
  if (!a || !b)
    return a ? a : b;
  return upper ? sym::min(*a, *b) : sym::max(*a, *b);
}

static std::optional<Expr> endOf(sym::Range range, bool upper) {
  const int64_t end = upper ? range.max : range.min;
  return std::abs(end) == sym::kUnbounded ? std::nullopt : std::optional<Expr>(end);
}

std::optional<Expr> DataSizes::extreme(Expr size, bool upper) const {
  if (epochOf(size) == 0)
    return size;
  Expr total = size.offset();
  for (const sym::Term &term : size.terms()) {
    Expr product = term.coefficient;
    for (const sym::Atom *factor : term.factors) {
      const std::optional<Expr> end = extreme(*factor, upper == (term.coefficient > 0));
      if (!end || (term.factors.size() > 1 && factor->range.min < 0))
        return endOf(size.range(), upper);
      product = product * *end;
    }
    total = total + product;
  }
  return tighter(total, endOf(size.range(), upper), upper);
}

std::optional<Expr> DataSizes::extreme(const sym::Atom &atom, bool upper) const {
  if (epochOf(atom.self) == 0)
    return atom.self;
  std::optional<Expr> end;
  if (atom.isLeaf()) {
    if (upper)
      end = definitions.lookup(atom.self).bound;
  } else if (const auto lhs = extreme(atom.lhs, upper), rhs = extreme(atom.rhs, upper);
             atom.kind == (upper ? sym::Atom::Min : sym::Atom::Max)) {
    end = tighter(lhs, rhs, upper);
  } else if (atom.kind == sym::Atom::Min || atom.kind == sym::Atom::Max) {
    if (lhs && rhs)
      end = tighter(lhs, rhs, !upper);
  } else if (atom.kind == sym::Atom::FloorDiv && lhs && epochOf(atom.rhs) == 0 &&
             atom.rhs.range().min >= 0) {
    end = sym::floorDiv(*lhs, atom.rhs);
  } else if (upper && atom.lhs.range().min >= 0 && atom.rhs.range().min >= 0) {
    end = lhs; // A quotient or a remainder
  }
  return tighter(end, endOf(atom.range, upper), upper);
}

} // namespace ingot::plan
