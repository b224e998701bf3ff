// What `ingot inspect` shows of an archive. It need not be one that compiles.

#ifndef INGOT_ARCHIVE_DESCRIPTION_H
#define INGOT_ARCHIVE_DESCRIPTION_H

#include "ingot/Archive/Archive.h"

#include <optional>
#include <vector>

namespace ingot::archive {

struct Description {
  struct Tensor {
    std::string name;
    std::string dtype; ///< "bfloat16"
    /// Each is a number, an expression of symbols, or "?" if it depends on data.
    std::vector<std::string> shape;
  };
  struct Symbol {
    std::string name;
    int64_t min = 0;
    std::optional<int64_t> max;
  };
  struct Weight : Tensor {
    std::string kind; ///< "parameter", "buffer" or "constant"
    /// Weights with the same file share a storage. Empty if the archive has no data for it.
    std::string file;
    uint64_t bytes = 0;
  };
  struct Operator {
    std::string name; ///< "aten.linear.default"
    int64_t calls = 0;
    /// Whether some calls of it compile. Its arguments may still be refused.
    bool supported = false;
  };

  std::string torchVersion;
  std::string schemaVersion;
  /// The tensors of the compiled entry, in order. Outputs are named output_0, output_1, ...
  std::vector<Tensor> inputs, outputs;
  /// Inputs that export baked into the graph, as names and Python literals.
  std::vector<std::pair<std::string, std::string>> constantInputs;
  std::vector<Symbol> symbols;
  std::vector<std::string> guards;
  std::vector<Weight> weights;
  /// Counting each storage once.
  uint64_t weightBytes = 0;
  /// Sorted by name.
  std::vector<Operator> operators;
};

llvm::Expected<Description> describe(const Archive &archive);

} // namespace ingot::archive

#endif
