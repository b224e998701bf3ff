// Programs that run on several ranks at once: their mesh, their collectives, and how the parts that
// the ranks hold make up a whole tensor.

#ifndef INGOT_DIALECT_PRIM_MESH_H
#define INGOT_DIALECT_PRIM_MESH_H

#include "ingot/Dialect/Prim/Tensor.h"

#include "mlir/IR/BuiltinOps.h"

namespace ingot::prim {

/// On a module: an array of `{name, size}`. Ranks are numbered row-major over the axes.
constexpr llvm::StringLiteral kMeshAttribute = "ingot.mesh";
/// On a global, an argument or a result whose type is that of one rank's part; see `Sharded`.
constexpr llvm::StringLiteral kShardAttribute = "ingot.shard";
/// On a collective: why it is there.
constexpr llvm::StringLiteral kCauseAttribute = "ingot.cause";
/// On a module: the axis of the mesh for each process group that an archive names.
constexpr llvm::StringLiteral kGroupsAttribute = "ingot.groups";
/// A pass that fails leaves this on the module if the mesh or the plan is at fault, not the model.
constexpr llvm::StringLiteral kBadMeshAttribute = "ingot.bad_mesh";

struct MeshAxis {
  llvm::StringRef name;
  int64_t size;
  int64_t index; ///< -1 for all the ranks as one axis

  /// The size symbol that is the rank's coordinate.
  sym::Expr rank() const;
};

/// Empty for a module that is not sharded.
llvm::SmallVector<MeshAxis> meshOf(mlir::ModuleOp module);

/// How one axis of a tensor is dealt out over one axis of the mesh.
///
/// Each run of `period` elements is cut into parts of `chunk`, and rank r holds part r / copies of
/// every run. Parts that reach past the end of a run are padded, so all ranks have one shape.
struct Split {
  int64_t axis = 0;
  sym::Expr period, chunk;
  int64_t copies = 1;

  friend bool operator==(const Split &, const Split &) = default;
};

/// The value of kShardAttribute.
struct Sharded {
  TensorType whole;
  /// A mesh axis and its split, each applying to what those before it leave. A split along axis -1
  /// stands for Partial.
  llvm::SmallVector<std::pair<int64_t, Split>, 2> splits;

  static std::optional<Sharded> from(mlir::Attribute attribute);
  mlir::Attribute toAttribute() const;
};

/// On a module: an array of `{entry, kind, name, parts}` for the inputs and outputs that are parts.
constexpr llvm::StringLiteral kLocalTensorsAttribute = "ingot.local_tensors";

/// A global's type and `tensors` as they were before it was sharded.
std::pair<TensorType, mlir::ArrayAttr> wholeOf(GlobalOp global);
/// For each axis of one of the `tensors` of a storage, the storage's own. Nothing unless the tensor
/// is the storage, with its axes in any order.
std::optional<llvm::SmallVector<int64_t>> findStoredAxes(Sizes storage,
                                                         mlir::DictionaryAttr tensor);
/// Makes `global` a part, of shape `part`, of what `parts` describes. Each of its `tensors` must
/// have been the storage, either whole or as it is now.
void setParts(GlobalOp global, Sizes part, Sharded parts);

/// In the last three, the operand or the result has a leading axis with an entry for each rank.
enum class Collective {
  AllReduce,     ///< [...] to [...], summing
  AllGather,     ///< [...] to [ranks, ...]
  ReduceScatter, ///< [ranks, ...] to [...], summing
  AllToAll,      ///< [ranks, ...] to [ranks, ...]
};

/// The prefix of the functions of runtime/mesh/transport.c.
constexpr llvm::StringLiteral kCollectivePrefix = "ingot_mesh_";

/// What each `prim.extern` that `communicate` builds has in common.
struct Communicator {
  MeshAxis axis;
  std::string cause;
  /// Numbers the calls, if they must run even where this rank does not use them.
  int64_t *sequence = nullptr;

  Tensor run(Collective kind, Tensor operand) const;
  /// Combines the ranks' tensors element by element, with any combiner and of any type.
  Tensor allReduce(Tensor operand, Combiner combiner) const;
  Tensor reduceScatter(Tensor operand, Combiner combiner) const;
};

} // namespace ingot::prim

#endif
