// Corrects the shapes that PyTorch records for the final state of an LSTM.

#ifndef INGOT_PASSES_FUNCTIONALIZE_FINALSTATES_H
#define INGOT_PASSES_FUNCTIONALIZE_FINALSTATES_H

#include "mlir/IR/BuiltinOps.h"

namespace ingot::functionalize {

/// torch 2.11 traces the state as [layers, 1, batch, size], where eager gives [layers,
/// batch, size]. The calls after it have the arguments that the program wrote, but results with the
/// spare axis. This drops it from each, and refuses a call whose true shape does not follow.
mlir::LogicalResult correctFinalStates(mlir::ModuleOp module);

} // namespace ingot::functionalize

#endif
