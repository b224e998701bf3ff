// Integer expressions in canonical form, used for sizes and indices alike.

#ifndef INGOT_SYMBOLIC_EXPR_H
#define INGOT_SYMBOLIC_EXPR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMapInfo.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace ingot::sym {

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

/// Inclusive bounds; `-kUnbounded` and `kUnbounded` stand for the infinities.
struct Range {
  int64_t min = 0;
  int64_t max = kUnbounded;
};

struct Atom;
struct Node;
struct Term;

/// A polynomial over atoms, simplified as it is built and interned for the life of the process:
/// an Expr is one pointer, and expressions that simplify alike compare equal.
class Expr {
public:
  Expr(int64_t value = 0);
  Expr(int value) : Expr(static_cast<int64_t>(value)) {}
  explicit Expr(const Node *node) : node(node) {}

  /// A size that is known only at run time. `name` is an identifier.
  static Expr symbol(llvm::StringRef name, Range range = {});
  /// An index in [0, extent). It is the constant 0 when the extent is 1.
  static Expr variable(llvm::StringRef name, Expr extent);

  std::optional<int64_t> constant() const;
  bool isConstant() const { return constant().has_value(); }
  Range range() const;

  /// The value is `offset()` plus the sum of `terms()`.
  int64_t offset() const;
  llvm::ArrayRef<Term> terms() const;
  /// The atom, if this is one atom alone.
  const Atom *asAtom() const;

  /// The symbols and variables it mentions (not counting variables' extents), in canonical order.
  llvm::ArrayRef<const Atom *> leaves() const;
  /// `leaf` is a symbol or variable; a constant is mentioned by nothing.
  bool mentions(Expr leaf) const;
  bool hasVariables() const;

  /// Replaces symbols and variables all at once. Those without a replacement stay.
  Expr substitute(llvm::function_ref<std::optional<Expr>(const Atom &)> replacement) const;
  /// Entries of `from` that are constants are ignored.
  Expr substitute(llvm::ArrayRef<Expr> from, llvm::ArrayRef<Expr> to) const;
  int64_t evaluate(llvm::function_ref<int64_t(const Atom &)> valueOf) const;

  /// For people: `4*s0 + 1`.
  std::string str() const;
  /// With every range and extent, as `parse` reads it: `4*s0{1..512} + d0{<4}`.
  std::string serialize() const;
  /// As C. `/` and `%` appear only on operands that cannot be negative; otherwise it calls
  /// `floor_div` and `floor_mod`. It also calls `min_of` and `max_of`.
  std::string toC(llvm::function_ref<std::string(const Atom &)> spell) const;

  const Node *getNode() const { return node; }
  /// Identity of form. Use the `provably` functions to reason about values.
  friend bool operator==(Expr a, Expr b) { return a.node == b.node; }

private:
  const Node *node;
};

struct Atom {
  enum Kind { Variable, Symbol, FloorDiv, Mod, Min, Max };

  Kind kind;
  llvm::StringRef name; ///< Of a symbol or variable
  Expr lhs;             ///< A variable's extent, or the first operand
  Expr rhs;
  Range range;
  Expr self; ///< This atom as an expression

  bool isLeaf() const { return kind == Variable || kind == Symbol; }
};

struct Term {
  int64_t coefficient;
  llvm::ArrayRef<const Atom *> factors;

  Expr expr() const;
};

using Shape = llvm::SmallVector<Expr, 4>;

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator*(Expr a, Expr b);
/// Python's `//` and `%`. A divisor of 0 gives 0.
Expr floorDiv(Expr a, Expr b);
Expr mod(Expr a, Expr b);
/// For a positive divisor.
Expr ceilDiv(Expr a, Expr b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);

/// Conditions are expressions that are 1 or 0: multiply for "and", `max` for "or", `1 - c` for
/// "not".
Expr isLess(Expr a, Expr b);
Expr isLessEqual(Expr a, Expr b);
Expr isEqual(Expr a, Expr b);

/// False means "not known", never "known to be false".
bool provablyLessEqual(Expr a, Expr b);
bool provablyLess(Expr a, Expr b);
bool provablyMultiple(Expr a, Expr divisor);

/// `a / b`, if `b` divides it as a polynomial.
std::optional<Expr> exactDiv(Expr a, Expr b);
/// `c`, if `a` is `c*leaf + rest` and neither `c` nor `rest` mentions the symbol or variable.
std::optional<Expr> coefficientOf(Expr a, Expr leaf);

Expr product(llvm::ArrayRef<Expr> factors);
Shape rowMajorStrides(llvm::ArrayRef<Expr> shape);
/// The row-major position of `indices` in `shape`, and its inverse.
Expr linearize(llvm::ArrayRef<Expr> indices, llvm::ArrayRef<Expr> shape);
Shape delinearize(Expr position, llvm::ArrayRef<Expr> shape);

/// Reads what `serialize` writes.
std::optional<Expr> parse(llvm::StringRef text);

llvm::raw_ostream &operator<<(llvm::raw_ostream &os, Expr expr);
inline llvm::hash_code hash_value(Expr expr) { return llvm::hash_value(expr.getNode()); }

} // namespace ingot::sym

template <>
struct llvm::DenseMapInfo<ingot::sym::Expr> {
  using Expr = ingot::sym::Expr;
  using Pointer = DenseMapInfo<const void *>;

  static Expr wrap(const void *key) { return Expr(static_cast<const ingot::sym::Node *>(key)); }
  static Expr getEmptyKey() { return wrap(Pointer::getEmptyKey()); }
  static Expr getTombstoneKey() { return wrap(Pointer::getTombstoneKey()); }
  static unsigned getHashValue(Expr expr) { return Pointer::getHashValue(expr.getNode()); }
  static bool isEqual(Expr a, Expr b) { return a == b; }
};

#endif
