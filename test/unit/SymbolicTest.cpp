#include "ingot/Symbolic/Expr.h"

#include <catch2/catch.hpp>

#include <map>
#include <random>

using namespace ingot::sym;

namespace {

Expr read(const char *text) { return parse(text).value(); }

/// An expression beside its value at one point, computed without any simplification.
struct Sample {
  Expr expr;
  int64_t value;
};

class Generator {
public:
  explicit Generator(unsigned seed) : random(seed) {
    for (const char *name : {"s0", "s1"})
      sizes.push_back({Expr::symbol(name, {1, pick(2) ? 9 : kUnbounded}), 1 + pick(9)});
    sizes.push_back({sizes[0].expr + 1, sizes[0].value + 1});
    sizes.push_back({sizes[0].expr * sizes[1].expr, sizes[0].value * sizes[1].value});
    for (int64_t constant : {2, 3, 4, 8, 12, 24})
      sizes.push_back({constant, constant});
    for (const char *name : {"i", "j", "k"}) {
      Sample extent = size();
      indices.push_back({Expr::variable(name, extent.expr), pick(extent.value)});
    }
    for (const auto &samples : {sizes, indices})
      for (const Sample &sample : samples)
        if (const Atom *leaf = sample.expr.asAtom())
          values[leaf->name.str()] = sample.value;
  }

  Sample any(int depth) {
    if (depth == 0)
      return pick(4) ? indices[pick(3)] : size();
    Sample a = any(depth - 1), b = any(pick(depth)), d = size();
    int64_t remainder = (a.value % d.value + d.value) % d.value;
    switch (pick(8)) {
    case 0:
      return {a.expr - b.expr, a.value - b.value};
    case 1:
    case 2:
      return {floorDiv(a.expr, d.expr), (a.value - remainder) / d.value};
    case 3:
    case 4:
      return {mod(a.expr, d.expr), remainder};
    case 5:
      return pick(2) ? Sample{min(a.expr, b.expr), std::min(a.value, b.value)}
                     : Sample{max(a.expr, b.expr), std::max(a.value, b.value)};
    default:
      return {a.expr * d.expr + b.expr, a.value * d.value + b.value};
    }
  }

  int64_t evaluate(Expr e) {
    return e.evaluate([&](const Atom &leaf) { return values.at(leaf.name.str()); });
  }

private:
  int pick(int64_t count) { return static_cast<int>(random() % count); }
  Sample size() { return sizes[pick(static_cast<int64_t>(sizes.size()))]; }

  std::mt19937 random;
  std::vector<Sample> sizes, indices;
  std::map<std::string, int64_t> values;
};

} // namespace

TEST_CASE("sizes cancel") {
  CHECK(read("(a*b*4) // (b*2)").str() == "2*a");
  CHECK(read("(a + 1)*(a - 1) - a*a").str() == "-1");
  CHECK(read("min(s{2..512}, 9223372036854775807)").str() == "s");
  CHECK(read("min(s, s + 1) + max(s{1..}, 1)") == read("s + s{1..}"));
  CHECK(isEqual(read("2*s"), read("s + s")) == 1);
}

TEST_CASE("a size of whole blocks divides exactly") {
  CHECK(read("(n - n % 512) // 512").str() == "n // 512");
  CHECK(read("(n - n % 512 + 512) // (n // 512 + 1)").str() == "512");
  CHECK(read("(n + (7 - n % 7) % 7) % 7").str() == "0");
  for (int64_t n = 0; n < 30; ++n) {
    auto at = [&](const char *text) {
      return read(text).evaluate([&](const Atom &leaf) { return leaf.name == "n" ? n : 4; });
    };
    CHECK(at("(n + (7 - n % 7) % 7) // 7") == (n + 6) / 7);
    CHECK(at("(n - n % 6) // 3") == n / 6 * 2);
    CHECK(at("(n - n % 6) // 4") == n / 6 * 6 / 4);
    CHECK(at("(n*k{1..} - (n % k{1..})*k{1..}) // k{1..}") == n / 4 * 4);
    CHECK(at("(n - n % k{1..} + 1) % k{1..}") == 1);
  }
}

TEST_CASE("a vector's lanes pass through a division") {
  CHECK(read("(8*i{<96} + lane{<8}) // 64").str() == "i // 8");
  CHECK(read("(8*i{<96} + lane{<8}) % 64").str() == "lane + 8*(i % 8)");
}

TEST_CASE("a reshape and its inverse cancel") {
  Expr batch = read("b{1..}"), length = read("n{1..512}"), side = read("h{1..} // 2 + 1");
  for (const Shape &shape : {Shape{4, 128, 12, 64}, Shape{batch, length, 12, 64},
                             Shape{batch, 12, length, length}, Shape{batch, side, side, 3}}) {
    Expr position = Expr::variable("p", product(shape));
    CHECK(linearize(delinearize(position, shape), shape).str() == "p");
    Shape indices;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      indices.push_back(Expr::variable("d" + std::to_string(axis), shape[axis]));
    Shape again = delinearize(linearize(indices, shape), shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      CHECK(again[axis].str() == indices[axis].str());
  }
}

TEST_CASE("C division appears only where it rounds down") {
  auto name = [](const Atom &leaf) { return leaf.name.str(); };
  CHECK(read("3*(s // 4)").toC(name) == "3*(s / 4)");
  CHECK(read("(s - t) // 4").toC(name) == "floor_div(s - t, 4)");
}

TEST_CASE("malformed text is refused") {
  for (const char *text : {"", "s +", "(s", "s{1..", "min(s)", "s t"})
    CHECK(!parse(text));
}

TEST_CASE("simplification keeps values, and proofs are true") {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    Generator generator(seed);
    Sample a = generator.any(4), b = generator.any(2);
    INFO("seed " << seed << ": " << a.expr.serialize() << " and " << b.expr.serialize());
    REQUIRE(generator.evaluate(a.expr) == a.value);
    REQUIRE((a.expr.range().min <= a.value && a.value <= a.expr.range().max));
    REQUIRE(generator.evaluate(isLess(a.expr, b.expr)) == (a.value < b.value));
    REQUIRE(generator.evaluate(parse(a.expr.serialize()).value()) == a.value);
  }
}

TEST_CASE("a product that wraps proves nothing") {
  const Range wide{1, int64_t{1} << 32};
  const Expr a = Expr::symbol("s0", wide), b = Expr::symbol("s1", wide);
  CHECK_FALSE(provablyLessEqual(a * b, 5));
  // The product of the divisors is 2^64 + 2^33 + 1.
  const Expr divisor = (int64_t{1} << 32) + 1;
  const Expr quotient = floorDiv(floorDiv(Expr::symbol("s2"), divisor), divisor);
  CHECK(quotient.evaluate([](const Atom &) { return int64_t{1} << 40; }) == 0);
}
