// Prints calls of custom operators and collectives.

#ifndef INGOT_LIB_TARGET_SHIM_EXTERNAL_H
#define INGOT_LIB_TARGET_SHIM_EXTERNAL_H

#include "ingot/Dialect/Plan/External.h"

#include "llvm/Support/Error.h"

namespace ingot::shim {

/// Refuses a call whose string arguments C cannot hold.
llvm::Error checkStrings(plan::ExternOp call);

/// A statement of an entry's body. The functions spell a buffer's address and a size.
std::string printExternal(plan::ExternOp call, bool isCuda,
                          llvm::function_ref<std::string(mlir::Value)> address,
                          llvm::function_ref<std::string(sym::Expr)> size);

} // namespace ingot::shim

#endif
