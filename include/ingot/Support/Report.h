// How a pass tells users what it decided.

#ifndef INGOT_SUPPORT_REPORT_H
#define INGOT_SUPPORT_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace ingot {

constexpr llvm::StringLiteral kReportAttribute = "ingot.metadata";

/// Sets a key of the library's metadata.
inline void report(mlir::ModuleOp module, llvm::StringRef key, const llvm::json::Value &value) {
  mlir::NamedAttrList keys(module->getAttrOfType<mlir::DictionaryAttr>(kReportAttribute));
  keys.set(key, mlir::StringAttr::get(module.getContext(), llvm::formatv("{0}", value)));
  module->setAttr(kReportAttribute, keys.getDictionary(module.getContext()));
}

inline bool hasReported(mlir::ModuleOp module, llvm::StringRef key) {
  auto keys = module->getAttrOfType<mlir::DictionaryAttr>(kReportAttribute);
  return keys && keys.contains(key);
}

} // namespace ingot

#endif
