// Interning, and the ring operations.

#include "Node.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Allocator.h"
#include "llvm/Support/MathExtras.h"

#include <mutex>
#include <unordered_map>

using namespace llvm;

namespace ingot::sym {
namespace {

template <class T>
int order(const T &a, const T &b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

bool precedes(const Atom *a, const Atom *b) { return compare(a, b) < 0; }

/// Higher degree first, then lexicographic: an order that multiplication preserves.
int compareFactors(ArrayRef<const Atom *> a, ArrayRef<const Atom *> b) {
  if (a.size() != b.size())
    return order(b.size(), a.size());
  for (auto [x, y] : zip(a, b))
    if (int result = compare(x, y))
      return result;
  return 0;
}

int64_t wrappingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (AddOverflow(a, b, sum))
    Budget::exceed();
  return sum;
}
int64_t wrappingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (MulOverflow(a, b, product))
    Budget::exceed();
  return product;
}

class Pool {
public:
  static Pool &get() {
    static auto *pool = new Pool;
    return *pool;
  }

  Expr sum(int64_t offset, ArrayRef<Term> terms) {
    std::scoped_lock lock(mutex);
    return internSum(offset, terms);
  }

  Expr atom(const Atom &key) {
    size_t hash = hash_combine(key.kind, key.name, key.lhs, key.rhs, key.range.min, key.range.max);
    std::scoped_lock lock(mutex);
    for (auto [it, end] = atoms.equal_range(hash); it != end; ++it)
      if (compare(it->second, &key) == 0)
        return it->second->self;
    auto *atom = new (allocator) Atom(key);
    atom->name = key.name.copy(allocator);
    atoms.emplace(hash, atom);
    const Atom *factor = atom;
    return atom->self = internSum(0, Term{1, factor});
  }

  void clear() {
    nodes.clear();
    atoms.clear();
    allocator.Reset();
  }

private:
  Expr internSum(int64_t offset, ArrayRef<Term> terms) {
    hash_code hash = llvm::hash_value(offset);
    for (const Term &term : terms)
      hash = hash_combine(hash, term.coefficient, term.factors);
    auto same = [](const Term &a, const Term &b) {
      return a.coefficient == b.coefficient && a.factors == b.factors;
    };
    for (auto [it, end] = nodes.equal_range(hash); it != end; ++it)
      if (it->second->offset == offset && llvm::equal(it->second->terms, terms, same))
        return Expr(it->second);

    MutableArrayRef<Term> kept = terms.copy(allocator);
    SmallVector<const Atom *> leaves;
    uint64_t length = 1 + terms.size();
    int depth = 0;
    for (Term &term : kept) {
      term.factors = term.factors.copy(allocator);
      for (const Atom *factor : term.factors) {
        if (factor->kind != Atom::Symbol)
          depth = std::max({depth, depthOf(factor->lhs) + 1, depthOf(factor->rhs) + 1});
        length = factor->isLeaf()
                     ? SaturatingAdd<uint64_t>(length, 1)
                     : SaturatingAdd(length, lengthOf(factor->lhs), lengthOf(factor->rhs));
        if (factor->isLeaf()) {
          leaves.push_back(factor);
        } else {
          append_range(leaves, factor->lhs.leaves());
          append_range(leaves, factor->rhs.leaves());
        }
      }
    }
    Budget::spend(leaves.size());
    llvm::sort(leaves, precedes);
    leaves.erase(llvm::unique(leaves), leaves.end());
    auto *node = new (allocator) Node{
        offset, kept, ArrayRef(leaves).copy(allocator), rangeOfSum(offset, kept), length, depth};
    nodes.emplace(hash, node);
    return Expr(node);
  }

  std::mutex mutex;
  BumpPtrAllocator allocator;
  std::unordered_multimap<size_t, const Node *> nodes;
  std::unordered_multimap<size_t, const Atom *> atoms;
};

constexpr Node kZero{0, {}, {}, {0, 0}};
constexpr Node kOne{1, {}, {}, {1, 1}};

using Replacement = function_ref<std::optional<Expr>(const Atom &)>;

Expr substituteAll(Expr expr, Replacement replacement, SmallDenseMap<const Atom *, Expr> &done) {
  Expr result = expr.offset();
  for (const Term &term : expr.terms()) {
    Expr part = term.coefficient;
    for (const Atom *factor : term.factors) {
      if (!done.contains(factor)) {
        Expr value = factor->self;
        if (factor->isLeaf()) {
          value = replacement(*factor).value_or(value);
        } else {
          Expr lhs = substituteAll(factor->lhs, replacement, done);
          Expr rhs = substituteAll(factor->rhs, replacement, done);
          if (lhs != factor->lhs || rhs != factor->rhs)
            value = applyOperation(factor->kind, lhs, rhs);
        }
        done[factor] = value;
      }
      part = part * done[factor];
    }
    result = addScaled(result, part, 1);
  }
  return recombine(result);
}

} // namespace

void forgetExpressions() {
  forgetProofs();
  forgetDivisions();
  Pool::get().clear();
}

int compare(const Atom *a, const Atom *b) {
  if (a == b)
    return 0;
  if (a->kind != b->kind)
    return order(a->kind, b->kind);
  if (int result = a->name.compare_numeric(b->name))
    return result;
  if (int result = compare(a->lhs, b->lhs))
    return result;
  if (int result = compare(a->rhs, b->rhs))
    return result;
  return order(std::pair(a->range.min, a->range.max), std::pair(b->range.min, b->range.max));
}

int compare(Expr a, Expr b) {
  if (a == b)
    return 0;
  if (a.terms().size() != b.terms().size())
    return order(b.terms().size(), a.terms().size());
  for (auto [x, y] : zip(a.terms(), b.terms())) {
    if (int result = compareFactors(x.factors, y.factors))
      return result;
    if (x.coefficient != y.coefficient)
      return order(x.coefficient, y.coefficient);
  }
  return order(a.offset(), b.offset());
}

Expr makeSum(int64_t offset, SmallVector<Term, 8> terms) {
  llvm::sort(terms,
             [](const Term &a, const Term &b) { return compareFactors(a.factors, b.factors) < 0; });
  SmallVector<Term, 8> merged;
  size_t steps = 1;
  for (const Term &term : terms) {
    steps += 1 + term.factors.size();
    if (term.factors.empty())
      offset = wrappingAdd(offset, term.coefficient);
    else if (!merged.empty() && merged.back().factors == term.factors)
      merged.back().coefficient = wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(term);
  }
  Budget::spend(steps);
  erase_if(merged, [](const Term &term) { return term.coefficient == 0; });
  return merged.empty() ? Expr(offset) : Pool::get().sum(offset, merged);
}

Expr makeAtom(Atom::Kind kind, Expr lhs, Expr rhs) {
  Range range = rangeOfOperation(kind, lhs.range(), rhs.range());
  return range.min == range.max ? Expr(range.min) : Pool::get().atom({kind, "", lhs, rhs, range});
}

Expr addScaled(Expr a, Expr b, int64_t scale) {
  SmallVector<Term, 8> terms(a.terms());
  for (const Term &term : b.terms())
    terms.push_back({wrappingMultiply(term.coefficient, scale), term.factors});
  return makeSum(wrappingAdd(a.offset(), wrappingMultiply(b.offset(), scale)), std::move(terms));
}

Expr without(const Term &term, const Atom *factor) {
  SmallVector<const Atom *> factors(term.factors);
  factors.erase(llvm::find(factors, factor));
  return Term{term.coefficient, factors}.expr();
}

Expr Term::expr() const { return makeSum(0, {*this}); }

Expr::Expr(int64_t value)
    : node(value == 0   ? &kZero
           : value == 1 ? &kOne
                        : Pool::get().sum(value, {}).node) {}

Expr Expr::symbol(StringRef name, Range range) {
  if (range.min == range.max)
    return range.min;
  return Pool::get().atom({Atom::Symbol, name, 0, 0, range});
}

Expr Expr::variable(StringRef name, Expr extent) {
  int64_t limit = extent.range().max;
  if (limit <= 1)
    return 0;
  return Pool::get().atom(
      {Atom::Variable, name, extent, 0, {0, limit == kUnbounded ? limit : limit - 1}});
}

std::optional<int64_t> Expr::constant() const {
  return node->terms.empty() ? std::optional(node->offset) : std::nullopt;
}
Range Expr::range() const { return node->range; }
int64_t Expr::offset() const { return node->offset; }
ArrayRef<Term> Expr::terms() const { return node->terms; }
ArrayRef<const Atom *> Expr::leaves() const { return node->leaves; }

const Atom *Expr::asAtom() const {
  bool alone = offset() == 0 && terms().size() == 1 && terms()[0].coefficient == 1 &&
               terms()[0].factors.size() == 1;
  return alone ? terms()[0].factors[0] : nullptr;
}

bool Expr::mentions(Expr leaf) const { return is_contained(leaves(), leaf.asAtom()); }
bool Expr::hasVariables() const { return !leaves().empty() && leaves()[0]->kind == Atom::Variable; }

Expr Expr::substitute(Replacement replacement) const {
  if (isConstant())
    return *this;
  SmallDenseMap<const Atom *, Expr> done;
  return substituteAll(*this, replacement, done);
}

Expr Expr::substitute(ArrayRef<Expr> from, ArrayRef<Expr> to) const {
  return substitute([&](const Atom &leaf) -> std::optional<Expr> {
    const auto *found = llvm::find(from, leaf.self);
    return found == from.end() ? std::nullopt : std::optional(to[found - from.begin()]);
  });
}

int64_t Expr::evaluate(function_ref<int64_t(const Atom &)> valueOf) const {
  auto evaluateAtom = [&](const Atom &atom) {
    if (atom.isLeaf())
      return valueOf(atom);
    int64_t lhs = atom.lhs.evaluate(valueOf), rhs = atom.rhs.evaluate(valueOf);
    switch (atom.kind) {
    case Atom::FloorDiv:
      return floorDivide(lhs, rhs);
    case Atom::Mod:
      return floorModulo(lhs, rhs);
    default:
      return atom.kind == Atom::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
    }
  };
  uint64_t sum = offset();
  for (const Term &term : terms()) {
    uint64_t part = term.coefficient;
    for (const Atom *factor : term.factors)
      part *= evaluateAtom(*factor);
    sum += part;
  }
  return static_cast<int64_t>(sum);
}

Expr operator+(Expr a, Expr b) { return a == 0 ? b : b == 0 ? a : recombine(addScaled(a, b, 1)); }
Expr operator-(Expr a, Expr b) { return recombine(addScaled(a, b, -1)); }
Expr operator-(Expr a) { return addScaled(0, a, -1); }

Expr operator*(Expr a, Expr b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  // Paid before the work, which may be vast. The first term of each has the most factors.
  if (!a.isConstant() && !b.isConstant())
    Budget::spend(a.terms().size() * b.terms().size() *
                  (a.terms()[0].factors.size() + b.terms()[0].factors.size()));
  if (Budget::isExceeded())
    return 0;
  BumpPtrAllocator scratch;
  SmallVector<Term, 8> terms;
  for (const Term &y : b.terms())
    terms.push_back({wrappingMultiply(y.coefficient, a.offset()), y.factors});
  for (const Term &x : a.terms()) {
    terms.push_back({wrappingMultiply(x.coefficient, b.offset()), x.factors});
    for (const Term &y : b.terms()) {
      size_t count = x.factors.size() + y.factors.size();
      auto **factors = scratch.Allocate<const Atom *>(count);
      std::ranges::merge(x.factors, y.factors, factors, precedes);
      terms.push_back({wrappingMultiply(x.coefficient, y.coefficient), {factors, count}});
    }
  }
  return makeSum(wrappingMultiply(a.offset(), b.offset()), std::move(terms));
}

std::optional<Expr> coefficientOf(Expr a, Expr leaf) {
  Expr coefficient = 0;
  for (const Term &term : a.terms()) {
    auto uses = count_if(term.factors, [&](const Atom *atom) { return atom->self.mentions(leaf); });
    if (uses == 0)
      continue;
    if (uses > 1 || !is_contained(term.factors, leaf.asAtom()))
      return std::nullopt;
    coefficient = coefficient + without(term, leaf.asAtom());
  }
  return coefficient;
}

Expr product(ArrayRef<Expr> factors) {
  Expr result = 1;
  for (Expr factor : factors)
    result = result * factor;
  return result;
}

Shape rowMajorStrides(ArrayRef<Expr> shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;)
    strides[i - 1] = strides[i] * shape[i];
  return strides;
}

Expr linearize(ArrayRef<Expr> indices, ArrayRef<Expr> shape) {
  Expr position = 0;
  for (auto [index, size] : zip_equal(indices, shape))
    position = position * size + index;
  return position;
}

Shape delinearize(Expr position, ArrayRef<Expr> shape) {
  Shape indices(shape.size(), 0);
  // The outermost axis that can move needs no remainder, since the position is in bounds.
  size_t outermost = find_if(shape, [](Expr size) { return size != 1; }) - shape.begin();
  for (size_t i = shape.size(); i-- > outermost;) {
    indices[i] = i == outermost ? position : mod(position, shape[i]);
    position = floorDiv(position, shape[i]);
  }
  return indices;
}

} // namespace ingot::sym
