// Writes the host's part of a plan: sizes that depend on data, checks, branches and loops.

#ifndef INGOT_PASSES_PLAN_STEERING_H
#define INGOT_PASSES_PLAN_STEERING_H

#include "ingot/Dialect/Plan/Control.h"
#include "ingot/Dialect/Prim/Control.h"

namespace ingot {

/// What the functions that are inlined into one entry share.
struct EntryFlow {
  plan::DataSizes sizes;
  uint64_t labels = 0;
};

/// Follows one function. Each of its guards is checked as soon as all its symbols have values.
class Steering {
public:
  Steering(mlir::Operation *function, const mlir::SymbolTable &symbols, EntryFlow &flow,
           mlir::ImplicitLocOpBuilder &builder);

  /// Whether a size of `type` gets its value later in this function.
  bool isUndecided(prim::TensorType type) const;
  /// Takes the guards that need nothing more. Null if there are none.
  mlir::ArrayAttr takeGuards();
  void checkGuards();

  void fetch(prim::SizeOp size, mlir::Value buffer);
  /// Gives the sizes that `branch` leaves open the values that they have in `types`.
  void assign(prim::IfOp branch, mlir::TypeRange types);

  /// `word` is the buffer of a condition that is not an expression.
  void branch(prim::IfOp branch, mlir::Value word, llvm::function_ref<void()> onTrue,
              llvm::function_ref<void()> onFalse);
  void loop(prim::LoopOp loop, mlir::Value word, llvm::function_ref<void()> body);

private:
  bool isUndecided(sym::Expr size) const;
  void decide(sym::Expr symbol, std::optional<sym::Expr> bound);
  std::optional<sym::Expr> upperBound(sym::Expr size) const;
  std::optional<sym::Expr> boundFromGuards(sym::Expr symbol) const;
  void jump(uint64_t label, prim::ExprAttr holds = {}, mlir::Value word = {});

  EntryFlow &flow;
  mlir::ImplicitLocOpBuilder &b;
  llvm::SmallVector<mlir::DictionaryAttr> guards;
  /// The symbols that have no value yet, each with the guards that wait for it.
  llvm::DenseMap<sym::Expr, llvm::SmallVector<size_t>> undecided;
  llvm::SmallVector<size_t> ready; ///< The guards that wait for nothing, and are not yet checked
};

} // namespace ingot

#endif
