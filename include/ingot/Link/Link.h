// Turns a plan, its compiled kernels and its weights into a library.

#ifndef INGOT_LINK_LINK_H
#define INGOT_LINK_LINK_H

#include "ingot/Target/Shim/Sources.h"

namespace ingot {

/// The value of a weight, or the first value of a state. It may be longer than the global. That of
/// a folded weight need only stay valid until the next is asked for. Any thread may ask for others.
using WeightSource = std::function<llvm::Expected<llvm::ArrayRef<char>>(prim::GlobalOp)>;

struct LinkInputs {
  /// The contents of position-independent object files that define the kernels for the CPU.
  std::vector<std::string> objects;
  std::vector<std::string> flags; ///< For the linker, after all else
  /// For a GPU: the cubin of each of the library's functions. A lazy library has their sources
  /// instead, and then the lists that runtime/lazy/compile.c reads.
  std::vector<std::string> images;
  WeightSource bytesOf;
  /// Whether a weight is left for the file that the library is loaded with.
  std::function<bool(prim::GlobalOp)> isDeferred = [](prim::GlobalOp) { return false; };
  shim::Folds folds;
  WeightStorage storage = WeightStorage::Embedded;
};

/// Where the external weights of the library at `path` go.
std::string weightsPath(llvm::StringRef path);

/// Writes the library to `path`, and its header and any external weights beside it. None
/// appears until all are complete. A path that ends in ".a" makes a static library. Uses the C
/// compiler that $INGOT_CC names, or else `cc`.
llvm::Error linkLibrary(const shim::Library &library, const LinkInputs &inputs,
                        llvm::StringRef path);

} // namespace ingot

#endif
