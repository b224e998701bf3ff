// Errors that reach the user, each with the exit status it stands for.

#ifndef INGOT_SUPPORT_ERROR_H
#define INGOT_SUPPORT_ERROR_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

namespace ingot {

/// Whose fault a failure is. The values are the command's exit statuses.
enum class Fault { BadInput = 2, Unsupported = 3, Environment = 4 };

class UserError : public llvm::ErrorInfo<UserError> {
public:
  static char ID;

  UserError(Fault fault, std::string text) : fault(fault), text(std::move(text)) {}
  void log(llvm::raw_ostream &os) const override { os << text; }
  std::error_code convertToErrorCode() const override { return llvm::inconvertibleErrorCode(); }

  Fault fault;
  /// One or more lines. Those that point into the model start with "file:line: error: ".
  std::string text;
};

inline llvm::Error makeError(Fault fault, const llvm::Twine &text) {
  return llvm::make_error<UserError>(fault, text.str());
}

} // namespace ingot

#endif
