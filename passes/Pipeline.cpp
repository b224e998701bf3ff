#include "ingot/Passes/Pipeline.h"

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Passes/Decompose.h"
#include "ingot/Passes/Functionalize.h"
#include "ingot/Passes/Partition.h"
#include "ingot/Passes/Plan.h"
#include "ingot/Passes/Schedule.h"
#include "ingot/Passes/Simplify.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace ingot {

void addAtenToPrim(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createFunctionalizePass());
  passes.addPass(createDecompose());
  passes.addPass(createSimplify());
}

void addPrimToKernel(OpPassManager &passes, const PipelineOptions &options) {
  const bool fuse = options.fuse;
  passes.addPass(createRefineAttention());
  if (options.precision == Precision::BF16 || options.precision == Precision::F16)
    passes.addPass(createLowerPrecision({options.precision == Precision::BF16}));
  if (fuse) {
    passes.addPass(createNarrowRows());
    passes.addPass(createMergeProducts());
  }
  passes.addPass(createAssignLayouts());
  if (fuse)
    passes.addPass(createFoldScales());
  passes.addPass(createExpandComposites());
  if (fuse)
    passes.addPass(createConcatInPlace());
  passes.addPass(createPartition({fuse}));
  passes.addPass(createHoistConstants());
  if (fuse)
    passes.addPass(createFusePrologues());
}

void addKernelToPlan(OpPassManager &passes) {
  passes.addPass(createSchedule());
  passes.addPass(createPlanLaunches());
  passes.addPass(createPlanMemory());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<func::FuncDialect, aten::AtenDialect, prim::PrimDialect, kernel::KernelDialect,
                  plan::PlanDialect>();
  createSchedule()->getDependentDialects(registry);
}

void registerPasses() {
  registerFunctionalizePasses();
  registerDecomposePasses();
  registerSimplifyPasses();
  registerPartitionPasses();
  registerSchedulePasses();
  registerPlanPasses();
}

} // namespace ingot
