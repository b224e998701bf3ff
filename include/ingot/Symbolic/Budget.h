// Arithmetic on expressions that come from a file. A short text can stand for a polynomial of
// billions of terms, or for a number past 64 bits.

#ifndef INGOT_SYMBOLIC_BUDGET_H
#define INGOT_SYMBOLIC_BUDGET_H

#include "ingot/Symbolic/Expr.h"

namespace ingot::sym {

/// Bounds the arithmetic on this thread while it lives. Once it is exceeded, operations return at
/// once and their results mean nothing, so its owner must ask, and then discard them.
///
/// A budget made within another has steps of its own. If it is exceeded, so is the other.
class Budget {
public:
  /// A step is the handling of one term or factor.
  explicit Budget(int64_t steps);
  Budget(const Budget &) = delete;
  Budget &operator=(const Budget &) = delete;
  ~Budget();

  /// These act on the innermost budget, if there is one. A coefficient that overflows exceeds it.
  static void spend(size_t steps);
  static void exceed();
  static bool isExceeded();

private:
  Budget *outer;
  int64_t left;
};

/// The number of terms and atoms in the expression as it is printed.
uint64_t lengthOf(Expr expr);
/// How deeply its atoms nest.
int depthOf(Expr expr);
/// The sum of the absolute values of its offset and coefficients, saturated.
uint64_t magnitudeOf(Expr expr);

/// Frees every expression, for a fuzzer between two inputs. No other thread may have made any.
void forgetExpressions();

} // namespace ingot::sym

#endif
