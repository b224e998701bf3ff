// The current value of every reference, as a function is stepped through.

#include "Storages.h"

#include "ingot/Dialect/Prim/Effects.h"

using namespace mlir;

namespace ingot::functionalize {

Storages::Node &Storages::add(Value reference, Value parent) {
  Node &node = pool.emplace_back(Node{aten::referenceTypeOf(reference), reference.getLoc()});
  node.parent = parent ? nodes.at(parent) : nullptr;
  node.root = parent ? node.parent->root : &node;
  nodes[reference] = &node;
  return node;
}

void Storages::addRoot(Value reference, Value value) { add(reference, {}).value = value; }

void Storages::keepIn(Value root, Value memory, ViewMap layout) {
  Node &node = *nodes.at(root);
  node.memory = memory;
  node.layout = std::move(layout);
}

void Storages::addView(Value reference, Value parent, ViewMap map) {
  add(reference, parent).view = std::move(map);
}

void Storages::addBitcast(Value reference, Value parent) { add(reference, parent); }

prim::Tensor Storages::step(Node &view, prim::Tensor parent) {
  return view.view ? view.view->read(parent)
                   : reinterpret(parent, view.type.getShape(), view.type.getDType());
}

prim::Tensor Storages::readFrom(Value reference, prim::Tensor value) {
  SmallVector<Node *> chain;
  for (Node *at = nodes.at(reference); at->parent; at = at->parent)
    chain.push_back(at);
  for (Node *view : llvm::reverse(chain))
    value = step(*view, value);
  return value;
}

prim::Tensor Storages::read(Node &node) {
  SmallVector<Node *> stale;
  for (Node *at = &node; !at->value || at->version != node.root->version; at = at->parent)
    stale.push_back(at);

  // A view keeps its own origin, not that of the operation which reads it.
  Location reader = builder.getLoc();
  for (Node *view : llvm::reverse(stale)) {
    builder.setLoc(view->loc);
    view->value = step(*view, {builder, view->parent->value}).value();
    view->version = node.root->version;
  }
  builder.setLoc(reader);
  return {builder, node.value};
}

void Storages::store(Node &node, prim::Tensor value) {
  ViewMap place{sym::Shape(value.shape()), prim::axisVariables(value.shape())};
  Node *at = &node;
  for (; at->isMapped(); at = at->parent)
    place.map = prim::applyMap(at->view->map, place.map);
  if (Node *parent = at->parent) {
    // No index map leads further, so all of this view is written back.
    if (at != &node)
      value = place.write(read(*at), value);
    return store(*parent,
                 at->view ? at->view->write(read(*parent), value)
                          : reinterpret(value, parent->type.getShape(), parent->type.getDType()));
  }
  if (value.numel() == 0)
    return;
  at->memory = prim::StoreOp::create(builder, at->memory.getType(), at->memory, value.value(),
                                     prim::applyMap(at->layout.map, place.map));
  at->value = at->layout.read({builder, at->memory}).value();
  ++at->version;
}

void Storages::write(Node &node, prim::Tensor value) {
  if (node.root->memory)
    return store(node, value);
  prim::Tensor written = value;
  for (Node *at = &node; at->parent;) {
    Node *source = at->parent;
    if (!at->view) {
      value = reinterpret(value, source->type.getShape(), source->type.getDType());
    } else if (at->view->inverse) {
      value = value.view(source->type.getShape(), [&](Sizes) { return *at->view->inverse; });
    } else {
      // One scatter into the root can be done in place; one for each step would copy.
      ViewMap composed = *at->view;
      for (; !composed.offset && source->isMapped(); source = source->parent)
        composed.map = prim::applyMap(source->view->map, composed.map);
      value = composed.write(read(*source), value);
    }
    at = source;
  }
  node.root->value = value.value();
  ++node.root->version;

  // Reading back what was written needs no view, unless the view holds some element twice.
  if (node.parent && node.type.getDenseOrder()) {
    node.value = written.value();
    node.version = node.root->version;
  }
}

std::optional<sym::Shape> Storages::locate(Value reference) const {
  const Node *at = nodes.at(reference);
  sym::Shape indices(at->type.getRank(), 0);
  for (; at->isMapped(); at = at->parent)
    indices = prim::applyMap(at->view->map, indices);
  return at->parent ? std::nullopt : std::optional(indices);
}

} // namespace ingot::functionalize
