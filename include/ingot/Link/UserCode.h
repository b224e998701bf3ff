// Compiles code that users link into a library, with the C compiler that links it.

#ifndef INGOT_LINK_USERCODE_H
#define INGOT_LINK_USERCODE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace ingot {

/// What the linker needs in order to resolve the symbols of custom operators.
struct UserCode {
  std::vector<std::string> objects; ///< The contents of object files
  std::vector<std::string> flags;
  std::vector<std::string> files; ///< All that were read for it
};

/// Adds the object code of a source, or an object file as it is. A source may include ingot/op.h.
llvm::Error addUserFile(UserCode &code, const std::string &path, llvm::ArrayRef<std::string> flags);
llvm::Error addGeneratedC(UserCode &code, llvm::StringRef text);

} // namespace ingot

#endif
