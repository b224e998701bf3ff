// Finds a program's linear layers and embeddings, and the pairs of layers that need no
// communication between them.

#ifndef INGOT_PASSES_SHARDING_LAYERS_H
#define INGOT_PASSES_SHARDING_LAYERS_H

#include "Placement.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace ingot::sharding {

/// A product with a weight, or a lookup in one. The axes are those of the weight's storage.
struct Layer {
  mlir::Operation *op;
  GlobalOp weight;
  int64_t inputAxis;  ///< What it sums over, or looks up in: `rowwise` cuts this.
  int64_t outputAxis; ///< The result's features: `colwise` cuts this.
};

llvm::SmallVector<Layer, 0> findLayers(mlir::func::FuncOp function, mlir::SymbolTable &symbols);

/// The weights, and the axes to cut them along, of Megatron's plan: layers whose results all flow
/// into one other layer are cut by columns, and that layer by rows.
llvm::SmallVector<std::pair<GlobalOp, int64_t>> planTensorParallel(llvm::ArrayRef<Layer> layers,
                                                                   mlir::SymbolTable &symbols);

} // namespace ingot::sharding

#endif
