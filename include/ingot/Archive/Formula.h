// Reads the three ways in which an archive writes arithmetic on sizes:
//
//   sympy's srepr     Mul(Integer(2), Symbol('s77', positive=True, integer=True))
//   range keys        2*s77 + 1
//   guards            L['x'].size()[0] // 2 != 7
//
// All three are Python expressions, so one parser takes them. It evaluates nothing but arithmetic.

#ifndef INGOT_ARCHIVE_FORMULA_H
#define INGOT_ARCHIVE_FORMULA_H

#include "ingot/Symbolic/Expr.h"

namespace ingot::archive {

struct FormulaNames {
  /// Gives nothing for a symbol whose value depends on data.
  llvm::function_ref<std::optional<sym::Expr>(llvm::StringRef)> symbol;
  /// The value of `L['x'].a[1].size()[0]`, given {"x", "a", "1"} and axis 0. An integer input has
  /// no axis. May be null.
  llvm::function_ref<std::optional<sym::Expr>(llvm::ArrayRef<std::string>, std::optional<int64_t>)>
      input = nullptr;
};

/// A condition gives 1 or 0. Gives nothing if the text is malformed, or if its value cannot be
/// computed exactly in integers. A formula that is past a limit also exceeds the `sym::Budget` of
/// the caller.
std::optional<sym::Expr> parseFormula(llvm::StringRef text, const FormulaNames &names);

} // namespace ingot::archive

#endif
