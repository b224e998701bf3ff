// PyTorch operator schemas.
//
// Archives name their operators but carry no schemas, and omit defaulted arguments. This parses
// the schema strings that `torch.ops.aten.NAME.OVERLOAD._schema` prints.

#ifndef INGOT_DIALECT_ATEN_SCHEMA_H
#define INGOT_DIALECT_ATEN_SCHEMA_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace ingot::aten {

enum class ValueKind {
  Tensor,
  Scalar, ///< A bool, an integer or a float.
  Int,    ///< `int` and `SymInt`.
  Float,
  Bool,
  String,
  DType,
  MemoryFormat,
  Placement, ///< `Device`, `Layout` and `Generator`, none of which changes a result here.
};

/// One argument or result of a schema.
struct Parameter {
  llvm::StringRef name;
  ValueKind kind = ValueKind::Tensor;
  bool optional = false;
  bool list = false;
  /// `Tensor?[]`.
  bool optionalElements = false;
  /// The N of `int[N]`, to which a lone integer is repeated; zero if the length is free.
  unsigned length = 0;
  /// `SymInt` and not `int`: the value may depend on sizes.
  bool symbolic = false;
  /// A `SymInt` that may even be a run-time scalar. Schemas have no mark for it; the table sets it.
  bool mayDependOnData = false;
  bool keywordOnly = false;
  /// `Tensor(a)`: shares storage with the argument or result that has the same mark.
  bool aliased = false;
  /// `Tensor(a!)`.
  bool written = false;
  /// The text after `=`.
  std::optional<llvm::StringRef> defaultValue;
};

struct Schema {
  /// "add.Tensor", "relu.default"; other namespaces keep theirs:
  /// "transformers::grouped_mm.default".
  std::string name;
  llvm::SmallVector<Parameter, 4> arguments;
  llvm::SmallVector<Parameter, 1> results;

  /// The result refers to `text`, which must outlive it.
  static llvm::Expected<Schema> parse(llvm::StringRef text);

  /// "add" of "add.Tensor".
  llvm::StringRef baseName() const { return llvm::StringRef(name).split('.').first; }
  /// "Tensor" of "add.Tensor".
  llvm::StringRef overload() const { return llvm::StringRef(name).split('.').second; }
  /// The name as PyTorch prints it: "aten.add.Tensor".
  std::string qualifiedName() const;
  std::optional<unsigned> positionOf(llvm::StringRef argument) const;
};

} // namespace ingot::aten

#endif
