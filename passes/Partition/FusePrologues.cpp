#include "Grouping.h"

#include "ingot/Passes/Partition.h"
#include "ingot/Support/Origin.h"
#include "ingot/Target/CUDA/Emit.h"

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_FUSEPROLOGUES
#include "ingot/Passes/Partition.h.inc"

namespace {

/// The argument of a gemm's block that is its left operand, reshaped, and nothing else.
BlockArgument findSoleLeftOperand(MatmulOp product) {
  auto argument = dyn_cast<BlockArgument>(lookThroughReshapes(product.getLhs()));
  bool sole = argument && argument.hasOneUse() && product.getLhs().hasOneUse();
  return sole && shapeOf(product).size() == 2 ? argument : nullptr;
}

void fusePrologue(kernel::FusionOp gemm) {
  Block &body = gemm.getBody().front();
  auto products = body.getOps<MatmulOp>();
  BlockArgument left = products.empty() ? nullptr : findSoleLeftOperand(*products.begin());
  if (!left)
    return;
  MatmulOp product = *products.begin();
  unsigned place = left.getArgNumber();
  auto rows = gemm.getInputs()[place].getDefiningOp<kernel::FusionOp>();
  if (!rows || rows.getKind() != kernel::Kind::Reduction || !rows->hasOneUse() ||
      rows.getNumResults() != 1 || rows.getDomain() != shapeOf(product.getLhs()) ||
      !cuda::hasMainLoop(product, Target::of(gemm), {.paired = gemm.getPaired(), .prologue = true}))
    return;

  Block &prologue = rows.getBody().front();
  for (auto [argument, input] : llvm::zip(prologue.getArguments(), rows.getInputs())) {
    gemm.getInputsMutable().append(input);
    argument.replaceAllUsesWith(body.addArgument(argument.getType(), argument.getLoc()));
  }
  left.replaceAllUsesWith(prologue.getTerminator()->getOperand(0));
  body.getOperations().splice(body.begin(), prologue.getOperations(), prologue.begin(),
                              std::prev(prologue.end()));
  body.eraseArgument(place);
  gemm.getInputsMutable().erase(place);
  gemm->setLoc(mergeOrigins(rows.getLoc(), gemm.getLoc()));
  gemm.setName(partition::nameKernel(gemm.getKind(), body));
  rows.erase();
}

struct FusePrologues : impl::FuseProloguesBase<FusePrologues> {
  void runOnOperation() override {
    SmallVector<kernel::FusionOp> gemms;
    getOperation().walk([&](kernel::FusionOp fusion) {
      if (fusion.getKind() == kernel::Kind::Gemm && Target::of(fusion).isGpu())
        gemms.push_back(fusion);
    });
    llvm::for_each(gemms, fusePrologue);
  }
};

} // namespace
} // namespace ingot
