// Turns a plan, its compiled kernels and its weights into a shared library.

#ifndef INGOT_LINK_LINK_H
#define INGOT_LINK_LINK_H

#include "ingot/Target/Shim/Shim.h"

namespace ingot {

struct LinkInputs {
  /// For a CPU: the contents of position-independent object files that define the kernels.
  std::vector<std::string> objects;
  std::vector<std::string> flags; ///< For the linker, after all else
  /// For a GPU: the cubin of each of the library's functions. A lazy library has their sources
  /// instead, and then the lists that runtime/lazy/compile.c reads.
  std::vector<std::string> images;
  /// The value of a weight, or the first value of a state. It is asked for once, may be longer
  /// than the global, and need only stay valid until the next is asked for.
  std::function<llvm::Expected<llvm::ArrayRef<char>>(prim::GlobalOp)> bytesOf;
};

/// Writes the library to `path`, and its header beside it, each atomically. Uses the C compiler
/// that $INGOT_CC names, or else `cc`.
llvm::Error linkLibrary(const shim::Library &library, const LinkInputs &inputs,
                        llvm::StringRef path);

} // namespace ingot

#endif
