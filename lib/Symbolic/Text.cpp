// Expressions as text: for people, for the IR, and as C.

#include "Node.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::sym {
namespace {

class Printer {
public:
  Printer(function_ref<std::string(const Atom &)> spellLeaf, bool asC)
      : spellLeaf(spellLeaf), asC(asC) {}

  std::string sum(Expr e) {
    std::string text;
    auto append = [&](int64_t coefficient, const std::string &factors) {
      if (!text.empty())
        text += coefficient < 0 ? " - " : " + ";
      else if (coefficient < 0)
        text += "-";
      auto bits = static_cast<uint64_t>(coefficient);
      uint64_t magnitude = coefficient < 0 ? -bits : bits;
      if (magnitude != 1 || factors.empty())
        text += utostr(magnitude) + (factors.empty() ? "" : "*");
      text += factors;
    };
    for (const Term &term : e.terms()) {
      SmallVector<std::string> factors;
      for (const Atom *factor : term.factors)
        factors.push_back(atom(*factor, e.asAtom() != nullptr));
      append(term.coefficient, join(factors, "*"));
    }
    if (e.offset() != 0 || text.empty())
      append(e.offset(), "");
    return text;
  }

private:
  std::string operand(Expr e) {
    if (const Atom *alone = e.asAtom())
      return atom(*alone, false);
    return e.isConstant() && e.offset() >= 0 ? sum(e) : "(" + sum(e) + ")";
  }

  std::string atom(const Atom &atom, bool alone) {
    if (atom.isLeaf())
      return spellLeaf(atom);
    auto call = [&](const char *name) {
      return name + ("(" + sum(atom.lhs)) + ", " + sum(atom.rhs) + ")";
    };
    if (atom.kind == Atom::Min)
      return call(asC ? "min_of" : "min");
    if (atom.kind == Atom::Max)
      return call(asC ? "max_of" : "max");
    bool divides = atom.kind == Atom::FloorDiv;
    if (asC && (atom.rhs.range().min < 1 || !provablyLessEqual(0, atom.lhs)))
      return call(divides ? "floor_div" : "floor_mod");
    const char *sign = !divides ? " % " : asC ? " / " : " // ";
    std::string text = operand(atom.lhs) + sign + operand(atom.rhs);
    return alone ? text : "(" + text + ")";
  }

  function_ref<std::string(const Atom &)> spellLeaf;
  bool asC;
};

class Parser {
public:
  explicit Parser(StringRef text) : text(text) {}

  std::optional<Expr> parseAll() {
    Expr result = sum();
    return ok && text.trim().empty() ? std::optional(result) : std::nullopt;
  }

private:
  bool accept(StringRef token) {
    text = text.ltrim();
    return ok && text.consume_front(token);
  }
  void expect(StringRef token) { ok = accept(token); }

  Expr sum() {
    ok &= ++depth < 200;
    Expr result = accept("-") ? -term() : term();
    while (true) {
      if (accept("+"))
        result = result + term();
      else if (accept("-"))
        result = result - term();
      else
        break;
    }
    --depth;
    return result;
  }

  Expr term() {
    Expr result = factor();
    while (true) {
      if (accept("*"))
        result = result * factor();
      else if (accept("//"))
        result = floorDiv(result, factor());
      else if (accept("%"))
        result = mod(result, factor());
      else
        return result;
    }
  }

  Expr factor() {
    if (accept("(")) {
      Expr inner = sum();
      expect(")");
      return inner;
    }
    if (uint64_t number = 0; !text.consumeInteger(10, number))
      return static_cast<int64_t>(number);
    StringRef name = text.take_while([](char c) { return isAlnum(c) || c == '_'; });
    text = text.drop_front(name.size());
    ok &= !name.empty();
    if ((name == "min" || name == "max") && accept("(")) {
      Expr first = sum();
      expect(",");
      Expr second = sum();
      expect(")");
      return name == "min" ? min(first, second) : max(first, second);
    }
    if (accept("{<")) {
      Expr extent = sum();
      expect("}");
      return Expr::variable(name, extent);
    }
    Range range;
    if (accept("{")) {
      range.min = bound(-kUnbounded);
      expect("..");
      range.max = bound(kUnbounded);
      expect("}");
    }
    return Expr::symbol(name, range);
  }

  int64_t bound(int64_t missing) {
    int64_t value = 0;
    return text.consumeInteger(10, value) ? missing : value;
  }

  StringRef text;
  bool ok = true;
  int depth = 0;
};

std::string nameOf(const Atom &leaf) { return leaf.name.str(); }

std::string declarationOf(const Atom &leaf) {
  if (leaf.kind == Atom::Variable)
    return nameOf(leaf) + "{<" + leaf.lhs.serialize() + "}";
  auto [min, max] = leaf.range;
  if (min == 0 && max == kUnbounded)
    return nameOf(leaf);
  return nameOf(leaf) + "{" + (min == -kUnbounded ? "" : itostr(min)) + ".." +
         (max == kUnbounded ? "" : itostr(max)) + "}";
}

} // namespace

std::string Expr::str() const { return Printer(nameOf, false).sum(*this); }
std::string Expr::serialize() const { return Printer(declarationOf, false).sum(*this); }
std::string Expr::toC(function_ref<std::string(const Atom &)> spell) const {
  return Printer(spell, true).sum(*this);
}

std::optional<Expr> parse(StringRef text) { return Parser(text).parseAll(); }

raw_ostream &operator<<(raw_ostream &os, Expr expr) { return os << expr.str(); }

} // namespace ingot::sym
