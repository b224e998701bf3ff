// Prints the view-origin analysis.

#include "ingot/Analysis/ViewOrigins.h"
#include "ingot/Passes/Functionalize.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"

using namespace mlir;

namespace ingot {

#define GEN_PASS_DEF_PRINTVIEWORIGINSPASS
#include "ingot/Passes/Functionalize.h.inc"

namespace {

void printOrigins(func::FuncOp function, raw_ostream &os) {
  ViewOrigins origins(function);
  AsmState names(function);
  auto print = [&](Value reference) {
    reference.printAsOperand(os, names);
    if (Value parent = origins.getParent(reference)) {
      parent.printAsOperand(os << ": view of ", names);
      origins.getRoot(reference).printAsOperand(os << " in ", names);
    } else {
      os << ": storage" << (origins.isWrittenAfter(reference, nullptr) ? ", written" : "");
    }
    os << '\n';
  };
  os << '@' << function.getName() << '\n';
  llvm::for_each(function.getArguments(), print);
  for (Operation &op : function.front())
    llvm::for_each(op.getResults(), print);
}

struct PrintViewOrigins : impl::PrintViewOriginsPassBase<PrintViewOrigins> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        printOrigins(function, llvm::outs());
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace ingot
