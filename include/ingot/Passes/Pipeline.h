// The order of the passes.

#ifndef INGOT_PASSES_PIPELINE_H
#define INGOT_PASSES_PIPELINE_H

#include "ingot/Passes/Options.h"

#include "mlir/Pass/PassManager.h"

namespace ingot {

void addAtenToPrim(mlir::OpPassManager &passes, const PipelineOptions &options);
void addPrimToKernel(mlir::OpPassManager &passes, const PipelineOptions &options);
void addScheduling(mlir::OpPassManager &passes);
void addPlanning(mlir::OpPassManager &passes);

void registerDialects(mlir::DialectRegistry &registry);
void registerPasses();

} // namespace ingot

#endif
