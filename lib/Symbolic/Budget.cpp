// Arithmetic on expressions that come from a file.

#include "Node.h"

#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace ingot::sym {

static thread_local Budget *innermost = nullptr;

Budget::Budget(int64_t steps) : outer(innermost), left(isExceeded() ? -1 : steps) {
  innermost = this;
}

Budget::~Budget() {
  innermost = outer;
  if (left < 0)
    exceed();
}

void Budget::spend(size_t steps) {
  if (innermost && innermost->left >= 0)
    innermost->left -= static_cast<int64_t>(steps);
}

void Budget::exceed() {
  if (innermost)
    innermost->left = -1;
}

bool Budget::isExceeded() { return innermost && innermost->left < 0; }

uint64_t lengthOf(Expr expr) { return expr.getNode()->length; }
int depthOf(Expr expr) { return expr.getNode()->depth; }

uint64_t magnitudeOf(Expr expr) {
  uint64_t sum = AbsoluteValue(expr.offset());
  for (const Term &term : expr.terms())
    sum = SaturatingAdd<uint64_t>(sum, AbsoluteValue(term.coefficient));
  return sum;
}

bool canMultiply(Expr a, Expr b) {
  return SaturatingMultiply(magnitudeOf(a), magnitudeOf(b)) <= uint64_t{1} << 61;
}

} // namespace ingot::sym
