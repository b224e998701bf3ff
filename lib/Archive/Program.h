// An exported program's interface: its inputs and outputs, size symbols and guards.

#ifndef INGOT_LIB_ARCHIVE_PROGRAM_H
#define INGOT_LIB_ARCHIVE_PROGRAM_H

#include "Contents.h"
#include "ingot/Symbolic/Expr.h"

#include "llvm/ADT/SetVector.h"

namespace ingot::archive {

/// The name of the graph value that an argument such as `{"as_tensor": {"name": "x"}}` refers to.
/// Empty for a literal.
llvm::StringRef valueName(Json argument);

/// One leaf of the arguments or of the results. docs/metadata.md describes the kinds.
struct Leaf {
  enum Kind { Tensor, Constant, Size, Scalar };

  Kind kind;
  /// Its argument in the graph, or a constant's literal.
  Json argument;
  /// For inputs.
  std::string name = {};
};

/// A graph input that the archive itself supplies.
struct Lifted {
  llvm::StringRef node;
  llvm::StringRef name;
  llvm::StringRef kind; ///< "parameter", "buffer" or "constant"
  bool requiresGrad = false;
};

/// After `run_decompositions`, a graph returns the new value of what it used to write.
struct Mutation {
  Json value;
  llvm::StringRef targetNode;
};

struct Guard {
  /// Nothing if the text could not be understood.
  std::optional<sym::Expr> holds;
  std::string text;
};

class Program {
public:
  static llvm::Expected<std::unique_ptr<Program>> read(const Archive &archive);
  /// From the root of its JSON. Messages leave out the archive's path.
  static llvm::Expected<std::unique_ptr<Program>> read(Json root);

  /// Reads `{"as_int": 4}`, `{"as_bool": true}` or `{"as_expr": ...}`. Gives nothing unless the
  /// value follows from the sizes of the inputs, and from those that have been bound.
  std::optional<sym::Expr> readSize(Json size);
  /// Also allows the symbols that stand for an example input's own strides.
  std::optional<sym::Expr> readStride(Json stride);
  /// Of a Tensor or Size input; nothing for a size that cannot be read.
  llvm::SmallVector<std::optional<sym::Expr>> sizesOf(const Leaf &input);
  Json metaOf(llvm::StringRef node) const { return graph["tensor_values"][node]; }

  /// Empty unless `size` is a formula.
  static llvm::StringRef textOf(Json size) { return size["as_expr"]["expr_str"].string(); }
  /// "u0", if `size` is such a symbol alone. Export makes one for each number that depends on data.
  static llvm::StringRef dataSymbolOf(Json size);
  /// Whether `size` is such a symbol, and has not been bound.
  bool isOpen(Json size) const;
  /// What the model's assertions say of a number.
  sym::Range rangeOf(Json size) const;
  /// Says what a symbol or a whole formula stands for.
  void bind(Json size, sym::Expr value);

  /// All that has been bound. The graph of a branch or a step has a scope of its own.
  struct Meanings {
    llvm::StringMap<sym::Expr> symbols;
    std::vector<std::pair<llvm::StringRef, std::string>> aliases; ///< From formulas to symbols
  };
  const Meanings &getMeanings() const { return meanings; }
  void setMeanings(Meanings restored);

  /// The `ingot.calling` attribute.
  std::string describeCalling(bool withGradients = true) const;

  Json graph;
  std::vector<Leaf> inputs, outputs;
  /// Of a joint graph: each is named after its parameter or input. They follow the outputs.
  std::vector<Leaf> gradients;
  size_t loss = 0; ///< The output that they are the gradients of
  std::vector<Lifted> lifted;
  std::vector<Mutation> mutations;
  std::vector<Guard> guards;
  /// Those that the inputs' sizes mention, in order.
  llvm::SetVector<sym::Expr> symbols;

private:
  explicit Program(Json root);

  llvm::Error readInputs();
  llvm::Error readOutputs();
  llvm::Error nameInputs();
  void visitInputs(Json spec, llvm::ArrayRef<std::string> paths, size_t &next);
  llvm::Error readGuards();
  std::string spellGuard(llvm::StringRef text) const;
  int64_t leastRoot(llvm::StringRef name) const;
  std::optional<sym::Expr> symbolNamed(llvm::StringRef name);
  std::optional<sym::Expr> inputAt(llvm::ArrayRef<std::string> path, std::optional<int64_t> axis);

  Json root, callSignature;
  Meanings meanings;
  llvm::StringMap<std::optional<sym::Expr>> formulas;
  llvm::StringMap<sym::Expr> sizeSymbols;
  /// Positions in `inputs`, by each path that a guard may use, such as "/batch/ids".
  llvm::StringMap<size_t> inputPaths;
};

} // namespace ingot::archive

#endif
