// What the compiler keeps only to explain itself: an entry's nodes as the archive had them, and a
// note on each kernel. Neither changes what is computed.

#ifndef INGOT_SUPPORT_PROVENANCE_H
#define INGOT_SUPPORT_PROVENANCE_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace ingot::provenance {

/// On a module: a dictionary from the names of entries to their graphs.
constexpr llvm::StringLiteral kGraphsAttribute = "ingot.nodes";

using Indices = llvm::SmallVector<int64_t, 4>;

/// The strings live as long as the MLIR context.
struct Node {
  /// A leaf is an input, a weight or a state. An exit stands for what a call leaves behind: an
  /// output, or the last value of a leaf that is written. A branch or a loop is `Control`, and
  /// comes after the nodes inside it.
  enum Kind { Leaf, View, Compute, Check, Exit, Control };
  enum Fate { Unused, InKernel, Folded, Alias, Steered };

  Kind kind = Compute;
  Fate fate = Unused;
  mlir::LocationAttr origin; ///< Null for a leaf and an exit
  llvm::StringRef name;      ///< Distinct within the graph
  llvm::StringRef type;      ///< "float32[2, s0]", or a tuple of those
  llvm::StringRef arguments; ///< "x, fc.weight, 1e-05"
  /// The nodes whose elements it reads, and the writes that it must see.
  Indices operands;
  /// The nodes of which it takes only the shape or the dtype.
  Indices models;
  /// Of an exit that no kernel stores: the origins of the copy that does.
  Indices copied;

  bool isOperator() const { return kind != Leaf && kind != Exit; }
};

/// Nodes come after their operands, unless they are part of a loop.
struct Graph {
  /// Empty if `module` has none for the entry.
  static Graph load(mlir::Operation *module, llvm::StringRef entry);
  void store(mlir::Operation *module, llvm::StringRef entry) const;

  /// The operators among the origins of `loc`, in the graph's order.
  Indices find(mlir::Location loc) const;
  /// The exit with this name.
  std::optional<int64_t> findExit(llvm::StringRef name) const;

  static std::string outputExit(size_t index) { return "output_" + std::to_string(index); }
  static std::string inputExit(size_t index) { return "input " + std::to_string(index); }
  static std::string stateExit(llvm::StringRef global) { return "state " + global.str(); }

  std::vector<Node> nodes;

private:
  llvm::DenseMap<mlir::Attribute, int64_t> byOrigin;
};

/// It rides on the kernel's location, beside its origins, and so reaches the plan.
struct KernelNote {
  /// A tensor that the kernel stores.
  struct Result {
    int64_t buffer; ///< Its place among the launch's arguments
    llvm::StringRef dtype;
    llvm::SmallVector<std::string> shape;
    Indices nodes; ///< Those whose values it holds, whole or in part
  };
  /// An earlier kernel whose result this one reads.
  struct Producer {
    int64_t id;
    llvm::StringRef reason; ///< Why the two are not one kernel
  };

  static std::optional<KernelNote> of(mlir::Location loc);
  mlir::Location attachTo(mlir::MLIRContext *context, llvm::ArrayRef<mlir::Location> origins) const;

  int64_t id = 0; ///< Distinct within the entry
  /// A name for the kernel's function that does not depend on what other kernels there are.
  std::string symbol;
  llvm::StringRef module;
  /// Formulas for the arithmetic of its products, and for the least memory traffic.
  std::string flops, bytes;
  std::string weightBytes;     ///< The part of `bytes` that is weights and state
  llvm::StringRef operandType; ///< Of its products, if it has any
  llvm::SmallVector<Result, 1> results;
  llvm::SmallVector<Producer> producers;
};

} // namespace ingot::provenance

#endif
