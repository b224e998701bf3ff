// What the core knows of a sharded model. runtime/mesh has the rest, which only such a model links.

#ifndef INGOT_RUNTIME_CORE_MESH_H
#define INGOT_RUNTIME_CORE_MESH_H

#include "core/shim.h"

#include <stdbool.h>

#pragma GCC visibility push(hidden)

enum { INGOT_MAX_MESH_AXES = 4 };

/// prim::Split, along an axis of the mesh. Axis -1 leaves all but the first rank with zeros.
typedef struct {
  int64_t mesh_axis, axis, period, chunk, copies;
} IngotSplit;

/// How a storage is dealt out. Each split applies to what those before it leave.
struct IngotParts {
  int64_t element_bytes;
  int32_t ndim;
  const int64_t *whole, *part; ///< Shapes
  int32_t num_splits;
  const IngotSplit *splits;
};

/// Ranks are numbered row-major over the axes.
struct IngotMeshLayout {
  const char *text; ///< "dp=2,tp=4"
  int32_t num_axes;
  int64_t sizes[INGOT_MAX_MESH_AXES];
  /// Takes the place of the backend's `load`, which it calls. It sets the model's `mesh`, even if
  /// it then fails.
  ingot_status (*load)(ingot_model *model, void *communicator, ingot_error *error);
};

ingot_status ingot_mpi_load(ingot_model *model, void *communicator, ingot_error *error);
ingot_status ingot_nccl_load(ingot_model *model, void *communicator, ingot_error *error);

/// In the order of prim::Collective.
typedef enum {
  INGOT_ALL_REDUCE,
  INGOT_ALL_GATHER,
  INGOT_REDUCE_SCATTER,
  INGOT_ALL_TO_ALL
} IngotCollective;

typedef struct {
  IngotCollective kind;
  int axis; ///< Of the mesh, or -1 for all ranks.
  const void *from;
  void *to;      ///< The same as `from` in an all-reduce.
  int64_t count; ///< Elements in what one rank gives another.
  DLDataType dtype;
  void *stream;
  int32_t *fault; ///< If not NULL, becomes a fault that any rank has met.
} IngotExchange;

/// A transport's own struct begins with this.
struct IngotMesh {
  int rank, size;
  int64_t coordinates[INGOT_MAX_MESH_AXES];
  int threads;    ///< This rank's share of the machine's processors.
  uint32_t runs;  ///< Refused ones too, or one rank's next call would pass for another's last.
  double timeout; ///< In seconds.
  bool broken;    ///< A collective was given up, so the ranks no longer agree on what comes next.

  ingot_status (*exchange)(const ingot_model *model, IngotExchange exchange, ingot_error *error);
  /// On a GPU: returns once a CUevent has happened, or else gives up the collectives before it.
  ingot_status (*await)(const ingot_model *model, void *event, ingot_error *error);
  void (*close)(ingot_model *model);
};

/// Turns the shape of a whole tensor, stored with its axes in `order`, into that of a part.
void ingot_shape_of_part(const IngotParts *parts, const int32_t *order, int64_t *shape);
int64_t ingot_whole_bytes(const IngotParts *parts);
/// Copies a rank's part out of a whole storage, and touches no other. Padding becomes zero.
void ingot_cut_part(const IngotParts *parts, const int64_t *coordinates, const char *whole,
                    char *part);

/// Copies a sharded state out of a context or into it, as a whole tensor. All ranks read together.
ingot_status ingot_copy_whole_state(ingot_context *context, size_t index, char *whole, bool on_host,
                                    bool write, void *stream, ingot_error *error);

/// Fails if the mesh is broken. It may be NULL.
ingot_status ingot_mesh_check(const IngotMesh *mesh, ingot_error *error);
void ingot_mesh_coordinates(int64_t rank, int64_t *coordinates);

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_MESH_H
