// The launches of an entry as users see them: the `kernels` of the metadata, and where they came
// from.

#ifndef INGOT_LIB_TARGET_SHIM_LAUNCHES_H
#define INGOT_LIB_TARGET_SHIM_LAUNCHES_H

#include "Printers.h"

#include "ingot/Support/Provenance.h"

#include "llvm/Support/JSON.h"

namespace ingot::shim {

/// Names come from archives, and may be any bytes.
llvm::json::Value jsonText(llvm::StringRef bytes);
/// A number, or a formula.
llvm::json::Value jsonSize(sym::Expr size);

class Launches {
public:
  Launches(const Library &library, plan::EntryOp entry);

  /// The shim's statement that announces `op`, or nothing if it is not one of the launches.
  std::string markFor(mlir::Operation *op) const;

  /// Adds an element to an array for each launch.
  void printKernels(llvm::json::OStream &out) const;
  /// Adds an element to an array for each of the archive's nodes.
  void printNodes(llvm::json::OStream &out) const;
  /// Adds an element to an array for each slice of the workspace.
  void printBuffers(llvm::json::OStream &out) const;

private:
  struct Launch {
    mlir::Operation *op;
    llvm::StringRef name, kind, symbol;
    std::optional<provenance::KernelNote> note;
    provenance::Indices origins;
  };

  static std::vector<Launch> list(plan::EntryOp entry);
  provenance::Indices originsOf(plan::CopyOp copy) const;
  void printOrigins(const Launch &launch, llvm::json::OStream &out) const;
  void printFragment(const Launch &launch, llvm::json::OStream &out) const;
  void printNote(const Launch &launch, const Workspace &workspace, llvm::json::OStream &out) const;

  plan::EntryOp entry;
  provenance::Graph graph;
  int64_t first = 0; ///< The number of the library's launches that come before these
  std::vector<Launch> launches;
  llvm::DenseMap<mlir::Operation *, int64_t> numbers;
  llvm::DenseMap<int64_t, int64_t> numbersById;
  llvm::DenseMap<int64_t, int64_t> firstNumbers; ///< Of the first launch that has each node
  /// For each node: whether a launch that it is not part of, or the caller, uses its value.
  std::vector<bool> escapes;
};

} // namespace ingot::shim

#endif
