// The storages that a model was exported with, and the folds that make its weights from them.
// A library carries both, so that weights can be replaced by name; see runtime/core/sources.h.

#ifndef INGOT_TARGET_SHIM_SOURCES_H
#define INGOT_TARGET_SHIM_SOURCES_H

#include "ingot/Link/WeightStorage.h"
#include "ingot/Target/Shim/Shim.h"

namespace ingot::shim {

/// The part of `@prepare` whose results depend on one set of sources.
struct Fold {
  size_t function; ///< An entry of `Folds::code`. Equal layers share one.
  llvm::SmallVector<prim::GlobalOp> inputs;
  /// Each element of a result is one element of an input, or a constant.
  bool rearranges;
};

struct Folds {
  /// The `kContentsAttribute` of the global that holds a fold's result.
  static std::string nameOfResult(size_t fold, size_t result);

  std::vector<Fold> list;
  std::optional<Library> code; ///< For the CPU, unless the list is empty
};

/// A parameter, buffer or constant. Strides and offset count elements of its storage.
struct NamedTensor {
  llvm::StringRef name;
  llvm::ArrayRef<int64_t> shape, strides;
  int64_t offset;
  bool fills; ///< It has each element of the storage once.
};

struct Source {
  prim::GlobalOp global;
  llvm::SmallVector<NamedTensor, 1> names;
  int64_t bytes = 0;      ///< That a rank holds
  int64_t wholeBytes = 0; ///< That `names` describe
  // These are IngotSource's.
  int64_t resident = -1, kept = -1, state = -1;
  bool tiled = false, needed = false, held = false;
};

struct Sources {
  Sources(const Library &library, const Folds &folds, WeightStorage storage);

  const Library &library;
  const Folds &folds;
  WeightStorage storage;
  std::string file;         ///< With external storage: the name of the file beside the library
  std::string fingerprint;  ///< Ties that file and the header to the library
  std::vector<Source> list; ///< The states come first, in order.
  /// The weight section holds the model's weights if they are embedded, then the sources that are
  /// kept, and from here any embedded file.
  int64_t keptEnd = 0;
};

/// The C that follows the shim, and defines `ingot_sources`.
llvm::Expected<std::string> printSources(const Sources &sources);

} // namespace ingot::shim

#endif
