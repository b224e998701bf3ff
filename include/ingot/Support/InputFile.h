// Files that are mapped rather than read, and so show whatever another program does to them.

#ifndef INGOT_SUPPORT_INPUTFILE_H
#define INGOT_SUPPORT_INPUTFILE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace ingot {

/// The bytes of a file, with no zero after them. Touching some that have since been cut off ends
/// the process with the error of `checkInputs`, and not with SIGBUS.
llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> mapInput(llvm::StringRef path);

/// Fails if a file that is still mapped has been written to or replaced since.
llvm::Error checkInputs();

} // namespace ingot

#endif
