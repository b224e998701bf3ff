// The ways to quantize weights. docs/quantization.md defines them.

#ifndef INGOT_SUPPORT_ENCODING_H
#define INGOT_SUPPORT_ENCODING_H

#include "mlir/IR/Operation.h"

namespace ingot {

enum class Encoding { Int8, Int4, Fp8 };

/// As `--quantize` and the IR spell them.
constexpr std::array<llvm::StringLiteral, 3> kEncodingNames{"int8", "int4", "fp8"};
/// A string that says how an operation's weights are packed.
constexpr llvm::StringLiteral kEncodingAttribute = "encoding";

inline llvm::StringRef nameOf(Encoding encoding) {
  return kEncodingNames[static_cast<size_t>(encoding)];
}

inline std::optional<Encoding> parseEncoding(llvm::StringRef name) {
  const auto *found = llvm::find(kEncodingNames, name);
  if (found == kEncodingNames.end())
    return std::nullopt;
  return static_cast<Encoding>(found - kEncodingNames.begin());
}

inline std::optional<Encoding> encodingOf(mlir::Operation *op) {
  auto name = op ? op->getAttrOfType<mlir::StringAttr>(kEncodingAttribute) : nullptr;
  return name ? parseEncoding(name) : std::nullopt;
}

} // namespace ingot

#endif
