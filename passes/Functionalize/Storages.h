// The current value of every reference, as a function is stepped through.

#ifndef INGOT_PASSES_FUNCTIONALIZE_STORAGES_H
#define INGOT_PASSES_FUNCTIONALIZE_STORAGES_H

#include "ViewMaps.h"

#include <deque>

namespace ingot::functionalize {

/// Only a root holds a value. A view is taken from its parent when it is read, and that value
/// serves until the storage is next written.
class Storages {
public:
  explicit Storages(mlir::ImplicitLocOpBuilder &builder) : builder(builder) {}

  void addRoot(mlir::Value reference, mlir::Value value);
  /// Makes each later write to `root` a store into `memory`, of which it is the view `layout`.
  void keepIn(mlir::Value root, mlir::Value memory, ViewMap layout);
  /// That memory after the writes so far, or null.
  mlir::Value memoryOf(mlir::Value root) const { return nodes.at(root)->memory; }
  void addView(mlir::Value reference, mlir::Value parent, ViewMap map);
  void addBitcast(mlir::Value reference, mlir::Value parent);
  /// Another name for the same elements.
  void addAlias(mlir::Value reference, mlir::Value same) { nodes[reference] = nodes.lookup(same); }

  prim::Tensor read(mlir::Value reference) { return read(*nodes.at(reference)); }
  /// `value` has the reference's shape and dtype.
  void write(mlir::Value reference, prim::Tensor value) { write(*nodes.at(reference), value); }

  /// What `reference` would hold if its root held `value`.
  prim::Tensor readFrom(mlir::Value reference, prim::Tensor value);

  /// The root's indices of the reference's first element, if index maps alone lead there.
  std::optional<sym::Shape> locate(mlir::Value reference) const;

private:
  struct Node {
    aten::TensorType type;
    mlir::Location loc;
    Node *parent = nullptr;
    Node *root = nullptr;
    /// Nothing for a root or a bitcast.
    std::optional<ViewMap> view;
    mlir::Value value;
    /// For a root, the number of writes so far; for a view, that number when `value` was taken.
    unsigned version = 0;
    /// For a root whose writes are stores.
    mlir::Value memory;
    ViewMap layout;

    /// Whether an index map alone leads to the parent.
    bool isMapped() const { return view && !view->offset; }
  };

  Node &add(mlir::Value reference, mlir::Value parent);
  prim::Tensor read(Node &node);
  prim::Tensor step(Node &view, prim::Tensor parent);
  void write(Node &node, prim::Tensor value);
  void store(Node &node, prim::Tensor value);

  mlir::ImplicitLocOpBuilder &builder;
  std::deque<Node> pool;
  llvm::DenseMap<mlir::Value, Node *> nodes;
};

} // namespace ingot::functionalize

#endif
