// Prints the function that turns the shapes of a call's inputs into size symbols, or refuses them.

#include "Stages.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace ingot::shim {
namespace {

/// One dynamic size of an input.
struct Axis {
  size_t input;
  size_t index;
  std::string inputName;
  sym::Expr size;

  std::string actual() const { return formatv("call->inputs[{0}].shape[{1}]", input, index); }
  std::string arguments() const { return formatv("call, {0}, {1}", input, index); }
};

/// Data can ask for any size, and so can an empty input, so a product may wrap around to a small
/// number. This tries in floating point each one that might.
class OverflowGuard {
public:
  void cover(sym::Expr expr) {
    if (!seen.insert(expr).second)
      return;
    for (const sym::Term &term : expr.terms()) {
      for (const sym::Atom *factor : term.factors)
        if (!factor->isLeaf()) {
          cover(factor->lhs);
          cover(factor->rhs);
        }
      if (const sym::Range range = term.expr().range(); range.max > kMost || range.min < -kMost)
        terms.insert(term.expr());
    }
  }

  /// C for `value`, or for `otherwise` if anything that is covered is too large.
  std::string around(sym::Expr value, int otherwise, Speller &spell) const {
    std::string text;
    for (const sym::Expr term : terms) {
      text += formatv("__builtin_fabs({0}.0", term.terms()[0].coefficient);
      for (const sym::Atom *factor : term.terms()[0].factors)
        text += " * (" + spell(factor->self) + ")";
      text += formatv(") > {0}.0 ? {1} :\n      ", kMost, otherwise);
    }
    return text + spell(value);
  }

private:
  /// More than any memory, with room to add thousands.
  static constexpr int64_t kMost = int64_t{1} << 48;
  DenseSet<sym::Expr> seen;
  llvm::SetVector<sym::Expr> terms;
};

class SizesPrinter {
public:
  SizesPrinter(plan::EntryOp entry, Speller &spell, raw_ostream &os)
      : entry(entry), spell(spell), os(os) {
    for (auto [input, info] : llvm::enumerate(describeInputs(entry)))
      for (auto [index, size] : llvm::enumerate(info.shape))
        if (!size.isConstant())
          pending.push_back({input, index, info.name, size});
  }

  void print() {
    // A size that is a symbol alone gives the plainest messages, so those go first.
    llvm::erase_if(pending, [&](const Axis &axis) { return axis.size.asAtom() && solve(axis); });
    for (size_t before = 0; before != pending.size();) {
      before = pending.size();
      llvm::erase_if(pending, [&](const Axis &axis) { return solve(axis); });
    }
    for (const Axis &axis : pending)
      checkSize(axis);
    checkGuards();
    printResults();
  }

private:
  void refuseIf(const std::string &condition, const std::string &refusal) {
    os << formatv("  if ({0})\n    return {1};\n", condition, refusal);
  }

  std::string spellSize(sym::Expr size, int ifTooLarge) {
    OverflowGuard guard;
    if (!size.asAtom() || !size.asAtom()->isLeaf())
      guard.cover(size);
    return guard.around(size, ifTooLarge, spell);
  }

  /// Solves an axis that is linear in its one unknown symbol.
  bool solve(const Axis &axis) {
    const auto unknown = llvm::filter_to_vector(
        axis.size.leaves(), [&](const sym::Atom *leaf) { return !spell.isDefined(*leaf); });
    if (unknown.size() != 1)
      return false;
    const sym::Atom &symbol = *unknown.front();
    const std::optional<sym::Expr> factor = sym::coefficientOf(axis.size, symbol.self);
    if (!factor)
      return false;

    const sym::Expr rest = axis.size - *factor * symbol.self;
    std::string value = axis.actual();
    if (rest != 0)
      value += " - (" + spell(rest) + ")";
    if (*factor != 1)
      value = formatv("floor_div({0}, {1})", value, spell(*factor));
    os << formatv("  const int64_t {0} = {1};\n", Speller::nameOf(symbol), value);
    spell.define(symbol);

    checkRange(axis, symbol, *factor, rest);
    if (*factor != 1)
      refuseIf(formatv("{0} != {1}", axis.actual(), spell(axis.size)),
               formatv("ingot_refuse_form({0}, {1})", axis.arguments(),
                       quote(axis.size.str() + whereClause(axis.size))));
    const std::string place = formatv("axis {0} of '{1}'", axis.index, axis.inputName);
    meanings[symbol.name] = axis.size == symbol.self ? symbol.name.str() + " is " + place
                                                     : axis.size.str() + " is " + place;
    return true;
  }

  /// Expressions are simplified on the strength of their symbols' ranges, so this check is spelled
  /// out here, and comes before any other use of the symbol.
  void checkRange(const Axis &axis, const sym::Atom &symbol, sym::Expr factor, sym::Expr rest) {
    const std::string name = Speller::nameOf(symbol);
    SmallVector<std::string> outside;
    std::string atMin = "0L";
    std::string atMax = "INT64_MAX";
    const bool falling = factor.constant().value_or(0) < 0;
    if (falling)
      std::swap(atMin, atMax);
    if (symbol.range.min != -sym::kUnbounded) {
      outside.push_back(formatv("{0} < {1}", name, symbol.range.min));
      atMin = spell(factor * symbol.range.min + rest);
    }
    if (symbol.range.max != sym::kUnbounded) {
      outside.push_back(formatv("{0} > {1}", name, symbol.range.max));
      atMax = spell(factor * symbol.range.max + rest);
    }
    if (falling)
      std::swap(atMin, atMax);
    if (!outside.empty())
      refuseIf(llvm::join(outside, " || "),
               formatv("ingot_refuse_range({0}, {1}, {2})", axis.arguments(), atMin, atMax));
  }

  /// Says which sizes of the inputs the symbols of `expr` came from.
  std::string whereClause(sym::Expr expr) const {
    SmallVector<StringRef> parts;
    for (const sym::Atom *leaf : expr.leaves())
      if (auto found = meanings.find(leaf->name); found != meanings.end())
        parts.push_back(found->second);
    return parts.empty() ? "" : ", where " + llvm::join(parts, " and ");
  }

  void checkSize(const Axis &axis) {
    const std::string expected = spellSize(axis.size, -1);
    refuseIf(formatv("{0} != ({1})", axis.actual(), expected),
             formatv("ingot_refuse_size({0}, {1}, {2})", axis.arguments(), expected,
                     quote(axis.size.str() + whereClause(axis.size))));
  }

  void checkGuards() {
    if (!entry.getGuardsAttr())
      return;
    for (const DictionaryAttr guard : entry.getGuardsAttr().getAsRange<DictionaryAttr>())
      refuseIf(formatv("({0}) == 0", spell(guard.getAs<prim::ExprAttr>("holds").getValue())),
               formatv("ingot_refuse_guard(call, {0})", quote(guard.getAs<StringAttr>("text"))));
  }

  void printResults() {
    for (auto [index, symbol] : llvm::enumerate(symbolsOf(entry)))
      os << formatv("  call->symbols[{0}] = {1};\n", index, spell(symbol->self));
    // What depends on data is given at its bound, if it has one.
    const plan::DataSizes data(entry);
    size_t next = symbolsOf(entry).size();
    for (const auto &[symbol, definition] : data.all()) {
      const sym::Expr idle = std::clamp<int64_t>(0, symbol.range().min, symbol.range().max);
      spell.define(*symbol.asAtom());
      os << formatv("  const int64_t {0} = {1};\n  call->symbols[{2}] = {3};\n", spell(symbol),
                    spell(sym::max(data.upperBound(symbol).value_or(idle), idle)), next++,
                    spell(idle));
    }
    next = 0;
    for (const TensorInfo &output : describeOutputs(entry)) {
      for (const sym::Expr size : output.shape) {
        std::optional<sym::Expr> bound = data.upperBound(size);
        if (bound && bound != size)
          bound = sym::max(*bound, 0);
        // The runtime takes -1 for a size without a bound, and refuses anything lower.
        os << formatv("  call->output_sizes[{0}] = {1};\n", next++,
                      spellSize(bound.value_or(-1), bound == size ? -2 : -1));
      }
    }
    os << formatv("  call->workspace_bytes = {0};\n", spellWorkspace(entry, spell))
       << "  return INGOT_OK;\n";
  }

  plan::EntryOp entry;
  Speller &spell;
  raw_ostream &os;
  SmallVector<Axis> pending;
  llvm::StringMap<std::string> meanings;
};

} // namespace

std::string spellWorkspace(plan::EntryOp entry, Speller &spell) {
  OverflowGuard guard;
  for (plan::SliceOp slice : entry.getOps<plan::SliceOp>())
    guard.cover(slice.getBytes().value_or(0));
  return guard.around(Workspace(entry).bytes, -1, spell);
}

void printSizes(plan::EntryOp entry, Speller &spell, raw_ostream &os) {
  SizesPrinter(entry, spell, os).print();
}

} // namespace ingot::shim
