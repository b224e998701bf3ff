// Messages about an archive. Each continues a sentence that `Archive::blame` begins with its path.

#ifndef INGOT_LIB_ARCHIVE_ERRORS_H
#define INGOT_LIB_ARCHIVE_ERRORS_H

#include "ingot/Support/Error.h"

namespace ingot::archive {

inline llvm::Error badInput(const llvm::Twine &text) { return makeError(Fault::BadInput, text); }
inline llvm::Error damaged(const llvm::Twine &cause) { return badInput("is damaged: " + cause); }
constexpr llvm::StringLiteral kLimitsNote = "docs/limits.md lists the limits";
/// The cause to give when a `sym::Budget` is exceeded.
constexpr llvm::StringLiteral kExcessiveFormula =
    "a size or a guard is too long, too intricate or too large a number";
inline llvm::Error pastLimit(const llvm::Twine &cause) {
  return badInput("is past a limit: " + cause + "\n  note: " + kLimitsNote);
}
inline llvm::Error unsupported(const llvm::Twine &text) {
  return makeError(Fault::Unsupported, text);
}

} // namespace ingot::archive

#endif
