// Prints what an entry needs if it runs in stages. runtime/core/stages.h describes the scheme.

#ifndef INGOT_LIB_TARGET_SHIM_STAGES_H
#define INGOT_LIB_TARGET_SHIM_STAGES_H

#include "Printers.h"

#include "ingot/Dialect/Plan/Control.h"

namespace ingot::shim {

/// A call's `symbols`: those of the inputs, then those that depend on data. A staged entry has one
/// more place, for the stage.
llvm::SmallVector<sym::Expr> callSymbols(plan::EntryOp entry);

/// The stage before control operation number `index`. The next number stands for that operation.
inline size_t stageBefore(size_t index) { return 2 * index; }

/// The buffer that a control operation reads, or null.
inline mlir::Value bufferRead(mlir::Operation *control) {
  return control->getNumOperands() ? control->getOperand(0) : nullptr;
}

/// Prints the statements of an IngotEntry's `control`.
void printControl(plan::EntryOp entry, Speller &spell, llvm::raw_ostream &os);

} // namespace ingot::shim

#endif
