// The interned form of an expression, shared by the files of this library.

#ifndef INGOT_LIB_SYMBOLIC_NODE_H
#define INGOT_LIB_SYMBOLIC_NODE_H

#include "ingot/Symbolic/Budget.h"

namespace ingot::sym {

struct Node {
  int64_t offset;
  /// In descending graded order, with no two alike and no coefficient 0.
  llvm::ArrayRef<Term> terms;
  llvm::ArrayRef<const Atom *> leaves;
  Range range;
  uint64_t length = 1;
  int depth = 0;
};

/// A total order that depends on structure alone, so that output never depends on addresses.
int compare(const Atom *a, const Atom *b);
int compare(Expr a, Expr b);

/// Sorts and merges terms whose factors are already in order, and nothing more.
Expr makeSum(int64_t offset, llvm::SmallVector<Term, 8> terms);
/// An operation as it stands, or a constant if its range holds one value.
Expr makeAtom(Atom::Kind kind, Expr lhs, Expr rhs);
/// The operation, simplified.
Expr applyOperation(Atom::Kind kind, Expr lhs, Expr rhs);

/// `a + scale*b`, without `recombine`.
Expr addScaled(Expr a, Expr b, int64_t scale);
/// Joins the quotient and remainder of one division, where a sum holds both.
Expr recombine(Expr sum);
/// `term` with one occurrence of `factor` left out.
Expr without(const Term &term, const Atom *factor);

/// Whether `a * b` is sure not to wrap, with room to add two more such. A rewrite or a proof that
/// relied on a wrapped product would be wrong.
bool canMultiply(Expr a, Expr b);

/// Each empties this thread's memory of earlier results.
void forgetProofs();
void forgetDivisions();

int64_t floorDivide(int64_t a, int64_t b);
int64_t floorModulo(int64_t a, int64_t b);

Range rangeOfSum(int64_t offset, llvm::ArrayRef<Term> terms);
Range rangeOfOperation(Atom::Kind kind, Range lhs, Range rhs);

} // namespace ingot::sym

#endif
