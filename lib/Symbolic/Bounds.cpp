// Numeric ranges, and proofs of inequalities between expressions.

#include "Node.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>

using namespace llvm;

namespace ingot::sym {
namespace {

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kUnbounded, kUnbounded));
}

Range add(Range a, Range b) {
  bool noMin = a.min == -kUnbounded || b.min == -kUnbounded;
  bool noMax = a.max == kUnbounded || b.max == kUnbounded;
  return {noMin ? -kUnbounded : saturate(static_cast<__int128>(a.min) + b.min),
          noMax ? kUnbounded : saturate(static_cast<__int128>(a.max) + b.max)};
}

Range multiply(Range a, Range b) {
  auto times = [](int64_t x, int64_t y) { return saturate(static_cast<__int128>(x) * y); };
  auto [min, max] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {min, max};
}

Range divide(Range a, Range b) {
  if (b.min < 0)
    return {-kUnbounded, kUnbounded};
  int64_t least = std::max<int64_t>(b.min, 1), most = std::max<int64_t>(b.max, 1);
  Range result{a.min == -kUnbounded ? a.min : floorDivide(a.min, a.min < 0 ? least : most),
               a.max == kUnbounded ? a.max : floorDivide(a.max, a.max < 0 ? most : least)};
  if (b.min == 0)
    result = {std::min<int64_t>(result.min, 0), std::max<int64_t>(result.max, 0)};
  return result;
}

thread_local DenseMap<Expr, bool> knownNonNegative;

/// Proves `e >= 0` by replacing one atom at a time with the bound that makes `e` smallest. The
/// deepest atom goes first, since its bounds bring in the others.
class Prover {
public:
  bool nonNegative(Expr e) {
    Range range = e.range();
    if (range.min >= 0 || range.max < 0)
      return range.min >= 0;
    if (steps-- <= 0 || isHuge(e) || Budget::isExceeded())
      return false;

    const Atom *atom = nullptr;
    for (const Term &term : e.terms())
      for (const Atom *factor : term.factors)
        if (!atom || depthOf(factor->self) > depthOf(atom->self))
          atom = factor;
    Expr slope = 0;
    for (const Term &term : e.terms())
      if (is_contained(term.factors, atom))
        slope = addScaled(slope, without(term, atom), 1);
    Expr rest = addScaled(e, slope * atom->self, -1);

    bool rising = nonNegative(slope);
    if (!rising && !nonNegative(-slope))
      return false;
    if (withSymbolicBound(*atom, slope, rest, rising))
      return true;
    int64_t bound = rising ? atom->range.min : atom->range.max;
    return !isHuge(bound) && canMultiply(slope, bound) && nonNegative(slope * bound + rest);
  }

  /// Arithmetic on such numbers could wrap, and so prove a falsehood.
  static bool isHuge(Expr e) {
    auto huge = [](int64_t value) { return value > (1LL << 44) || value < -(1LL << 44); };
    return huge(e.offset()) ||
           any_of(e.terms(), [&](const Term &term) { return huge(term.coefficient); });
  }

private:
  bool withSymbolicBound(const Atom &atom, Expr slope, Expr rest, bool rising) {
    auto holdsAt = [&](Expr value) {
      return canMultiply(slope, value) && nonNegative(slope * value + rest);
    };
    Expr a = atom.lhs, b = atom.rhs;
    switch (atom.kind) {
    case Atom::Symbol:
      return false;
    case Atom::Variable:
      return !rising && holdsAt(a - 1);
    case Atom::Mod:
      return !rising && b.range().min >= 0 && (holdsAt(b - 1) || (nonNegative(a) && holdsAt(a)));
    case Atom::FloorDiv: {
      if (b.range().min < 0 || isHuge(a) || isHuge(b))
        return false;
      // b times the quotient lies in [a - b + 1, a], and an integer above -1 is not negative.
      Expr multiple = rising ? a - b + 1 : a;
      return canMultiply(slope, multiple) && canMultiply(b, rest) &&
             nonNegative(slope * multiple + b * rest + b - 1);
    }
    case Atom::Min:
    case Atom::Max:
      return rising == (atom.kind == Atom::Max) ? holdsAt(a) || holdsAt(b)
                                                : holdsAt(a) && holdsAt(b);
    }
    return false;
  }

  int steps = 200;
};

} // namespace

Range rangeOfSum(int64_t offset, ArrayRef<Term> terms) {
  Range sum{saturate(offset), saturate(offset)};
  for (const Term &term : terms) {
    Range part{term.coefficient, term.coefficient};
    for (const Atom *factor : term.factors)
      part = multiply(part, factor->range);
    sum = add(sum, part);
  }
  return sum;
}

Range rangeOfOperation(Atom::Kind kind, Range lhs, Range rhs) {
  switch (kind) {
  case Atom::FloorDiv:
    return divide(lhs, rhs);
  case Atom::Mod: {
    int64_t most = rhs.max == kUnbounded ? rhs.max : std::max<int64_t>(rhs.max - 1, 0);
    if (rhs.min < 0)
      return {rhs.min, most};
    return {0, lhs.min >= 0 ? std::min(most, lhs.max) : most};
  }
  case Atom::Min:
    return {std::min(lhs.min, rhs.min), std::min(lhs.max, rhs.max)};
  default:
    return {std::max(lhs.min, rhs.min), std::max(lhs.max, rhs.max)};
  }
}

bool provablyLessEqual(Expr a, Expr b) {
  if (a == b || a.range().max <= b.range().min)
    return true;
  if (Prover::isHuge(a) || Prover::isHuge(b))
    return false;
  Expr gap = b - a;
  if (auto found = knownNonNegative.find(gap); found != knownNonNegative.end())
    return found->second;
  bool proved = Prover().nonNegative(gap);
  if (!Budget::isExceeded())
    knownNonNegative[gap] = proved;
  return proved;
}

void forgetProofs() { knownNonNegative.clear(); }

bool provablyLess(Expr a, Expr b) {
  return a.range().max < b.range().min || (!Prover::isHuge(a) && provablyLessEqual(a + 1, b));
}

Expr min(Expr a, Expr b) {
  if (provablyLessEqual(a, b))
    return a;
  if (provablyLessEqual(b, a))
    return b;
  return compare(a, b) < 0 ? makeAtom(Atom::Min, a, b) : makeAtom(Atom::Min, b, a);
}

Expr max(Expr a, Expr b) {
  if (provablyLessEqual(a, b))
    return b;
  if (provablyLessEqual(b, a))
    return a;
  return compare(a, b) < 0 ? makeAtom(Atom::Max, a, b) : makeAtom(Atom::Max, b, a);
}

Expr isLess(Expr a, Expr b) {
  if (provablyLess(a, b))
    return 1;
  return provablyLessEqual(b, a) ? 0 : min(max(b - a, 0), 1);
}
Expr isLessEqual(Expr a, Expr b) { return provablyLessEqual(a, b) ? 1 : isLess(a, b + 1); }
Expr isEqual(Expr a, Expr b) { return isLessEqual(a, b) * isLessEqual(b, a); }

} // namespace ingot::sym
