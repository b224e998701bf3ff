// Replaces each fusion with a call, and schedules each distinct fusion once.

#include "Evaluator.h"

#include "ingot/Dialect/Kernel/Updates.h"
#include "ingot/Passes/Schedule.h"
#include "ingot/Support/Origin.h"
#include "ingot/Support/Provenance.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace mlir;
using namespace ingot::prim;

namespace ingot {

#define GEN_PASS_DEF_SCHEDULE
#include "ingot/Passes/Schedule.h.inc"

namespace {

std::string faultMessage(Operation *op) {
  auto check = dyn_cast<AssertOp>(op);
  std::string message = check ? check.getMessage().str() : "index out of range";
  SmallVector<Origin> origins = getOrigins(op->getLoc());
  if (origins.empty())
    return message;
  std::string source = origins.back().source();
  return message + " in " + origins.back().op.str() + (source.empty() ? "" : " (" + source + ")");
}

sym::Shape symbolsOf(kernel::FuncOp kernel) {
  std::map<StringRef, sym::Expr> symbols;
  auto note = [&](ArrayRef<sym::Expr> exprs) {
    for (sym::Expr expr : exprs)
      for (const sym::Atom *leaf : expr.leaves())
        if (leaf->kind == sym::Atom::Symbol)
          symbols[leaf->name] = leaf->self;
  };
  kernel.walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getAttrs()) {
      if (auto one = dyn_cast<ExprAttr>(attribute.getValue()))
        note(one.getValue());
      else if (auto many = dyn_cast<ExprsAttr>(attribute.getValue()))
        note(many.getValue());
    }
  });
  return llvm::to_vector<4>(llvm::make_second_range(symbols));
}

void eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        eraseUnused(inner);
    if (isOpTriviallyDead(&op))
      op.erase();
  }
}

class Scheduler {
public:
  explicit Scheduler(ModuleOp module) : module(module), symbols(module) {}

  void replace(kernel::FusionOp fusion) {
    SmallVector<int64_t> weights;
    SmallVector<int64_t> updates = kernel::getUpdates(fusion);
    for (auto [index, input] : llvm::enumerate(fusion.getInputs()))
      if (auto read = input.getDefiningOp<ReadOp>())
        if (!symbols.lookup<GlobalOp>(read.getGlobal()).getState() &&
            !llvm::is_contained(updates, index))
          weights.push_back(static_cast<int64_t>(index));
    auto [entry, isNew] = kernels.try_emplace(fingerprint(fusion, weights));
    if (isNew)
      entry->second = build(fusion, weights);

    auto [kernel, canFault] = entry->second;
    OpBuilder builder(fusion);
    fusion->replaceAllUsesWith(kernel::CallOp::create(
        builder, fusion.getLoc(), fusion.getResultTypes(), kernel.getSymName(), fusion.getInputs(),
        fusion.getKind(), fusion.getName(), updates, canFault));
    fusion.erase();
  }

  llvm::SetVector<Attribute> faults;

private:
  StringAttr faultOf(Operation *op) { return StringAttr::get(op->getContext(), faultMessage(op)); }

  /// Everything that decides the kernel's code. Attributes and types are uniqued, so their
  /// addresses stand for them.
  std::vector<uintptr_t> fingerprint(kernel::FusionOp fusion, ArrayRef<int64_t> weights) {
    std::vector<uintptr_t> key(weights.begin(), weights.end());
    auto add = [&](auto handle) {
      key.push_back(reinterpret_cast<uintptr_t>(handle.getAsOpaquePointer()));
    };
    DenseMap<Value, size_t> numbers;
    auto define = [&](ValueRange values) {
      for (Value value : values) {
        numbers.try_emplace(value, numbers.size());
        add(value.getType());
      }
    };
    add(fusion->getAttrDictionary());
    define(fusion.getBody().getArguments());
    for (Operation &op : fusion.getBody().front()) {
      add(op.getName());
      add(op.getAttrDictionary());
      key.push_back(schedule::mayBeLoose(&op));
      if (isa<GatherOp, ScatterOp, AssertOp>(op))
        add(faultOf(&op));
      for (Value operand : op.getOperands())
        key.push_back(numbers.lookup(operand));
      define(op.getResults());
    }
    return key;
  }

  std::pair<kernel::FuncOp, bool> build(kernel::FusionOp fusion, ArrayRef<int64_t> weights) {
    MLIRContext *context = fusion.getContext();
    ImplicitLocOpBuilder builder(UnknownLoc::get(context), context);
    std::string name = (fusion.getName() + "_" + Twine(variants[fusion.getName()]++)).str();
    if (auto note = provenance::KernelNote::of(fusion.getLoc()))
      name = note->symbol;
    auto kernel = kernel::FuncOp::create(builder, name, ArrayRef<sym::Expr>(), weights);
    symbols.insert(kernel);
    Block &body = kernel.getBodyRegion().emplaceBlock();
    SmallVector<Value> tensors(fusion.getInputs());
    for (auto [result, input] : llvm::zip(fusion.getResults(), kernel::getUpdates(fusion)))
      if (input < 0)
        tensors.push_back(result);
    for (Value tensor : tensors)
      body.addArgument(
          kernel::BufferType::get(context, schedule::memoryType(context, dtypeOf(tensor))),
          builder.getLoc());

    auto faultCode = [&](Operation *op) -> int64_t {
      faults.insert(faultOf(op));
      return llvm::find(faults, faultOf(op)) - faults.begin() + 1;
    };
    schedule::Job job{fusion, kernel, Target::of(module), faultCode};
    schedule::buildMainLoop(job);
    eraseUnused(body);
    kernel.setSymbols(symbolsOf(kernel));
    return {kernel, job.faults};
  }

  ModuleOp module;
  SymbolTable symbols;
  std::map<std::vector<uintptr_t>, std::pair<kernel::FuncOp, bool>> kernels;
  llvm::StringMap<int> variants;
};

struct Schedule : impl::ScheduleBase<Schedule> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    ScopedDiagnosticHandler onError(&getContext(), [&](Diagnostic &) {
      signalPassFailure();
      return failure();
    });
    Scheduler scheduler(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
      for (auto fusion : llvm::make_early_inc_range(function.getOps<kernel::FusionOp>()))
        scheduler.replace(fusion);
    if (!scheduler.faults.empty())
      module->setAttr("ingot.faults",
                      ArrayAttr::get(&getContext(), scheduler.faults.getArrayRef()));
  }
};

} // namespace
} // namespace ingot
