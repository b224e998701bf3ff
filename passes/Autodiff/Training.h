// What the passes of `--train` share: what is trained, and the report of what they decided.

#ifndef INGOT_PASSES_AUTODIFF_TRAINING_H
#define INGOT_PASSES_AUTODIFF_TRAINING_H

#include "ingot/Dialect/Prim/Tensor.h"
#include "ingot/Passes/Autodiff.h"
#include "ingot/Support/Report.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/JSON.h"

namespace ingot::autodiff {

constexpr llvm::StringLiteral kNameAttribute = "ingot.name";
constexpr llvm::StringLiteral kBackward = "backward", kStep = "step";
/// Of each value within the tensor that holds the saved ones.
constexpr int64_t kSavedAlignment = 256;

/// Null if there is none.
mlir::func::FuncOp findTrained(mlir::ModuleOp module);
/// That function, and the code of branches and loops, any of which it may call.
llvm::SmallVector<mlir::func::FuncOp> findRecorded(mlir::ModuleOp module);

/// A trained tensor within a global.
struct Parameter {
  /// Its elements, from a tensor of the global's shape.
  prim::Tensor read(prim::Tensor storage) const;
  /// `storage`, with `value` in those elements.
  prim::Tensor write(prim::Tensor storage, prim::Tensor value) const;

  llvm::SmallVector<llvm::StringRef, 1> names; ///< Tied weights have several
  sym::Shape shape, strides;
  int64_t offset;
};

llvm::SmallVector<Parameter, 1> parametersOf(prim::GlobalOp global);

/// The shortest of "a", "a.b" and "a.b.c" that a pattern matches, for the name "a.b.c". In a
/// pattern, `*` stands for any text.
std::optional<llvm::StringRef> matchPrefix(llvm::ArrayRef<std::string> patterns,
                                           llvm::StringRef name);

inline sym::Expr bytesOf(prim::TensorType type) {
  return type.getNumElements() * byteSize(type.getDType());
}
/// The room that a saved value takes.
inline sym::Expr roomFor(prim::TensorType type) {
  return sym::ceilDiv(bytesOf(type), kSavedAlignment) * kSavedAlignment;
}

inline void reportSavedBytes(mlir::ModuleOp module, sym::Expr room) {
  int64_t most = room.range().max;
  report(module, "saved_bytes", most == sym::kUnbounded ? llvm::json::Value(nullptr) : most);
}

/// Names come from archives, and may be any bytes.
llvm::json::Value text(llvm::StringRef bytes);

} // namespace ingot::autodiff

#endif
