// What eager demands of a call beyond its schema. PyTorch checks it while it exports, but an
// archive may have been damaged or edited since.

#ifndef INGOT_DIALECT_ATEN_CONTRACTS_H
#define INGOT_DIALECT_ATEN_CONTRACTS_H

#include "ingot/Dialect/Aten/Aten.h"

namespace ingot::aten {

/// Checks the ranks of a call's tensors, and the values of arguments such as `stride`, so that the
/// passes may count on them. The call must fit its schema. Sizes are checked as it is lowered.
mlir::LogicalResult verifyContract(CallOp call);

/// Describes each operator in the table of ranks that has no row.
std::vector<std::string> findContractMismatches();

/// Makes runs fail at sizes for which `holds` is zero, or the pass if it always is. The message is
/// "aten.NAME needs `what`".
mlir::LogicalResult requireOfSizes(CallOp call, sym::Expr holds, const llvm::Twine &what);

} // namespace ingot::aten

#endif
