// Chooses how each operation runs along one axis of the mesh.

#ifndef INGOT_PASSES_SHARDING_PROPAGATION_H
#define INGOT_PASSES_SHARDING_PROPAGATION_H

#include "Rules.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace ingot::sharding {

struct Strategy {
  /// Of the rule's space. Without one, every rank runs the whole operation.
  std::optional<Split> split;
  llvm::SmallVector<Placement, 3> operands, results;
};

class Propagation {
public:
  Propagation(mlir::ModuleOp module, MeshAxis mesh) : module(module), mesh(mesh), symbols(module) {}

  mlir::LogicalResult run();

  const Rule &ruleOf(mlir::Operation *op) const { return rules.find(op)->second; }
  const Strategy &strategyOf(mlir::Operation *op) const { return strategies.find(op)->second; }
  Placement placementOf(mlir::Value value) const { return facts.find(value)->second.placement; }
  Placement placementOf(GlobalOp global) const { return globals.lookup(global).placement; }
  /// How the caller holds an argument or a result.
  Placement boundaryOf(mlir::BlockArgument argument) const;
  Placement boundaryOf(mlir::func::FuncOp function, unsigned result) const;
  bool isPaddedWithZeros(mlir::Value value) const;

private:
  struct Facts {
    Placement placement;
    /// The weight whose split this follows from, if the compiler may choose where that is cut.
    GlobalOp seed;
    /// The global that this is a view of.
    GlobalOp viewed;
    /// What it has been redistributed to, which further users get for nothing.
    llvm::SmallVector<Placement, 1> alsoHeld;
  };

  void sweep();
  void visit(mlir::Operation *op);
  void adopt(mlir::Operation *op, Strategy strategy);
  Strategy choose(mlir::Operation *op, const Rule &rule);
  std::optional<Strategy> divide(mlir::Operation *op, const Rule &rule, Split split) const;
  int64_t costOf(mlir::Operation *op, const Strategy &strategy) const;
  llvm::SmallVector<Split, 2> liftOperand(const Rule &rule, mlir::OpOperand &operand) const;

  void reconsiderSeeds(mlir::Operation *op, const Rule &rule);
  std::optional<Split> findCut(const Access &access, Split given) const;
  void recut(mlir::Value value, Placement wanted);
  bool inferState();

  mlir::ModuleOp module;
  MeshAxis mesh;
  mlir::SymbolTable symbols;
  llvm::DenseMap<mlir::Operation *, Rule> rules;
  llvm::DenseMap<mlir::Operation *, Strategy> strategies;
  llvm::DenseMap<mlir::Value, Facts> facts;
  llvm::DenseMap<GlobalOp, Facts> globals;
  llvm::MapVector<GlobalOp, Placement> recuts;
};

} // namespace ingot::sharding

#endif
