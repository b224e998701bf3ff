// What the builders of Tensor.h take for granted about sizes. Between passes that holds by
// construction, but the sizes in an archive are only claims.

#ifndef INGOT_DIALECT_PRIM_EXPECTATIONS_H
#define INGOT_DIALECT_PRIM_EXPECTATIONS_H

#include "ingot/Dialect/Prim/Tensor.h"

#include <functional>

namespace ingot::prim {

/// No tensor is larger, so that positions and byte counts stay far from overflow.
constexpr int64_t kMostElements = int64_t{1} << 48;

/// While one of these lives, it is told each expectation on its thread that is not known to hold,
/// as a condition on sizes and a phrase that follows "needs". A builder whose expectation fails
/// still returns a tensor of the rank that was asked for.
class ExpectationScope {
public:
  using Handler = std::function<void(sym::Expr holds, const llvm::Twine &what)>;

  explicit ExpectationScope(Handler handler);
  ExpectationScope(const ExpectationScope &) = delete;
  ExpectationScope &operator=(const ExpectationScope &) = delete;
  ~ExpectationScope();

private:
  Handler handler;
  const Handler *outer;
};

/// Returns false if `holds` is always zero.
bool expect(sym::Expr holds, const llvm::Twine &what);

/// These ask nothing at sizes for which `domain` is empty.
void expectEqual(sym::Expr a, sym::Expr b, Sizes domain);
void expectBroadcast(Sizes source, Sizes domain);
/// `map` is tried at the first and last element of `domain`, which is exact for indices that are
/// monotonic, or are remainders by the size that they index.
void expectWithin(Sizes map, Sizes domain, Sizes source);

/// Whether no size is always negative, and some sizes give at most `kMostElements`.
bool isPossibleShape(Sizes shape);
/// `shape` if it is possible. Otherwise that is an expectation that fails, and this gives zeros.
sym::Shape expectPossible(Sizes shape);

/// "[2, s0]", for messages.
std::string spell(Sizes shape);

} // namespace ingot::prim

#endif
