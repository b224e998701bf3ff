#include "Indices.h"
#include "Number.h"

#include "ingot/Dialect/Kernel/Kernel.h"
#include "ingot/Target/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace ingot::cpu {

#define GEN_PASS_DEF_LOWERKERNELS
#include "ingot/Target/CPU/Passes.h.inc"

namespace {

LogicalResult verifyRunsOnCpu(kernel::FuncOp kernel) {
  WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
    auto parallel = dyn_cast<kernel::ParallelOp>(op);
    auto gemm = dyn_cast<kernel::GemmOp>(op);
    if (isa<kernel::AttentionOp, kernel::ExchangeOp>(op) || (parallel && parallel.getTeam() != 1) ||
        (gemm && gemm.getPaired()))
      return op->emitOpError("is scheduled for a GPU");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

class KernelLowering {
public:
  explicit KernelLowering(kernel::FuncOp kernel)
      : kernel(kernel), builder(kernel.getLoc(), kernel), i64(builder.getI64Type()),
        pointer(LLVM::LLVMPointerType::get(kernel.getContext())) {}

  void run() {
    Operation *mainLoop = kernel::getMainLoop(kernel);
    auto gemm = dyn_cast<kernel::GemmOp>(mainLoop);
    // What follows `buffers` and `sizes` in IngotCpuEpilogue and in IngotCpuKernel.
    SmallVector<Type> rangeTypes = gemm ? SmallVector<Type>{i64, i64, i64, i64, i64, pointer, i64}
                                        : SmallVector<Type>{i64, i64};
    LLVM::LLVMFuncOp body = createBody(rangeTypes);
    createEntryPoint(body, rangeTypes);

    builder.setInsertionPointToStart(&body.getBody().front());
    ValueRange range = body.getArguments().take_back(rangeTypes.size());
    if (gemm)
      lowerEpilogue(gemm, range);
    else
      lowerTasks(cast<kernel::ParallelOp>(mainLoop), range);

    KnownValues symbols;
    unsigned buffers = kernel.getBody()->getNumArguments();
    for (auto [index, symbol] : llvm::enumerate(kernel.getSymbols()))
      symbols[symbol] = body.getArgument(buffers + index);
    body.walk([&](Operation *op) { lowerInner(op, symbols); });
    for (BlockArgument buffer : kernel.getBody()->getArguments())
      buffer.replaceAllUsesWith(body.getArgument(buffer.getArgNumber()));
    kernel.erase();
  }

private:
  LLVM::LLVMFuncOp createFunction(const Twine &name, ArrayRef<Type> parameters) {
    builder.setInsertionPoint(kernel);
    auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(i64.getContext()), parameters);
    auto function = LLVM::LLVMFuncOp::create(builder, name.str(), type);
    function.setNoUnwind(true);
    builder.setInsertionPointToStart(function.addEntryBlock(builder));
    builder.setInsertionPoint(LLVM::ReturnOp::create(builder, ValueRange()));
    return function;
  }

  LLVM::LLVMFuncOp createBody(ArrayRef<Type> rangeTypes) {
    SmallVector<Type> parameters(kernel.getBody()->getNumArguments(), pointer);
    parameters.append(kernel.getSymbols().size(), i64);
    llvm::append_range(parameters, rangeTypes);
    LLVM::LLVMFuncOp body = createFunction(kernel.getName() + ".body", parameters);
    body.setLinkage(LLVM::Linkage::Internal);
    // Buffers that are only read may overlap, which `noalias` allows.
    for (auto [index, type] : llvm::enumerate(parameters))
      if (type == pointer)
        body.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
    return body;
  }

  void createEntryPoint(LLVM::LLVMFuncOp body, ArrayRef<Type> rangeTypes) {
    SmallVector<Type> parameters(2, pointer);
    llvm::append_range(parameters, rangeTypes);
    LLVM::LLVMFuncOp entry = createFunction(kernel.getName(), parameters);
    entry.setVisibility_(LLVM::Visibility::Hidden);

    SmallVector<Value> arguments;
    for (unsigned index = 0; index < kernel.getBody()->getNumArguments(); ++index)
      arguments.push_back(load(pointer, entry.getArgument(0), constant(index)));
    for (size_t index = 0; index < kernel.getSymbols().size(); ++index)
      arguments.push_back(load(i64, entry.getArgument(1), constant(index)));
    llvm::append_range(arguments, entry.getArguments().drop_front(2));
    LLVM::CallOp::create(builder, body, arguments);
  }

  /// Creates a loop, and leaves the builder inside it.
  Number enterLoop(Value begin, Value end, int64_t step) {
    auto loop = scf::ForOp::create(builder, begin, end, constant(step));
    builder.setInsertionPoint(loop.getBody()->getTerminator());
    return {builder, loop.getInductionVar()};
  }

  void inlineHere(Region &region, ValueRange arguments) {
    Block &block = region.front();
    block.getTerminator()->erase();
    IRRewriter(builder).inlineBlockBefore(&block, &*builder.getInsertionPoint(), arguments);
  }

  void lowerTasks(kernel::ParallelOp parallel, ValueRange range) {
    Value place = constant(0);
    Value task = enterLoop(range[0], range[1], 1);
    inlineHere(parallel.getBody(), {task, place});
  }

  void lowerEpilogue(kernel::GemmOp gemm, ValueRange range) {
    Value batch = range[0], m0 = range[1], m1 = range[2], n0 = range[3], n1 = range[4];
    Value tile = range[5], stride = range[6];
    Number m = enterLoop(m0, m1, 1);
    Number row = (m - Number(builder, m0)) * Number(builder, stride) - Number(builder, n0);
    Number n = enterLoop(n0, n1, gemm.getWidth());
    Value sums = load(gemm.getEpilogue().getArgument(3).getType(), tile, row + n);
    inlineHere(gemm.getEpilogue(), {batch, m, n, sums});
  }

  void lowerInner(Operation *op, const KnownValues &symbols) {
    if (!isa<kernel::IndexOp, kernel::LoadOp, kernel::StoreOp>(op))
      return;
    builder.setInsertionPoint(op);
    TypeSwitch<Operation *>(op)
        .Case([&](kernel::IndexOp index) {
          KnownValues known = symbols;
          for (auto [variable, value] : llvm::zip_equal(index.getVariables(), index.getBindings()))
            if (!variable.isConstant())
              known[variable] = value;
          index.replaceAllUsesWith(buildIndex(builder, index.getValue(), std::move(known)));
        })
        .Case([&](kernel::LoadOp read) {
          read.replaceAllUsesWith(load(read.getType(), read.getBuffer(), read.getOffset()));
        })
        .Case([&](kernel::StoreOp write) {
          Type type = write.getValue().getType();
          Value target = address(type, write.getBuffer(), write.getOffset());
          LLVM::StoreOp::create(builder, write.getValue(), target, alignment(type));
        });
    op->erase();
  }

  Value constant(int64_t value) { return arith::ConstantIntOp::create(builder, value, 64); }

  /// Callers' tensors are aligned only to their elements.
  unsigned alignment(Type accessed) {
    return accessed == pointer ? 8 : getElementTypeOrSelf(accessed).getIntOrFloatBitWidth() / 8;
  }

  Value address(Type accessed, Value base, Value offset) {
    return LLVM::GEPOp::create(builder, pointer, getElementTypeOrSelf(accessed), base,
                               ValueRange(offset), LLVM::GEPNoWrapFlags::inbounds);
  }

  Value load(Type type, Value base, Value offset) {
    return LLVM::LoadOp::create(builder, type, address(type, base, offset), alignment(type));
  }

  kernel::FuncOp kernel;
  ImplicitLocOpBuilder builder;
  Type i64, pointer;
};

struct LowerKernels : impl::LowerKernelsBase<LowerKernels> {
  void runOnOperation() override {
    for (auto kernel : llvm::make_early_inc_range(getOperation().getOps<kernel::FuncOp>())) {
      if (failed(verifyRunsOnCpu(kernel)))
        return signalPassFailure();
      KernelLowering(kernel).run();
    }
  }
};

} // namespace
} // namespace ingot::cpu
