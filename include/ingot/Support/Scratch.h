// Memory for things that may be as large as a model's weights.

#ifndef INGOT_SUPPORT_SCRATCH_H
#define INGOT_SUPPORT_SCRATCH_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace ingot {

/// Uninitialized, and aligned to 256 bytes. All such buffers together take at most 256 MiB of the
/// heap, tiny ones aside. The others are nameless files in $TMPDIR, or else /var/tmp, whose pages
/// the system can take back. Safe to call from several threads.
llvm::Expected<std::unique_ptr<llvm::WritableMemoryBuffer>> allocateScratch(size_t bytes);

} // namespace ingot

#endif
