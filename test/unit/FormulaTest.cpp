// The parser of sizes, range keys and guards.

#include "ingot/Archive/Formula.h"
#include "ingot/Symbolic/Budget.h"

#include "llvm/ADT/StringExtras.h"

#include <catch2/catch.hpp>

#include <cmath>

using namespace ingot;
using sym::Expr;

namespace {

const Expr s0 = Expr::symbol("s0", {1, 100});

/// The input `L['x']['k'][1]` has s0 rows.
std::optional<Expr> parse(llvm::StringRef text) {
  auto symbol = [](llvm::StringRef name) {
    return name == "s0" ? std::optional(s0) : std::nullopt;
  };
  auto input = [](llvm::ArrayRef<std::string> path, std::optional<int64_t> axis) {
    return llvm::join(path, "/") == "x/k/1" && axis == 0 ? std::optional(s0) : std::nullopt;
  };
  return archive::parseFormula(text, {symbol, input});
}

void checkValues(llvm::StringRef text, llvm::function_ref<int64_t(int64_t)> expected) {
  INFO(text.str());
  std::optional<Expr> parsed = parse(text);
  REQUIRE(parsed);
  for (int64_t s = 1; s <= 100; ++s)
    REQUIRE(parsed->evaluate([&](const sym::Atom &) { return s; }) == expected(s));
}

} // namespace

TEST_CASE("all three spellings give one expression") {
  CHECK(parse("Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))") ==
        2 * s0 - 1);
  CHECK(parse("2*s0 - 1") == 2 * s0 - 1);
  CHECK(parse("(-1) + 2*L['x'].k[1].size()[0]") == 2 * s0 - 1);
  CHECK(parse("Pow(Symbol('s0'), Integer(2))") == s0 * s0);
}

TEST_CASE("operators bind as in Python") {
  checkValues("1 + s0 // 3 * 2 - s0 % 4", [](int64_t s) { return 1 + s / 3 * 2 - s % 4; });
  checkValues("-s0**2", [](int64_t s) { return -s * s; });
  checkValues("not s0 > 5 and s0 != 2 or s0 == 9",
              [](int64_t s) { return (s <= 5 && s != 2) || s == 9; });
}

TEST_CASE("sympy's GreaterThan and LessThan include equality") {
  checkValues("GreaterThan(s0, Integer(7))", [](int64_t s) { return s >= 7; });
  checkValues("LessThan(s0, Integer(7))", [](int64_t s) { return s <= 7; });
  checkValues("StrictLessThan(s0, Integer(7))", [](int64_t s) { return s < 7; });
}

TEST_CASE("floats are taken where they are exact") {
  checkValues("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(s0)))",
              [](int64_t s) { return s * 3 / 2; });
  checkValues("math.ceil(s0 / 3)", [](int64_t s) { return (s + 2) / 3; });
  checkValues("math.trunc((7 - s0) / 2)", [](int64_t s) { return (7 - s) / 2; });
  CHECK_FALSE(parse("math.trunc(0.29 * s0)"));
  CHECK_FALSE(parse("math.trunc(s0 / 49 * 49)"));
  CHECK_FALSE(parse("s0 / 2"));
}

TEST_CASE("the end of an open slice does not overflow") {
  CHECK(parse("Min(Integer(9223372036854775807), s0)") == s0);
  CHECK(parse("s0 != 9223372036854775807") == Expr(1));
  CHECK(parse("Max(-int_oo, s0)") == s0);
  CHECK(parse("-9223372036854775807 < s0 - 50") == Expr(1));
}

TEST_CASE("a long condition stays short") {
  std::string text = "s0 != 1";
  for (int excluded = 3; excluded < 60; excluded += 2)
    text += " and s0 != " + std::to_string(excluded);
  checkValues(text, [](int64_t s) { return s % 2 == 0 || s > 60; });
}

TEST_CASE("a formula past a limit exceeds the caller's budget, and a malformed one does not") {
  auto exceeds = [](llvm::StringRef text) {
    sym::Budget budget(1);
    return !parse(text) && sym::Budget::isExceeded();
  };
  CHECK(exceeds("s0 * 4294967296 * 4294967296"));
  CHECK(exceeds("2147483648 * 2147483649"));
  CHECK(exceeds("(s0 % 3 + s0 % 5 + s0 % 7 + s0 % 11 + s0 % 13 + s0 % 17 + s0 % 19)**16"));
  CHECK(exceeds(std::string(300, '(')));
  CHECK_FALSE(exceeds("s0 +"));
  CHECK_FALSE(exceeds("s0 // 0"));
}

TEST_CASE("anything else is refused") {
  for (const char *text : {"", "s0 +", "(s0", "Symbol('u0')", "sqrt(s0)", "1 < s0 < 3",
                           "L['y'].size()[0]", "__import__('os')"})
    CHECK_FALSE(parse(text));
  CHECK_FALSE(parse(std::string(100000, '(')));
}

TEST_CASE("a decimal factor is either refused or rounds as Python's does") {
  for (int hundredths = 1; hundredths < 200; ++hundredths) {
    const double factor = hundredths / 100.0;
    const std::string product = "(" + std::to_string(factor) + " * s0)";
    if (!parse("math.trunc" + product))
      continue;
    auto scaled = [&](int64_t s) { return factor * static_cast<double>(s); };
    checkValues("math.trunc" + product,
                [&](int64_t s) { return std::llround(std::trunc(scaled(s))); });
    checkValues("math.ceil" + product,
                [&](int64_t s) { return std::llround(std::ceil(scaled(s))); });
  }
  CHECK(parse("math.trunc(0.3 * s0)"));
  CHECK_FALSE(parse("math.trunc(0.7 * s0)"));
  CHECK_FALSE(parse("math.trunc(0.3 * s0 * s0)"));
  CHECK_FALSE(parse("0.1 * s0 == 0.3"));
}
