#define _GNU_SOURCE
#include "mesh/transport.h"

#include "core/external.h"
#include "core/watch.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int number_in(const char *variable, int fallback) {
  const char *text = getenv(variable);
  char *end = NULL;
  const long number = text ? strtol(text, &end, 10) : 0;
  return text && end != text && number >= 0 && number <= INT32_MAX ? (int)number : fallback;
}

IngotLaunch ingot_read_launch(void) {
  static const struct {
    const char *rank, *size, *local_rank, *local_size;
    bool speaks_mpi;
  } launchers[] = {
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
       "OMPI_COMM_WORLD_LOCAL_SIZE", true},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", true},
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", false},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE", true}};
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; ++i) {
    const int rank = number_in(launchers[i].rank, -1);
    const int size = number_in(launchers[i].size, 0);
    // srun may speak PMI, but it gives a rank's place on its machine only under its own name.
    const int local_rank = number_in(launchers[i].local_rank, number_in("SLURM_LOCALID", 0));
    if (rank >= 0 && rank < size)
      return (IngotLaunch){rank, size, local_rank, number_in(launchers[i].local_size, 1),
                           launchers[i].speaks_mpi};
  }
  return (IngotLaunch){0, 1, 0, 1, false};
}

ingot_status ingot_mesh_create(ingot_model *model, size_t bytes, ingot_error *error) {
  IngotMesh *mesh = model->mesh = calloc(1, bytes);
  if (!mesh)
    return ingot_out_of_host_memory(error);
  mesh->timeout = number_in("INGOT_TIMEOUT", 300);
  mesh->threads = (int)(sysconf(_SC_NPROCESSORS_ONLN) / max_of(ingot_read_launch().local_size, 1));
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    mesh->threads = (int)min_of(mesh->threads, CPU_COUNT(&allowed));
  mesh->threads = (int)max_of(mesh->threads, 1);
  return INGOT_OK;
}

ingot_status ingot_mesh_join(IngotMesh *mesh, int rank, int size, ingot_error *error) {
  const IngotMeshLayout *layout = ingot_library.mesh;
  int wanted = 1;
  for (int32_t axis = 0; axis < layout->num_axes; ++axis)
    wanted *= (int)layout->sizes[axis];
  if (size != wanted)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "this library was compiled with --mesh %s and needs %d rank%s, but there %s "
                      "%d; start it with `mpirun -n %d`",
                      layout->text, wanted, wanted == 1 ? "" : "s", size == 1 ? "is" : "are", size,
                      wanted);
  mesh->rank = rank;
  mesh->size = size;
  ingot_mesh_coordinates(rank, mesh->coordinates);
  return INGOT_OK;
}

int64_t ingot_mesh_ranks(const IngotMesh *mesh, int axis) {
  return axis < 0 ? mesh->size : ingot_library.mesh->sizes[axis];
}

int ingot_mesh_group(const IngotMesh *mesh, int axis) {
  int64_t group = 0;
  for (int other = 0; other < ingot_library.mesh->num_axes; ++other)
    if (other != axis)
      group = (group * ingot_library.mesh->sizes[other]) + mesh->coordinates[other];
  return (int)group;
}

ingot_status ingot_mesh_pause(IngotMesh *mesh, IngotPatience *patience, ingot_error *error) {
  const double seconds = ingot_seconds();
  if (patience->start == 0)
    patience->start = seconds;
  const double waited = seconds - patience->start;
  if (mesh->timeout > 0 && waited > mesh->timeout) {
    mesh->broken = true;
    return ingot_fail(error, INGOT_DEVICE_ERROR,
                      "rank %d has waited %.0f s for the others; one has stopped, or makes other "
                      "calls (INGOT_TIMEOUT sets the limit)",
                      mesh->rank, mesh->timeout);
  }
  // A nap of a hundredth of the wait so far can add no more than that to it.
  if (waited < 0.005)
    sched_yield();
  else
    nanosleep(&(struct timespec){0, min_of((int64_t)(waited * 1e7), 2000000)}, NULL);
  return INGOT_OK;
}

const char *ingot_resolve(void *library, const char *names, void *table) {
  for (char *slot = table; *names; names += strlen(names) + 1, slot += sizeof(void *)) {
    void *address = dlsym(library, names);
    if (!address)
      return names;
    memcpy(slot, (const void *)&address, sizeof address);
  }
  return NULL;
}

//===- The functions that prim::Communicator calls -------------------------------------------===//

static ingot_status collective(const ingot_op_call *call, IngotCollective kind) {
  const IngotExternalCall *site = (const IngotExternalCall *)call;
  const DLTensor *operand = call->arguments[0].as.tensor;
  const int64_t elements = ingot_op_elements(operand);
  const IngotExchange exchange = {
      .kind = kind,
      .axis = (int)call->arguments[1].as.integer,
      .from = operand->data,
      .to = kind == INGOT_ALL_REDUCE ? operand->data : call->results[0].data,
      .count = kind <= INGOT_ALL_GATHER ? elements : elements / operand->shape[0],
      .dtype = operand->dtype,
      .stream = call->stream,
      .fault = site->fault};
  return site->model->mesh->exchange(site->model, exchange, call->error);
}

ingot_op_function ingot_mesh_all_reduce, ingot_mesh_all_gather, ingot_mesh_reduce_scatter,
    ingot_mesh_all_to_all;

ingot_status ingot_mesh_all_reduce(const ingot_op_call *call) {
  return collective(call, INGOT_ALL_REDUCE);
}
ingot_status ingot_mesh_all_gather(const ingot_op_call *call) {
  return collective(call, INGOT_ALL_GATHER);
}
ingot_status ingot_mesh_reduce_scatter(const ingot_op_call *call) {
  return collective(call, INGOT_REDUCE_SCATTER);
}
ingot_status ingot_mesh_all_to_all(const ingot_op_call *call) {
  return collective(call, INGOT_ALL_TO_ALL);
}
