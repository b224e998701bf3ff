// Prints the statements of scheduled code. kernels/Math.cuh defines what they call.

#ifndef INGOT_LIB_TARGET_CUDA_PRINTER_H
#define INGOT_LIB_TARGET_CUDA_PRINTER_H

#include "ingot/Dialect/Kernel/Kernel.h"

namespace ingot::cuda {

std::string spell(mlir::Type type);

/// Whether `expr`, and every step on the way to it, fits in 32 bits.
bool fitsInt(sym::Expr expr);

class Printer {
public:
  Printer(kernel::FuncOp kernel, llvm::raw_ostream &os);

  /// Names an index that stays below `extent`, and gives its declaration, such as "int row".
  std::string declareIndex(mlir::Value value, llvm::StringRef name, sym::Expr extent);
  void setName(mlir::Value value, std::string name) { names[value] = std::move(name); }
  /// An expression of exactly the value's type.
  std::string operand(mlir::Value value) const;

  void print(mlir::Operation *op);
  void printBody(mlir::Block &block);
  /// Starts a line at the current depth.
  llvm::raw_ostream &line() { return os.indent(2 * depth); }

  int depth = 1;

private:
  /// An i64 value, which may be spelled as an int.
  std::string index(mlir::Value value) const { return names.at(value); }
  std::string define(mlir::Value value);
  std::string expression(mlir::Operation *op) const;
  void printIndex(kernel::IndexOp op);
  void printNested(mlir::Block &block, mlir::ValueRange results);

  llvm::raw_ostream &os;
  llvm::DenseMap<mlir::Value, std::string> names;
  /// The i64 values that are held in an int.
  llvm::DenseSet<mlir::Value> narrow;
  int count = 0;
};

} // namespace ingot::cuda

#endif
