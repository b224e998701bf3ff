// A recursive-descent parser for Python's arithmetic, over fractions of symbolic integers.

#include "ingot/Archive/Formula.h"

#include "Limits.h"
#include "ingot/Symbolic/Budget.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace llvm;

namespace ingot::archive {
namespace {

using sym::Expr;

/// Python's floats, as far as they are exact: `int(s * 1.5)` is `3*s // 2`.
struct Fraction {
  Expr top;
  /// Never negative.
  Expr bottom = 1;
  /// A float such as 0.3, which only nearly is this fraction, and its product with an integer.
  enum { Exact, Factor, Product } nearly = Exact;
  /// It is 1 or 0, whatever its range suggests.
  bool isCondition = false;

  bool isInteger() const { return bottom == 1; }
  /// Python has rounded it. It can still be truncated or compared, but further arithmetic could
  /// carry that error across an integer.
  bool isRounded() const { return !bottom.isConstant() || !isPowerOf2_64(*bottom.constant()); }
  /// The end of an open slice, or sympy's infinity: beyond any size, and too large to add to.
  bool isHuge() const { return top.isConstant() && sym::magnitudeOf(top) > (uint64_t{1} << 62); }
  /// Which infinity it stands for, if either.
  int infinity() const { return !isHuge() ? 0 : top.offset() < 0 ? -1 : 1; }
};
using Result = std::optional<Fraction>;

Fraction condition(Expr holds) { return {holds, 1, Fraction::Exact, true}; }

/// Every result passes through here, so no operand is past a limit.
Result withinLimits(Result result) {
  if (result)
    for (Expr part : {result->top, result->bottom})
      if (sym::lengthOf(part) > kMaxFormulaLength || sym::depthOf(part) > kMaxFormulaDepth)
        sym::Budget::exceed();
  return sym::Budget::isExceeded() ? std::nullopt : result;
}

Result fromDouble(double value) {
  for (int64_t bottom = 1; bottom <= 4096 && std::abs(value) < 0x1p40; bottom *= 2)
    if (double top = value * static_cast<double>(bottom); top == std::trunc(top))
      return Fraction{static_cast<int64_t>(top), bottom};
  // Within 2^-54 of a fraction, a product that should be whole is rounded to just that. So it is
  // with 0.3, but not with 0.7: 0.7 * 90 is below 63.
  for (int64_t bottom = 3; bottom <= 1000 && std::abs(value) < 0x1p10; ++bottom) {
    const double top = std::round(value * static_cast<double>(bottom));
    if (top != 0 &&
        std::abs(std::fma(value, static_cast<double>(bottom), -top)) <= std::abs(top) * 0x1p-54)
      return Fraction{static_cast<int64_t>(top), bottom, Fraction::Factor};
  }
  return std::nullopt;
}

Expr less(Fraction a, Fraction b) {
  if (a.isHuge() || b.isHuge())
    return a.infinity() < b.infinity() ? 1 : 0;
  return sym::isLess(a.top * b.bottom, b.top * a.bottom);
}
Expr equal(Fraction a, Fraction b) { return (1 - less(a, b)) * (1 - less(b, a)); }

Expr truth(Fraction a) {
  sym::Range range = a.top.range();
  return a.isCondition || (range.min >= 0 && range.max <= 1) ? a.top : 1 - equal(a, {0});
}

Result divide(Fraction a, Fraction b) {
  if (b.top.constant().value_or(0) < 0)
    return Fraction{-a.top * b.bottom, -b.top * a.bottom};
  if (b.top == 0 || !sym::provablyLessEqual(0, b.top))
    return std::nullopt;
  return Fraction{a.top * b.bottom, b.top * a.bottom};
}

Result power(Fraction base, Fraction exponent) {
  std::optional<int64_t> count = exponent.top.constant();
  if (!exponent.isInteger() || !count || *count < -16 || *count > 16)
    return std::nullopt;
  Fraction result{1};
  for (int64_t i = 0; i < std::abs(*count); ++i)
    result = {result.top * base.top, result.bottom * base.bottom};
  return *count < 0 ? divide({1}, result) : result;
}

/// The name by which `unary` and `binary` know a function of sympy, torch or Python.
StringRef canonicalName(StringRef name) {
  for (StringRef prefix : {"math.", "torch.", "sym_"})
    name.consume_front(prefix);
  return StringSwitch<StringRef>(name)
      .Case("Add", "+")
      .Case("Mul", "*")
      .Cases({"IntTrueDiv", "FloatTrueDiv", "Rational"}, "/")
      .Cases({"FloorDiv", "CleanDiv"}, "//")
      .Cases({"Mod", "PythonMod"}, "%")
      .Cases({"Pow", "PowByNatural", "FloatPow"}, "**")
      .Case("Max", "max")
      .Case("Min", "min")
      .Case("And", "and")
      .Case("Or", "or")
      .Case("Not", "not")
      .Cases({"Equality", "Eq"}, "==")
      .Cases({"Unequality", "Ne"}, "!=")
      .Case("StrictLessThan", "<")
      .Case("StrictGreaterThan", ">")
      .Case("LessThan", "<=")
      .Case("GreaterThan", ">=")
      .Cases({"Integer", "Float", "ToFloat", "Identity"}, "float")
      .Cases({"TruncToInt", "TruncToFloat", "int"}, "trunc")
      .Case("FloorToInt", "floor")
      .Cases({"CeilToInt", "ceiling"}, "ceil")
      .Case("Abs", "abs")
      .Default(name);
}

Result unary(StringRef function, Fraction a) {
  auto floorOf = [&](Expr top) { return sym::floorDiv(top, a.bottom); };
  if (function == "float" || (a.isInteger() && is_contained({"floor", "ceil", "trunc"}, function)))
    return a;
  if (function == "not")
    return condition(1 - truth(a));
  if (function == "-")
    return Fraction{-a.top, a.bottom, a.nearly};
  if (function == "abs")
    return Fraction{sym::max(a.top, -a.top), a.bottom, a.nearly};
  if (function == "floor")
    return Fraction{floorOf(a.top)};
  if (function == "ceil")
    return Fraction{floorOf(a.top + a.bottom - 1)};
  if (function == "trunc")
    return Fraction{floorOf(sym::max(a.top, 0)) - floorOf(sym::max(-a.top, 0))};
  return std::nullopt;
}

std::optional<Expr> compare(StringRef op, Fraction a, Fraction b) {
  if (op == "<" || op == ">=")
    return op == "<" ? less(a, b) : 1 - less(a, b);
  if (op == ">" || op == "<=")
    return op == ">" ? less(b, a) : 1 - less(b, a);
  if (op == "==" || op == "!=")
    return op == "==" ? equal(a, b) : 1 - equal(a, b);
  if (op == "and" || op == "or")
    return op == "and" ? sym::min(truth(a), truth(b)) : sym::max(truth(a), truth(b));
  return std::nullopt;
}

Result compute(StringRef op, Fraction a, Fraction b) {
  if (a.isRounded() && b.isRounded() &&
      (a.nearly != Fraction::Exact || b.nearly != Fraction::Exact))
    return std::nullopt;
  if (std::optional<Expr> holds = compare(op, a, b))
    return condition(*holds);
  if (a.isHuge() || b.isHuge()) {
    if (op != "min" && op != "max")
      return std::nullopt;
    return (a.infinity() > b.infinity()) == (op == "max") ? a : b;
  }
  if (op == "*" && ((a.nearly == Fraction::Factor && b.isInteger()) ||
                    (b.nearly == Fraction::Factor && a.isInteger())))
    return Fraction{a.top * b.top, a.bottom * b.bottom, Fraction::Product};
  if (a.isRounded() || b.isRounded())
    return std::nullopt;
  Expr left = a.top * b.bottom, right = b.top * a.bottom, common = a.bottom * b.bottom;
  if (op == "+" || op == "-")
    return Fraction{op == "+" ? left + right : left - right, common};
  if (op == "min" || op == "max")
    return Fraction{op == "min" ? sym::min(left, right) : sym::max(left, right), common};
  if (op == "*")
    return Fraction{a.top * b.top, common};
  if (op == "/")
    return divide(a, b);
  if (op == "**")
    return power(a, b);
  if (right == 0)
    return std::nullopt;
  if (op == "//")
    return Fraction{sym::floorDiv(left, right)};
  if (op == "%")
    return Fraction{sym::mod(left, right), common};
  if (op == "CeilDiv")
    return Fraction{-sym::floorDiv(-left, right)};
  return std::nullopt;
}

Result binary(StringRef op, Fraction a, Fraction b) {
  Result result = compute(op, a, b);
  // It would pass for infinity.
  if (result && result->isHuge() && !a.isHuge() && !b.isHuge())
    sym::Budget::exceed();
  return withinLimits(result);
}

Result call(StringRef function, ArrayRef<Fraction> arguments) {
  if (arguments.size() == 1)
    return unary(function, arguments[0]);
  if (function == "ModularIndexing" && arguments.size() == 3) {
    Result quotient = binary("//", arguments[0], arguments[1]);
    return quotient ? binary("%", *quotient, arguments[2]) : std::nullopt;
  }
  if (arguments.empty())
    return std::nullopt;
  Result result = arguments[0];
  for (Fraction next : arguments.drop_front())
    result = result ? binary(function, *result, next) : std::nullopt;
  return result;
}

class Parser {
public:
  Parser(StringRef text, const FormulaNames &names) : rest(text), names(names) {}

  std::optional<Expr> parse() {
    Result result = parseLevel(0);
    if (!result || !rest.trim().empty())
      return std::nullopt;
    std::optional<Expr> whole = sym::exactDiv(result->top, result->bottom);
    return whole && withinLimits(Fraction{*whole}) ? whole : std::nullopt;
  }

private:
  static bool isNameChar(char c) { return isAlnum(c) || c == '_'; }

  bool accept(StringRef token) {
    rest = rest.ltrim();
    bool splitsName =
        isNameChar(token.back()) && rest.size() > token.size() && isNameChar(rest[token.size()]);
    return !splitsName && rest.consume_front(token);
  }
  StringRef take(function_ref<bool(char)> belongs) {
    StringRef taken = rest.ltrim().take_while(belongs);
    rest = rest.ltrim().drop_front(taken.size());
    return taken;
  }
  /// A string as Python's `repr` writes it, unless it has a character by number.
  std::optional<std::string> acceptString() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    if (!quote)
      return std::nullopt;
    static constexpr StringLiteral kEscapes = "\\'\"nrt", kMeanings = "\\'\"\n\r\t";
    std::string text;
    for (; !rest.empty() && rest.front() != quote; rest = rest.drop_front()) {
      const size_t escape =
          rest.size() > 1 && rest.front() == '\\' ? kEscapes.find(rest[1]) : StringRef::npos;
      if (escape != StringRef::npos)
        rest = rest.drop_front();
      text += escape == StringRef::npos ? rest.front() : kMeanings[escape];
    }
    rest = rest.substr(1);
    return text;
  }

  Result parseLevel(unsigned level);
  Result parseFactor();
  Result parsePrimary();
  Result parseCall(StringRef function);
  Result parseInput();
  static Result parseNumber(StringRef text);

  StringRef rest;
  const FormulaNames &names;
  int depth = 0;
};

Result Parser::parseLevel(unsigned level) {
  // From the loosest binding; within a level, longer operators come before their prefixes.
  static const SmallVector<StringRef> levels[] = {
      {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">"}, {"+", "-"}, {"*", "//", "/", "%"}};
  constexpr unsigned comparisons = 2;
  if (level == std::size(levels))
    return parseFactor();
  bool negated = level == comparisons && accept("not");
  Result left = parseLevel(level + 1);
  while (left) {
    const StringRef *op = find_if(levels[level], [&](StringRef token) { return accept(token); });
    if (op == levels[level].end())
      break;
    Result right = parseLevel(level + 1);
    left = right ? binary(*op, *left, *right) : std::nullopt;
    // `a < b < c` does not mean `(a < b) < c`; stopping here leaves it unparsed.
    if (level == comparisons)
      break;
  }
  return left && negated ? unary("not", *left) : left;
}

Result Parser::parseFactor() {
  if (depth == kMaxFormulaDepth) {
    sym::Budget::exceed();
    return std::nullopt;
  }
  ++depth;
  bool negated = accept("-");
  Result result = negated ? parseFactor() : parsePrimary();
  if (result && negated) {
    result = unary("-", *result);
  } else if (result && accept("**")) {
    Result exponent = parseFactor();
    result = exponent ? binary("**", *result, *exponent) : std::nullopt;
  }
  --depth;
  return withinLimits(result);
}

Result Parser::parseNumber(StringRef text) {
  if (int64_t integer = 0; !text.getAsInteger(10, integer))
    return Fraction{integer};
  if (!text.empty() && all_of(text, isDigit))
    return Fraction{sym::kUnbounded};
  double real = 0;
  return text.getAsDouble(real) ? std::nullopt : fromDouble(real);
}

Result Parser::parsePrimary() {
  if (accept("(")) {
    Result inner = parseLevel(0);
    return accept(")") ? inner : std::nullopt;
  }
  if (std::optional<std::string> text = acceptString())
    return parseNumber(*text);
  if (accept("L"))
    return parseInput();
  StringRef name = take([](char c) { return isNameChar(c) || c == '.'; });
  if (name.empty())
    return std::nullopt;
  if (isDigit(name.front()))
    return parseNumber(name);
  if (name.equals_insensitive("true") || name.equals_insensitive("false"))
    return Fraction{name.equals_insensitive("true") ? 1 : 0};
  if (name == "int_oo" || name == "oo")
    return Fraction{sym::kUnbounded};
  std::string quoted;
  if (accept("(")) {
    if (name != "Symbol")
      return parseCall(canonicalName(name));
    quoted = acceptString().value_or("");
    name = quoted;
    rest = rest.split(')').second;
  }
  std::optional<Expr> symbol = names.symbol(name);
  return symbol ? Result({*symbol}) : std::nullopt;
}

Result Parser::parseCall(StringRef function) {
  SmallVector<Fraction, 2> arguments;
  do {
    if (accept("precision=")) {
      take(isDigit);
      continue;
    }
    Result argument = parseLevel(0);
    if (!argument)
      return std::nullopt;
    arguments.push_back(*argument);
  } while (accept(","));
  return accept(")") ? call(function, arguments) : std::nullopt;
}

Result Parser::parseInput() {
  SmallVector<std::string> path;
  std::optional<int64_t> axis;
  while (!axis) {
    if (accept(".size()[") || accept(".shape[")) {
      if (take(isDigit).getAsInteger(10, axis.emplace()) || !accept("]"))
        return std::nullopt;
    } else if (accept(".")) {
      path.push_back(take(isNameChar).str());
    } else if (accept("[")) {
      std::optional<std::string> key = acceptString();
      path.push_back(key ? *key : take([](char c) { return c != ']'; }).str());
      if (!accept("]"))
        return std::nullopt;
    } else {
      break;
    }
  }
  std::optional<Expr> value = names.input ? names.input(path, axis) : std::nullopt;
  return value ? Result({*value}) : std::nullopt;
}

} // namespace

std::optional<Expr> parseFormula(StringRef text, const FormulaNames &names) {
  sym::Budget budget(kMaxFormulaSteps);
  if (text.size() <= kMaxFormulaBytes)
    return Parser(text, names).parse();
  sym::Budget::exceed();
  return std::nullopt;
}

} // namespace ingot::archive
