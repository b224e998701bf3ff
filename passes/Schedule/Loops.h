// Builds loops, branches, indices and memory accesses, in terms of symbolic positions.

#ifndef INGOT_PASSES_SCHEDULE_LOOPS_H
#define INGOT_PASSES_SCHEDULE_LOOPS_H

#include "Arithmetic.h"

#include "ingot/Support/Target.h"

namespace ingot::schedule {

/// A position that mentions `lane()` stands for a vector of elements, and any other for one.
class Loops {
public:
  /// Code goes at the end of `body`.
  Loops(mlir::Block &body, mlir::Location loc, Target target, int64_t width);

  sym::Expr lane() const { return laneVariable; }
  int64_t lanesAt(sym::Expr position) const { return position.mentions(lane()) ? width : 1; }
  sym::Expr atLane(sym::Expr position, int64_t index) const;

  /// A new variable that stands for `value`, which is in [0, extent).
  sym::Expr bind(mlir::Value value, sym::Expr extent);
  mlir::Value index(sym::Expr expr);
  mlir::Value load(mlir::Value buffer, DType dtype, sym::Expr position);
  void store(mlir::Value value, mlir::Value buffer, DType dtype, sym::Expr position);

  /// Runs `body` for first, first + step, ... below `count`, threading `carried`, which may be
  /// null.
  mlir::Value loop(sym::Expr count, mlir::Value carried,
                   llvm::function_ref<mlir::Value(sym::Expr, mlir::Value)> body,
                   sym::Expr first = 0, int64_t step = 1);
  mlir::Value choose(mlir::Value condition, mlir::Type type, llvm::function_ref<mlir::Value()> then,
                     llvm::function_ref<mlir::Value()> otherwise);
  /// If `loadsAreSafe`, the loads of `body` may be done whether or not the condition holds.
  void when(mlir::Value condition, llvm::function_ref<void()> body, bool loadsAreSafe = false);

  /// Like `when`, but after all else in the present loop or branch, so that it keeps no load
  /// waiting.
  void finallyWhen(mlir::Value condition, std::function<void()> body);
  /// Ends the block that the constructor was given.
  void finish(mlir::ValueRange results = {});

  /// What `compute` gives for (`key`, `position`). It runs at most once where that is in sight, and
  /// outside the loops that the position does not depend on.
  mlir::Value once(mlir::Value key, sym::Expr position, llvm::function_ref<mlir::Value()> compute,
                   bool isLoad = false);
  void remember(mlir::Value key, sym::Expr position, mlir::Value value);

  mlir::ImplicitLocOpBuilder builder;
  Arithmetic arithmetic{builder};
  const Target target;
  const int64_t width;

private:
  /// What may move out of a scope.
  enum class Escapes { Nothing, Loads, Everything };

  struct Scope {
    Scope *parent = nullptr;
    mlir::Operation *owner = nullptr;
    Escapes escapes = Escapes::Nothing;
    llvm::DenseMap<std::pair<mlir::Value, sym::Expr>, mlir::Value> known;
    llvm::SmallVector<sym::Expr> variables;
    llvm::SmallVector<std::pair<mlir::Value, std::function<void()>>, 0> deferred;
  };

  void inside(mlir::Block &block, Escapes escapes, llvm::function_ref<mlir::Value()> body);
  void runDeferred();
  bool isVectorAccess(sym::Expr position) const;

  sym::Expr laneVariable;
  Scope root;
  Scope *current = &root;
  llvm::DenseMap<sym::Expr, mlir::Value> bindings;
};

} // namespace ingot::schedule

#endif
