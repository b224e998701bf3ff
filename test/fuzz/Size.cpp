// Fuzzes the parser of size expressions, and the simplifier behind it. A formula must have the
// same value whether numbers are put in for its symbols before it is parsed or after, and must
// keep that value through the text of the IR.

#include "ingot/Archive/Formula.h"
#include "ingot/Symbolic/Budget.h"
#include "lib/Archive/Limits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/ErrorHandling.h"

using namespace ingot;
using llvm::StringRef;
using sym::Expr;

namespace {

struct Symbol {
  StringRef name;
  sym::Range range;
  int64_t values[3];
};

constexpr Symbol kSymbols[] = {
    {"s0", {1, 100}, {1, 37, 100}},
    {"s1", {1, sym::kUnbounded}, {1, 4096, 7}},
    {"s2", {0, int64_t{1} << 32}, {0, 3, 70000}},
    {"s3", {2, int64_t{1} << 32}, {2, 65, 1 << 20}},
    {"u0", {-sym::kUnbounded, sym::kUnbounded}, {-5, 0, 12}},
};

std::optional<Expr> parse(StringRef text, llvm::function_ref<Expr(const Symbol &)> meaning) {
  return archive::parseFormula(text, {[&](StringRef name) -> std::optional<Expr> {
                                 for (const Symbol &symbol : kSymbols)
                                   if (symbol.name == name)
                                     return meaning(symbol);
                                 return std::nullopt;
                               }});
}

void check(StringRef text) {
  const std::optional<Expr> formula =
      parse(text, [](const Symbol &symbol) { return Expr::symbol(symbol.name, symbol.range); });
  if (!formula)
    return;
  // Notices an overflow, after which values need not agree.
  sym::Budget budget(archive::kMaxFormulaSteps);
  const std::optional<Expr> reread = sym::parse(formula->serialize());
  for (size_t trial = 0; trial < std::size(kSymbols[0].values); ++trial) {
    const std::optional<Expr> expected =
        parse(text, [&](const Symbol &symbol) { return Expr(symbol.values[trial]); });
    if (!expected)
      continue;
    for (Expr form : {*formula, reread.value_or(*formula)}) {
      auto valueOf = [&](const sym::Atom &leaf) {
        auto isLeaf = [&](const Symbol &symbol) { return symbol.name == leaf.name; };
        return llvm::find_if(kSymbols, isLeaf)->values[trial];
      };
      const Expr value =
          form.substitute([&](const sym::Atom &leaf) { return Expr(valueOf(leaf)); });
      if (!sym::Budget::isExceeded() && (value != *expected || value != form.evaluate(valueOf)))
        llvm::reportFatalInternalError(form.str() + " gives " + value.str() + " in trial " +
                                       llvm::Twine(trial) + ", not " + expected->str());
    }
  }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  check({data, size});
  sym::forgetExpressions();
  return 0;
}
