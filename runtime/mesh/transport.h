// What the MPI and NCCL transports share.

#ifndef INGOT_RUNTIME_MESH_TRANSPORT_H
#define INGOT_RUNTIME_MESH_TRANSPORT_H

#include "core/backend.h"
#include "core/mesh.h"

/// What mpirun, srun or torchrun says in the environment. Without one, this is the only process.
typedef struct {
  int rank, size;
  int local_rank, local_size; ///< On this machine
  bool speaks_mpi;
} IngotLaunch;

IngotLaunch ingot_read_launch(void);

/// Gives the model a zeroed mesh of `bytes`.
ingot_status ingot_mesh_create(ingot_model *model, size_t bytes, ingot_error *error);
/// Fails unless the mesh has `size` ranks.
ingot_status ingot_mesh_join(IngotMesh *mesh, int rank, int size, ingot_error *error);
/// How many ranks lie along `axis`, or in all if it is -1.
int64_t ingot_mesh_ranks(const IngotMesh *mesh, int axis);
/// Ranks that differ only along `axis` have the same.
int ingot_mesh_group(const IngotMesh *mesh, int axis);

/// Waits without keeping a processor from the ranks that are still working.
typedef struct {
  double start;
} IngotPatience;

/// Pauses, for longer as time goes on. Fails, and breaks the mesh, once its timeout has passed.
ingot_status ingot_mesh_pause(IngotMesh *mesh, IngotPatience *patience, ingot_error *error);

/// Fills a table of functions from names that each end with a zero. Gives a missing one, or NULL.
const char *ingot_resolve(void *library, const char *names, void *table);

/// Gives every process of MPI's world the bytes of its first.
ingot_status ingot_mpi_share(IngotMesh *mesh, void *data, int bytes, ingot_error *error);

#endif // INGOT_RUNTIME_MESH_TRANSPORT_H
