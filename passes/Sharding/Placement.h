// Where a tensor's elements lie along one axis of the mesh, and how that carries through index
// maps.

#ifndef INGOT_PASSES_SHARDING_PLACEMENT_H
#define INGOT_PASSES_SHARDING_PLACEMENT_H

#include "ingot/Dialect/Prim/Mesh.h"

namespace ingot::sharding {

using namespace prim;
using sym::Expr;
using sym::Shape;

struct Placement {
  enum Kind { Replicate, Shard, Partial };

  Placement() = default;
  Placement(Split split) : kind(Shard), split(split) {}
  /// The tensor is what `combiner` makes of the ranks' tensors.
  Placement(Combiner combiner) : kind(Partial), combiner(combiner) {}

  bool isShard() const { return kind == Shard; }
  bool isPartial() const { return kind == Partial; }
  /// As in a plan: "Shard(1)".
  std::string str() const;
  friend bool operator==(const Placement &, const Placement &) = default;

  Kind kind = Replicate;
  Split split;
  Combiner combiner = Combiner::Sum;
};

/// On a global, an argument, a result or a `prim.pack`: a string for each axis of the mesh, which
/// is a Request or empty.
constexpr llvm::StringLiteral kPlacementAttribute = "ingot.placement";
/// On an argument or a result: the caller holds only the rank's part.
constexpr llvm::StringLiteral kLocalAttribute = "ingot.local";

/// "Replicate", "Partial", "Shard(d)" or "Blocks(d)". The last is what a style asks for: it leaves
/// the compiler to choose where to cut, such as between heads.
struct Request {
  Placement::Kind kind = Placement::Replicate;
  int64_t axis = 0;
  bool flexible = false;

  static std::optional<Request> parse(llvm::StringRef text);
  /// From a value of kPlacementAttribute, which may be null.
  static std::optional<Request> find(mlir::Attribute placements, MeshAxis mesh);
  std::string str() const;
  Placement on(Sizes shape, MeshAxis mesh) const;
};

/// Cuts each `period` between multiples of `granule`. If there are fewer of those than ranks, and
/// they go evenly, several ranks hold each.
Split splitInGranules(int64_t axis, int64_t period, int64_t granule, int64_t ranks);

/// Whether no part has padding.
bool isEven(Split split, MeshAxis mesh);
Shape localShape(Sizes shape, Placement placement);

/// Index `local` of part `part`, as an index of the whole, and whether it is not padding. `size` is
/// that of the whole axis. The index of padding is that of some element.
struct WholeIndex {
  Expr index, isValid;
};
WholeIndex toWholeIndex(Split split, Expr size, Expr part, Expr local, MeshAxis mesh);

/// A rate at which an index rises with a variable.
struct Slope {
  Expr rise, run;
};
llvm::SmallVector<Slope, 2> slopesOf(Expr index, Expr variable);

/// How the points of a space reach the elements of a tensor.
struct Access {
  Sizes space;
  Sizes map; ///< In the axis variables of `space`
  Sizes shape;
  MeshAxis mesh;
  bool mayLeave = false; ///< A point whose indices are out of bounds reaches no element.

  /// The splits of the space under which each rank touches only its own part of the tensor.
  llvm::SmallVector<Split, 2> lift(Split ofTensor) const;
  /// The placement that the tensor needs under a split of the space, if any will do.
  std::optional<Placement> project(Split ofSpace) const;
  /// The map from a rank's part of the space to its part of the tensor, if it stays there.
  std::optional<Shape> localize(Split ofSpace, Placement ofTensor) const;
};

} // namespace ingot::sharding

#endif
