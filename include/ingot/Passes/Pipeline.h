// The order of the passes.

#ifndef INGOT_PASSES_PIPELINE_H
#define INGOT_PASSES_PIPELINE_H

#include "ingot/Support/DType.h"

#include "mlir/Pass/PassManager.h"

namespace ingot {

void addAtenToPrim(mlir::OpPassManager &passes);
/// If `half` is given, products of f32 are done in that type.
void addPrimToKernel(mlir::OpPassManager &passes, bool fuse, std::optional<DType> half = {});
void addKernelToPlan(mlir::OpPassManager &passes);

void registerDialects(mlir::DialectRegistry &registry);
void registerPasses();

} // namespace ingot

#endif
