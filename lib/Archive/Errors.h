// Messages about an archive. Each continues a sentence that `Archive::blame` begins with its path.

#ifndef INGOT_LIB_ARCHIVE_ERRORS_H
#define INGOT_LIB_ARCHIVE_ERRORS_H

#include "ingot/Support/Error.h"

namespace ingot::archive {

inline llvm::Error badInput(const llvm::Twine &text) { return makeError(Fault::BadInput, text); }
inline llvm::Error damaged(const llvm::Twine &cause) { return badInput("is damaged: " + cause); }
inline llvm::Error unsupported(const llvm::Twine &text) {
  return makeError(Fault::Unsupported, text);
}

} // namespace ingot::archive

#endif
