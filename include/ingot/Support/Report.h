// How a pass tells users what it decided.

#ifndef INGOT_SUPPORT_REPORT_H
#define INGOT_SUPPORT_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace ingot {

/// Sets a key of the library's metadata.
inline void report(mlir::ModuleOp module, llvm::StringRef key, const llvm::json::Value &value) {
  constexpr llvm::StringLiteral kAttribute = "ingot.metadata";
  mlir::NamedAttrList keys(module->getAttrOfType<mlir::DictionaryAttr>(kAttribute));
  keys.set(key, mlir::StringAttr::get(module.getContext(), llvm::formatv("{0}", value)));
  module->setAttr(kAttribute, keys.getDictionary(module.getContext()));
}

} // namespace ingot

#endif
