// Quotients and remainders, which are what reshapes make of indices.
//
// A divisor that cannot be negative is taken to be positive: it is a size, and nothing indexes an
// empty tensor.

#include "Node.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace llvm;

namespace ingot::sym {
namespace {

/// dividend = quotient * divisor + remainder
struct Split {
  Expr quotient;
  Expr remainder;
};

std::optional<Expr> divideTerm(const Term &term, const Term &divisor) {
  if (floorModulo(term.coefficient, divisor.coefficient) != 0)
    return std::nullopt;
  SmallVector<const Atom *> factors(term.factors);
  for (const Atom *factor : divisor.factors) {
    auto *found = llvm::find(factors, factor);
    if (found == factors.end())
      return std::nullopt;
    factors.erase(found);
  }
  return Term{floorDivide(term.coefficient, divisor.coefficient), factors}.expr();
}

Term leadingTerm(Expr e) { return e.isConstant() ? Term{e.offset(), {}} : e.terms().front(); }

/// Polynomial long division, by a divisor other than 0.
Split split(Expr dividend, Expr divisor) {
  Split result{0, 0};
  Term lead = leadingTerm(divisor);
  Expr left = dividend;
  while (!left.isConstant()) {
    const Term &term = left.terms().front();
    std::optional<Expr> part = divideTerm(term, lead);
    if (Budget::isExceeded() || (part && !divisor.isConstant() && !canMultiply(*part, divisor)))
      return {0, dividend};
    if (part) {
      result.quotient = addScaled(result.quotient, *part, 1);
      left = addScaled(left, *part * divisor, -1);
    } else {
      result.remainder = addScaled(result.remainder, term.expr(), 1);
      left = addScaled(left, term.expr(), -1);
    }
  }
  if (divisor.isConstant()) {
    result.quotient = result.quotient + floorDivide(left.offset(), divisor.offset());
    left = floorModulo(left.offset(), divisor.offset());
  }
  result.remainder = addScaled(result.remainder, left, 1);
  if (result.remainder.terms().size() > dividend.terms().size())
    return {0, dividend};
  return result;
}

bool liesBelow(Expr value, Expr limit) {
  return provablyLessEqual(0, value) && provablyLess(value, limit);
}

/// dividend = factor*parts.quotient + parts.remainder, and divisor = factor*cofactor
struct LowDigits {
  Expr factor, cofactor;
  Split parts;
};

/// Finds a proper factor g of `divisor` with `dividend = g*quotient + remainder` and the remainder
/// in [0, g): the low digits, which pass through the division untouched.
std::optional<LowDigits> splitLowDigits(Expr dividend, Expr divisor) {
  // The least int64_t has no absolute value.
  if (std::max(magnitudeOf(dividend), magnitudeOf(divisor)) > kUnbounded)
    return std::nullopt;
  SmallVector<Expr> factors;
  int64_t content = std::abs(divisor.offset());
  for (const Term &term : divisor.terms())
    content = std::gcd(content, term.coefficient);
  int64_t shared = content;
  for (const Term &term : dividend.terms()) {
    Expr common = std::gcd(content, term.coefficient);
    if (common != 1) {
      factors.push_back(common);
      shared = std::gcd(shared, term.coefficient);
    }
    for (const Atom *atom : term.factors)
      if (atom->range.min >= 0 && exactDiv(divisor, common * atom->self))
        common = common * atom->self;
    factors.push_back(common);
  }
  factors.push_back(shared);
  // A variable's whole coefficient, for sizes that are sums.
  for (const Atom *leaf : dividend.leaves())
    if (std::optional<Expr> stride = coefficientOf(dividend, leaf->self))
      if (!stride->isConstant() && stride->range().min >= 0 && exactDiv(divisor, *stride))
        factors.push_back(*stride);

  for (Expr factor : factors) {
    if (factor == 0 || factor == 1 || factor == divisor)
      continue;
    Split parts = split(dividend, factor);
    if (liesBelow(parts.remainder, factor))
      if (std::optional<Expr> cofactor = exactDiv(divisor, factor))
        return LowDigits{factor, *cofactor, parts};
  }
  return std::nullopt;
}

/// The quotient of a size that was padded or cut to whole blocks, such as `n - n % 8`, where
/// writing `x % m` as `x - m*(x // m)` shows the division to be exact.
std::optional<Expr> divideWholeBlocks(Expr size, Expr divisor) {
  if (size.hasVariables())
    return std::nullopt;
  Expr blocks = size;
  for (const Term &term : size.terms()) {
    const auto *found = llvm::find_if(term.factors, [](const Atom *factor) {
      return factor->kind == Atom::Mod && factor->rhs.range().min > 0;
    });
    if (found == term.factors.end())
      continue;
    Expr x = (*found)->lhs, base = (*found)->rhs, high = floorDiv(x, base);
    if (!canMultiply(base, high))
      return std::nullopt;
    Expr low = addScaled(x, base * high, -1), scale = without(term, *found);
    if (!canMultiply(scale, low))
      return std::nullopt;
    blocks = addScaled(addScaled(blocks, term.expr(), -1), scale * low, 1);
  }
  return blocks == size ? std::nullopt : exactDiv(blocks, divisor);
}

Expr simplifyQuotient(Expr a, Expr b) {
  auto [whole, rest] = split(a, b);
  if (liesBelow(rest, b))
    return whole;
  if (std::optional<Expr> blocks = divideWholeBlocks(a, b))
    return *blocks;
  if (auto digits = splitLowDigits(rest, b))
    return whole + floorDiv(digits->parts.quotient, digits->cofactor);
  if (const Atom *inner = rest.asAtom(); inner && inner->kind == Atom::Mod)
    if (std::optional<Expr> period = exactDiv(inner->rhs, b); period && period->range().min >= 0)
      return whole + mod(floorDiv(inner->lhs, b), *period);
  for (const Term &term : rest.terms()) {
    const Atom *inner = term.expr().asAtom();
    if (inner && inner->kind == Atom::FloorDiv && inner->rhs.range().min >= 0 &&
        canMultiply(inner->rhs, b) && canMultiply(inner->rhs, rest))
      return whole + floorDiv(inner->lhs + inner->rhs * (rest - inner->self), inner->rhs * b);
  }
  return whole + makeAtom(Atom::FloorDiv, rest, b);
}

Expr simplifyRemainder(Expr a, Expr b) {
  Expr rest = split(a, b).remainder;
  if (liesBelow(rest, b))
    return rest;
  if (divideWholeBlocks(a, b))
    return 0;
  if (auto digits = splitLowDigits(rest, b)) {
    auto [factor, cofactor, parts] = *digits;
    return addScaled(factor * mod(parts.quotient, cofactor), parts.remainder, 1);
  }
  for (const Term &term : rest.terms()) {
    const Atom *inner = term.factors.back();
    if (inner->kind == Atom::Mod && exactDiv(inner->rhs, b) && canMultiply(rest, inner->lhs))
      return mod(rest + without(term, inner) * (inner->lhs - inner->self), b);
  }
  return makeAtom(Atom::Mod, rest, b);
}

using Memo = DenseMap<std::pair<Expr, Expr>, Expr>;
thread_local Memo quotients, remainders;

Expr memoized(Memo &known, Expr (*simplify)(Expr, Expr), Expr a, Expr b) {
  if (Budget::isExceeded())
    return 0;
  if (auto found = known.find({a, b}); found != known.end())
    return found->second;
  Expr result = simplify(a, b);
  if (!Budget::isExceeded())
    known[{a, b}] = result;
  return result;
}

/// `sum - part`, if every term of `part` is one of `sum`.
std::optional<Expr> removeTerms(Expr sum, Expr part) {
  Expr rest = addScaled(sum, part, -1);
  bool contained = rest.terms().size() + part.terms().size() == sum.terms().size();
  return contained && !part.isConstant() ? std::optional(rest) : std::nullopt;
}

} // namespace

void forgetDivisions() {
  quotients.clear();
  remainders.clear();
}

int64_t floorDivide(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return b == 0 ? 0 : static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floorModulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

Expr floorDiv(Expr a, Expr b) {
  if (b == 0 || b == 1)
    return a * b;
  if (a.isConstant() && b.isConstant())
    return floorDivide(a.offset(), b.offset());
  if (b.range().min >= 0)
    return memoized(quotients, simplifyQuotient, a, b);
  if (b.range().max < 0 && canMultiply(a, -1) && canMultiply(b, -1))
    return floorDiv(-a, -b);
  return exactDiv(a, b).value_or(makeAtom(Atom::FloorDiv, a, b));
}

Expr mod(Expr a, Expr b) {
  if (b == 0 || b == 1)
    return 0;
  if (a.isConstant() && b.isConstant())
    return floorModulo(a.offset(), b.offset());
  if (b.range().min >= 0)
    return memoized(remainders, simplifyRemainder, a, b);
  return exactDiv(a, b) ? 0 : makeAtom(Atom::Mod, a, b);
}

Expr ceilDiv(Expr a, Expr b) { return floorDiv(a + b - 1, b); }

std::optional<Expr> exactDiv(Expr a, Expr b) {
  if (b == 0)
    return std::nullopt;
  Split parts = split(a, b);
  return parts.remainder == 0 ? std::optional(parts.quotient) : std::nullopt;
}

bool provablyMultiple(Expr a, Expr divisor) { return a == 0 || exactDiv(a, divisor).has_value(); }

Expr applyOperation(Atom::Kind kind, Expr lhs, Expr rhs) {
  switch (kind) {
  case Atom::FloorDiv:
    return floorDiv(lhs, rhs);
  case Atom::Mod:
    return mod(lhs, rhs);
  default:
    return kind == Atom::Min ? min(lhs, rhs) : max(lhs, rhs);
  }
}

Expr recombine(Expr sum) {
  if (sum.terms().size() < 2)
    return sum;
  for (const Term &term : sum.terms()) {
    if (Budget::isExceeded())
      break;
    for (const Atom *low : term.factors) {
      if (low->kind != Atom::Mod || low->rhs.range().min < 0)
        continue;
      Expr x = low->lhs, base = low->rhs, scale = without(term, low);
      Expr others = addScaled(sum, term.expr(), -1), high = floorDiv(x, base);
      if (std::optional<Expr> rest = removeTerms(others, scale * base * high))
        return *rest + scale * x;
      // The higher digit may itself be a remainder.
      for (const Term &other : others.terms()) {
        for (const Atom *next : other.factors) {
          if (next->kind != Atom::Mod || next->rhs.range().min < 0 ||
              !canMultiply(base, next->rhs) || mod(high, next->rhs) != next->self)
            continue;
          std::optional<Expr> rest = removeTerms(others, scale * base * next->self);
          Expr joined = rest ? mod(x, base * next->rhs) : Expr(0);
          if (joined.asAtom())
            return *rest + scale * joined;
        }
      }
    }
  }
  return sum;
}

} // namespace ingot::sym
