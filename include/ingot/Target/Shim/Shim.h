// Prints a module of planned entries as the three texts of a library: the C shim that the runtime
// calls, the header for its users, and its metadata.

#ifndef INGOT_TARGET_SHIM_SHIM_H
#define INGOT_TARGET_SHIM_SHIM_H

#include "ingot/Dialect/Plan/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Error.h"

namespace ingot::shim {

/// The prefix of the symbols of the library at `path`: its stem, less "lib", as an identifier.
std::string modelName(llvm::StringRef path);
/// Where the header of the library at `path` goes: "out/libM.so" gives "out/M.h".
std::string headerPath(llvm::StringRef path);

/// What the shim and the data beside it must agree on.
struct Library {
  /// `module` has been through memory planning. `name` is an identifier, and `target` is "cpu" or
  /// a GPU such as "sm_90a".
  Library(mlir::ModuleOp module, llvm::StringRef name, llvm::StringRef target);

  struct Storage {
    prim::GlobalOp global;
    int64_t offset; ///< In the model's weights, or in a context's state
    int64_t bytes;
  };

  bool isCuda() const { return target != "cpu"; }

  mlir::ModuleOp module;
  std::string name;
  std::string target;
  llvm::SmallVector<plan::EntryOp> entries;
  /// By symbol. Weights are in order of first use, and those that nothing uses are left out.
  llvm::MapVector<llvm::StringRef, Storage> weights, states;
  int64_t weightBytes = 0;
  int64_t stateBytes = 0;
  /// The symbols of kernels and epilogues in order of first use, with the most shared memory that
  /// any launch of each asks for.
  llvm::MapVector<llvm::StringRef, int64_t> functions;
};

/// Fails if a size symbol cannot be solved from the shapes of the inputs.
llvm::Expected<std::string> printShim(const Library &library);

/// `interface` is the text of ingot.h, which the header carries so that it stands alone.
std::string printHeader(const Library &library, llvm::StringRef interface);

/// See docs/library-format.md.
std::string printMetadata(const Library &library);

} // namespace ingot::shim

#endif
