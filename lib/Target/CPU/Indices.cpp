#include "Indices.h"
#include "Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace ingot::cpu {
namespace {

using sym::Atom;
using sym::Expr;

class IndexBuilder {
public:
  IndexBuilder(ImplicitLocOpBuilder &builder, KnownValues known)
      : builder(builder), known(std::move(known)) {}

  Value build(Expr expr) {
    if (Value value = known.lookup(expr))
      return value;
    const Atom *atom = expr.asAtom();
    Value value = atom ? buildAtom(*atom) : buildSum(expr);
    return known[expr] = value;
  }

private:
  Value constant(int64_t value) { return arith::ConstantIntOp::create(builder, value, 64); }

  template <typename Op>
  Value combine(Value sofar, Value next) {
    return sofar ? Op::create(builder, sofar, next, arith::IntegerOverflowFlags::nsw) : next;
  }

  /// How many regions surround the innermost value that `term` depends on.
  int depthOf(const sym::Term &term) {
    int deepest = 0;
    for (const Atom *factor : term.factors)
      for (const Atom *leaf : factor->self.leaves()) {
        int depth = 0;
        for (Region *region = known.at(leaf->self).getParentRegion(); region;
             region = region->getParentRegion())
          ++depth;
        deepest = std::max(deepest, depth);
      }
    return deepest;
  }

  Value buildSum(Expr expr) {
    SmallVector<std::pair<int, size_t>> order;
    for (auto [index, term] : llvm::enumerate(expr.terms()))
      order.emplace_back(depthOf(term), index);
    llvm::sort(order);

    Value sum = expr.offset() != 0 || order.empty() ? constant(expr.offset()) : Value();
    for (size_t index : llvm::make_second_range(order)) {
      const sym::Term &term = expr.terms()[index];
      Value product = term.coefficient != 1 ? constant(term.coefficient) : Value();
      for (bool varying : {false, true})
        for (const Atom *factor : term.factors)
          if (factor->self.hasVariables() == varying)
            product = combine<arith::MulIOp>(product, build(factor->self));
      sum = combine<arith::AddIOp>(sum, product);
    }
    return sum;
  }

  Value buildAtom(const Atom &atom) {
    Number lhs(builder, build(atom.lhs)), rhs(builder, build(atom.rhs));
    if (atom.kind == Atom::Min)
      return lhs.apply<arith::MinSIOp>(rhs);
    if (atom.kind == Atom::Max)
      return lhs.apply<arith::MaxSIOp>(rhs);

    sym::Range divisor = atom.rhs.range();
    if (divisor.min > 0 || divisor.max < 0)
      return divide(atom, lhs, rhs);
    Number zero = rhs.equals(0);
    return divide(atom, lhs, rhs.unless(zero, 1)).unless(zero, 0);
  }

  /// Python's `//` or `%`, for a divisor that is not 0.
  Number divide(const Atom &atom, Number lhs, Number rhs) {
    bool quotient = atom.kind == Atom::FloorDiv;
    if (atom.lhs.range().min >= 0 && atom.rhs.range().min >= 0)
      return quotient ? lhs.apply<arith::DivUIOp>(rhs) : lhs.apply<arith::RemUIOp>(rhs);
    Number truncated = lhs / rhs, rest = lhs - truncated * rhs;
    // Truncation rounded up if it left a remainder whose sign is not the divisor's.
    Number roundedUp = (rest.apply<arith::XOrIOp>(rhs) < 0).unless(rest.equals(0), 0);
    return quotient ? truncated.unless(roundedUp, truncated - 1)
                    : rest.unless(roundedUp, rest + rhs);
  }

  ImplicitLocOpBuilder &builder;
  KnownValues known;
};

} // namespace

Value buildIndex(ImplicitLocOpBuilder &builder, Expr expr, KnownValues known) {
  return IndexBuilder(builder, std::move(known)).build(expr);
}

} // namespace ingot::cpu
