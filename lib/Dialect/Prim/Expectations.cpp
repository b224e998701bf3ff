#include "ingot/Dialect/Prim/Expectations.h"

#include "ingot/Dialect/Prim/Access.h"

#include "llvm/ADT/StringExtras.h"

using ingot::sym::Expr;

namespace ingot::prim {

static thread_local const ExpectationScope::Handler *current = nullptr;

ExpectationScope::ExpectationScope(Handler handler)
    : handler(std::move(handler)), outer(std::exchange(current, &this->handler)) {}

ExpectationScope::~ExpectationScope() { current = outer; }

bool expect(Expr holds, const llvm::Twine &what) {
  if (current && holds != 1)
    (*current)(holds, what);
  return holds != 0;
}

static Expr orEmpty(Expr holds, Sizes domain) {
  return holds == 1 ? holds : sym::max(holds, sym::isLessEqual(sym::product(domain), 0));
}

void expectEqual(Expr a, Expr b, Sizes domain) {
  if (current && a != b)
    expect(orEmpty(sym::isEqual(a, b), domain), a.str() + " == " + b.str());
}

void expectBroadcast(Sizes source, Sizes domain) {
  if (!current)
    return;
  Expr holds = source.size() <= domain.size();
  for (auto [size, wanted] : llvm::zip(llvm::reverse(source), llvm::reverse(domain)))
    if (size != 1 && size != wanted)
      holds = sym::min(holds, orEmpty(sym::isEqual(size, wanted), domain));
  if (holds != 1)
    expect(holds, "the shape " + spell(source) + " to broadcast to " + spell(domain));
}

void expectWithin(Sizes map, Sizes domain, Sizes source) {
  if (!current)
    return;
  const sym::Shape first(domain.size(), 0);
  const sym::Shape last = llvm::map_to_vector<4>(domain, [](Expr size) { return size - 1; });
  Expr holds = map.size() == source.size();
  for (auto [index, size] : llvm::zip(map, source)) {
    if (sym::provablyLessEqual(0, index) && sym::provablyLess(index, size))
      continue;
    for (const Sizes corner : {Sizes(first), Sizes(last)})
      holds = sym::min(holds, orEmpty(isWithin(applyMap(index, corner)[0], size), domain));
  }
  if (holds != 1)
    expect(holds, "more than the shape " + spell(source) + " to give " + spell(domain));
}

bool isPossibleShape(Sizes shape) {
  double elements = 1;
  for (const Expr size : shape) {
    if (size.range().max < 0)
      return false;
    elements *= static_cast<double>(std::max<int64_t>(size.range().min, 1));
  }
  return elements <= kMostElements;
}

sym::Shape expectPossible(Sizes shape) {
  if (!current || isPossibleShape(shape))
    return sym::Shape(shape);
  expect(0, "a tensor of the shape " + spell(shape) + ", which is negative or too large");
  sym::Shape zeros(shape.size(), 0);
  return zeros;
}

std::string spell(Sizes shape) {
  return "[" + llvm::join(llvm::map_range(shape, std::mem_fn(&Expr::str)), ", ") + "]";
}

} // namespace ingot::prim
