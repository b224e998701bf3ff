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

/// On a `prim.global`: a name for its value. Targets share the weights that are equal in this, or
/// without it in their symbols.
constexpr llvm::StringLiteral kContentsAttribute = "ingot.contents";

struct Sources;

/// What the shim and the data beside it must agree on.
struct Library {
  /// Each module has been through memory planning, and is the same model for another target. Only
  /// GPU targets can share a library. `name` is an identifier.
  Library(llvm::ArrayRef<mlir::ModuleOp> modules, llvm::StringRef name);

  /// The code for one target.
  struct Variant {
    mlir::ModuleOp module;
    std::string target;
    llvm::SmallVector<plan::EntryOp> entries;
    llvm::DenseMap<llvm::StringRef, int64_t> weightOffsets; ///< By symbol
  };

  struct Storage {
    prim::GlobalOp global;
    int64_t offset; ///< In the model's weights, or in a context's state
    int64_t bytes;
  };

  /// A symbol, or else a name of contents. An archive chooses the first, so it may be any text.
  using WeightKey = std::pair<llvm::StringRef, llvm::StringRef>;

  /// A kernel or an epilogue: its variant, its symbol and its schedule's name.
  using FunctionKey = std::tuple<size_t, llvm::StringRef, llvm::StringRef>;
  struct Function {
    int64_t sharedBytes = 0; ///< The most that any launch asks for
    int64_t choice = -1;     ///< Into `choices`, if it is one of several alternatives
    int64_t schedule = 0;    ///< Into that choice's schedules
  };

  bool isCuda() const { return target != "cpu"; }
  bool isLazy() const { return variants.front().module->hasAttr(plan::kLazyAttribute); }
  llvm::ArrayRef<plan::EntryOp> entries() const { return variants.front().entries; }

  std::string name;
  std::string target; ///< All of them, with commas between
  llvm::SmallVector<Variant, 1> variants;
  /// In order of first use. Those that nothing uses are left out.
  llvm::MapVector<WeightKey, Storage> weights;
  llvm::MapVector<llvm::StringRef, Storage> states; ///< By symbol
  int64_t weightBytes = 0;
  int64_t stateBytes = 0;
  /// In order of first use.
  llvm::MapVector<FunctionKey, Function> functions;
  /// The schedules of each variant's problems that have alternatives.
  llvm::MapVector<std::pair<size_t, llvm::StringRef>, llvm::SmallVector<llvm::StringRef>> choices;
};

/// Fails if a size symbol cannot be solved from the shapes of the inputs, or C cannot hold a name.
llvm::Expected<std::string> printShim(const Library &library);

/// `interface` is the text of ingot.h, which the header carries so that it stands alone.
std::string printHeader(const Library &library, llvm::StringRef fingerprint,
                        llvm::StringRef interface);
/// Empty if ingot did not write the header.
llvm::StringRef fingerprintOf(llvm::StringRef header);

/// Rises only when a reader of the earlier format would be misled. New keys leave it as it is.
constexpr int kMetadataFormat = 1;

/// See docs/library-format.md. Without `sources`, it lacks the keys that linking decides.
std::string printMetadata(const Library &library, const Sources *sources = nullptr);

} // namespace ingot::shim

#endif
