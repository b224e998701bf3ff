#include "ingot/Passes/Pipeline.h"

#include "ingot/Dialect/Aten/Aten.h"
#include "ingot/Passes/Autodiff.h"
#include "ingot/Passes/Control.h"
#include "ingot/Passes/Decompose.h"
#include "ingot/Passes/External.h"
#include "ingot/Passes/Functionalize.h"
#include "ingot/Passes/Legalize.h"
#include "ingot/Passes/Optimize.h"
#include "ingot/Passes/Origins.h"
#include "ingot/Passes/Partition.h"
#include "ingot/Passes/Plan.h"
#include "ingot/Passes/Quantize.h"
#include "ingot/Passes/Schedule.h"
#include "ingot/Passes/Sharding.h"
#include "ingot/Passes/Simplify.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace ingot {

static void addPrecision(OpPassManager &passes, Precision precision) {
  if (precision == Precision::BF16 || precision == Precision::F16)
    passes.addPass(createLowerPrecision({/*bfloat=*/precision == Precision::BF16}));
}

static void addDifferentiation(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createPruneDetached());
  passes.addPass(createSimplify());
  if (options.numerics == Numerics::Fast)
    passes.addPass(createRefineAttention({/*differentiable=*/true}));
  addPrecision(passes, options.precision);
  passes.addPass(createDifferentiate({llvm::to_vector(options.training->losses)}));
  passes.addPass(createSimplify());
}

static void addSplit(OpPassManager &passes, const PipelineOptions &options) {
  const TrainingOptions &training = *options.training;
  // Values are saved in the layout that they are computed in.
  if (options.numerics == Numerics::Fast) {
    passes.addPass(createAssignLayouts());
    passes.addPass(createAlignProducts());
  }
  passes.addPass(createSplitTraining(
      {training.minCut, training.memoryBudget, llvm::to_vector(training.checkpoint)}));
  if (!training.optimizer.empty())
    passes.addPass(createAddOptimizer({training.optimizer, llvm::to_vector(training.noDecay)}));
  passes.addPass(createSimplify());
}

void addAtenToPrim(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createPurifyDeclared());
  if (options.training)
    passes.addPass(createMarkDetached());
  passes.addPass(createRecordNodes());
  if (options.functionalize)
    passes.addPass(createFunctionalizePass());
  else
    passes.addPass(createOrderWritesPass({options.dce, options.cse}));
  passes.addPass(createLowerDeclared());
  if (options.training)
    passes.addPass(createAttachGradients());
  passes.addPass(createDecompose());
  passes.addPass(createNumberDraws());
  passes.addPass(createSinkWeights());
  if (options.shard)
    passes.addPass(createPlace());
  passes.addPass(createSimplify());
  if (options.training)
    addDifferentiation(passes, options);
  if (options.shard) {
    passes.addPass(createShard());
    passes.addPass(createSimplify());
  }
  if (options.training)
    addSplit(passes, options);
}

void addPrimToKernel(OpPassManager &passes, const PipelineOptions &options) {
  const bool fuse = options.fuse, fast = options.numerics == Numerics::Fast;
  // These rewrites merge, move or drop parts of operators, and change how some of them round.
  const bool rearrange = fuse && fast && options.functionalize;
  if (fast)
    passes.addPass(createRefineAttention());
  if (options.quantize)
    passes.addPass(createQuantizeWeights({nameOf(*options.quantize).str()}));
  addPrecision(passes, options.precision);
  if (rearrange) {
    passes.addPass(createNarrowRows());
    passes.addPass(createMergeProducts());
  }
  if (fast)
    passes.addPass(createAssignLayouts());
  passes.addPass(createResolveCollisions());
  if (fast)
    passes.addPass(createSortScatters());
  passes.addPass(createExpandComposites());
  passes.addPass(createPackWeights());
  if (rearrange)
    passes.addPass(createConcatInPlace());
  if (!options.functionalize)
    passes.addPass(createLowerStoresPass());
  // A backward pass reads each activation and gradient several times.
  passes.addPass(createPartition({fuse, /*siblings=*/fast && options.training}));
  passes.addPass(createHoistConstants());
  if (fuse && fast)
    passes.addPass(createFusePrologues());
  passes.addPass(createDescribeKernels());
  passes.addPass(createUpdateInPlace());
}

void addScheduling(OpPassManager &passes) { passes.addPass(createSchedule()); }

void addPlanning(OpPassManager &passes) {
  passes.addPass(createPlanLaunches());
  passes.addPass(createPackSaved());
  passes.addPass(createPlanMemory());
}

void registerDialects(DialectRegistry &registry) {
  declareCollectives();
  registry.insert<func::FuncDialect, aten::AtenDialect, prim::PrimDialect, kernel::KernelDialect,
                  plan::PlanDialect>();
  createSchedule()->getDependentDialects(registry);
}

void registerPasses() {
  registerFunctionalizePasses();
  registerExternalPasses();
  registerShardingPasses();
  registerDecomposePasses();
  registerAutodiffPasses();
  registerControlPasses();
  registerSimplifyPasses();
  registerOptimizePasses();
  registerQuantizePasses();
  registerLegalizePasses();
  registerPartitionPasses();
  registerOriginsPasses();
  registerSchedulePasses();
  registerPlanPasses();
}

} // namespace ingot
