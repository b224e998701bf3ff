// Collectives on GPUs. NCCL is opened at run time. Names and numbers are those of nccl.h, for NCCL
// 2.18 on.

#define _GNU_SOURCE // For pthread_timedjoin_np and secure_getenv

#include "cuda/model.h"
#include "mesh/transport.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

typedef struct NcclComm *Comm;
typedef struct {
  char bytes[128];
} UniqueId;

enum { NCCL_SUM = 0, NCCL_IN_PROGRESS = 7 };
enum {
  NCCL_UINT8 = 1,
  NCCL_INT32 = 2,
  NCCL_INT64 = 4,
  NCCL_FLOAT16 = 6,
  NCCL_FLOAT32 = 7,
  NCCL_FLOAT64 = 8,
  NCCL_BFLOAT16 = 9
};

#define NCCL_FUNCTIONS(X)                                                                          \
  X(GetUniqueId, (UniqueId *))                                                                     \
  X(CommInitRank, (Comm *, int, UniqueId, int))                                                    \
  X(CommSplit, (Comm, int, int, Comm *, void *))                                                   \
  X(CommCount, (Comm, int *))                                                                      \
  X(CommUserRank, (Comm, int *))                                                                   \
  X(CommCuDevice, (Comm, int *))                                                                   \
  X(CommGetAsyncError, (Comm, int *))                                                              \
  X(CommAbort, (Comm))                                                                             \
  X(CommDestroy, (Comm))                                                                           \
  X(AllReduce, (const void *, void *, size_t, int, int, Comm, CUstream))                           \
  X(AllGather, (const void *, void *, size_t, int, Comm, CUstream))                                \
  X(ReduceScatter, (const void *, void *, size_t, int, int, Comm, CUstream))                       \
  X(Send, (const void *, size_t, int, int, Comm, CUstream))                                        \
  X(Recv, (void *, size_t, int, int, Comm, CUstream))                                              \
  X(GroupStart, (void))                                                                            \
  X(GroupEnd, (void))

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
typedef struct {
#define MEMBER(name, parameters) int(*name) parameters;
  NCCL_FUNCTIONS(MEMBER)
#undef MEMBER
  const char *(*GetErrorString)(int);
} Nccl;
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

typedef struct {
  IngotMesh common;
  Nccl nccl;
  Comm groups[1 + INGOT_MAX_MESH_AXES]; ///< All the ranks, and then those along each axis.
  pthread_t aborting[1 + INGOT_MAX_MESH_AXES];
  int num_aborting;
} NcclMesh;

/// After an error, all that can be done with a communicator is to abort it.
static ingot_status check(NcclMesh *mesh, int result, ingot_error *error) {
  if (result == 0)
    return INGOT_OK;
  mesh->common.broken = true;
  return ingot_fail(error, INGOT_DEVICE_ERROR,
                    "NCCL on rank %d reports: %s (NCCL_DEBUG=WARN says more)", mesh->common.rank,
                    mesh->nccl.GetErrorString(result));
}

static bool has_failed(int result) { return result != 0 && result != NCCL_IN_PROGRESS; }

/// The final result of a call on `group`. If the caller's communicator is nonblocking, so are those
/// split from it, and a call may return before it has queued its work.
static int complete(const Nccl *nccl, Comm group, int result) {
  while (result == NCCL_IN_PROGRESS) {
    sched_yield();
    const int asked = nccl->CommGetAsyncError(group, &result);
    if (asked != 0)
      return asked;
  }
  return result;
}

static int summed_type(DLDataType dtype) {
  if (dtype.code == kDLBfloat)
    return NCCL_BFLOAT16;
  if (dtype.code == kDLFloat)
    return NCCL_FLOAT16 + (dtype.bits / 32);
  return dtype.bits == 64 ? NCCL_INT64 : NCCL_INT32;
}

static int issue(const NcclMesh *mesh, Comm group, IngotExchange x) {
  const Nccl *nccl = &mesh->nccl;
  const size_t bytes = x.count * (x.dtype.bits / 8);
  switch (x.kind) {
  case INGOT_ALL_REDUCE:
    return nccl->AllReduce(x.from, x.to, x.count, summed_type(x.dtype), NCCL_SUM, group, x.stream);
  case INGOT_REDUCE_SCATTER:
    return nccl->ReduceScatter(x.from, x.to, x.count, summed_type(x.dtype), NCCL_SUM, group,
                               x.stream);
  case INGOT_ALL_GATHER:
    return nccl->AllGather(x.from, x.to, bytes, NCCL_UINT8, group, x.stream);
  case INGOT_ALL_TO_ALL:
    break;
  }
  const int64_t size = ingot_mesh_ranks(&mesh->common, x.axis);
  int result = nccl->GroupStart();
  if (result != 0)
    return result;
  for (int peer = 0; peer < size && !has_failed(result); ++peer) {
    result =
        nccl->Send((const char *)x.from + (peer * bytes), bytes, NCCL_UINT8, peer, group, x.stream);
    if (!has_failed(result))
      result = nccl->Recv((char *)x.to + (peer * bytes), bytes, NCCL_UINT8, peer, group, x.stream);
  }
  const int ended = nccl->GroupEnd();
  return has_failed(result) ? result : ended;
}

static ingot_status exchange(const ingot_model *common, IngotExchange x, ingot_error *error) {
  const IngotCudaModel *model = (const IngotCudaModel *)common;
  NcclMesh *mesh = (NcclMesh *)common->mesh;
  INGOT_TRY(ingot_mesh_check(&mesh->common, error));
  if (x.count == 0)
    return INGOT_OK;
  Comm group = mesh->groups[ingot_library.mesh->num_axes > 1 ? 1 + x.axis : 0];
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  const int result = complete(&mesh->nccl, group, issue(mesh, group, x));
  return ingot_cuda_leave(model, &scope, check(mesh, result, error));
}

/// Ends the kernels that wait for a rank which will never come. ncclCommAbort does that at once,
/// but returns only when every graph that holds the communicator is destroyed, so each call gets a
/// thread. That thread runs NCCL's code alone, since it may outlast this library.
static void abort_groups(NcclMesh *mesh) {
  void *(*const start)(void *) = (void *)mesh->nccl.CommAbort;
  for (int i = INGOT_MAX_MESH_AXES; i >= 0; --i) {
    if (mesh->groups[i] &&
        pthread_create(&mesh->aborting[mesh->num_aborting], NULL, start, mesh->groups[i]) == 0) {
      ++mesh->num_aborting;
      mesh->groups[i] = NULL;
    }
  }
}

static ingot_status await(const ingot_model *common, void *event, ingot_error *error) {
  const IngotCudaModel *model = (const IngotCudaModel *)common;
  NcclMesh *mesh = (NcclMesh *)common->mesh;
  IngotPatience patience = {0};
  ingot_status status = ingot_mesh_check(&mesh->common, error);
  while (status == INGOT_OK && model->driver.cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
    status = ingot_mesh_pause(&mesh->common, &patience, error);
    for (int i = 0, result = 0; i <= INGOT_MAX_MESH_AXES && status == INGOT_OK; ++i)
      if (mesh->groups[i] && mesh->nccl.CommGetAsyncError(mesh->groups[i], &result) == 0 &&
          has_failed(result))
        status = check(mesh, result, error);
  }
  if (status != INGOT_OK)
    abort_groups(mesh);
  return status;
}

/// An abort may also wait for other ranks, so it is given only so long.
static void finish_aborting(NcclMesh *mesh) {
  enum { SECONDS = 10 };
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += SECONDS;
  for (int i = 0; i < mesh->num_aborting; ++i)
    if (pthread_timedjoin_np(mesh->aborting[i], NULL, &limit) != 0)
      pthread_detach(mesh->aborting[i]);
}

static void close_mesh(ingot_model *common) {
  const IngotCudaModel *model = (const IngotCudaModel *)common;
  NcclMesh *mesh = (NcclMesh *)common->mesh;
  IngotCudaScope scope;
  if (mesh->common.broken) {
    abort_groups(mesh);
    finish_aborting(mesh);
  } else if (model->context && ingot_cuda_enter(model, &scope, NULL) == INGOT_OK) {
    for (int i = INGOT_MAX_MESH_AXES; i >= 0; --i)
      if (mesh->groups[i])
        mesh->nccl.CommDestroy(mesh->groups[i]);
    ingot_cuda_leave(model, &scope, INGOT_OK);
  }
}

static ingot_status open_nccl(NcclMesh *mesh, ingot_error *error) {
  const char *chosen = secure_getenv("INGOT_NCCL");
  void *library =
      dlopen(chosen && *chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "this library is sharded and needs NCCL (%s); install it, or set INGOT_NCCL "
                      "to the path of libnccl.so.2",
                      dlerror());
#define NAME(name, parameters) "nccl" #name "\0"
  const char *missing =
      ingot_resolve(library, NCCL_FUNCTIONS(NAME) "ncclGetErrorString\0", &mesh->nccl);
#undef NAME
  return missing ? ingot_fail(error, INGOT_UNAVAILABLE, "NCCL is too old: it lacks %s", missing)
                 : INGOT_OK;
}

/// A launcher may show each rank all of the machine's GPUs, or only its own.
static int choose_device(IngotLaunch launch) {
  struct {
    CUresult (*init)(unsigned);
    CUresult (*count)(int *);
  } driver;
  int count = 0;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library && !ingot_resolve(library, "cuInit\0cuDeviceGetCount\0", &driver) &&
      driver.init(0) == 0)
    driver.count(&count);
  return count > 1 ? launch.local_rank : 0;
}

static ingot_status create_world(NcclMesh *mesh, IngotLaunch launch, ingot_error *error) {
  // With an address in NCCL_COMM_ID, every rank derives the same identifier by itself.
  const bool shared = launch.size > 1 && !getenv("NCCL_COMM_ID");
  if (shared && !launch.speaks_mpi)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "without mpirun, the ranks need NCCL_COMM_ID=HOST:PORT to find each other, "
                      "with rank 0's host and a free port");
  UniqueId id = {0};
  if (!shared || launch.rank == 0)
    INGOT_TRY(check(mesh, mesh->nccl.GetUniqueId(&id), error));
  if (shared)
    INGOT_TRY(ingot_mpi_share(&mesh->common, &id, sizeof id, error));
  // NCCL_COMM_BLOCKING=0 makes even this communicator nonblocking.
  const int result = mesh->nccl.CommInitRank(mesh->groups, launch.size, id, launch.rank);
  return check(
      mesh, has_failed(result) ? result : complete(&mesh->nccl, mesh->groups[0], NCCL_IN_PROGRESS),
      error);
}

/// A nonblocking split may even return success at first. It goes on until the parent is idle and
/// the child exists, and then the child finishes starting.
static ingot_status split(NcclMesh *mesh, Comm parent, int color, Comm *child, ingot_error *error) {
  const Nccl *nccl = &mesh->nccl;
  int result = nccl->CommSplit(parent, color, mesh->common.rank, child, NULL);
  if (!has_failed(result))
    do
      result = complete(nccl, parent, NCCL_IN_PROGRESS);
    while (result == 0 && !__atomic_load_n(child, __ATOMIC_ACQUIRE));
  return check(mesh, result ? result : complete(nccl, *child, NCCL_IN_PROGRESS), error);
}

/// The model talks only on communicators of its own, which it is free to abort.
static ingot_status make_groups(NcclMesh *mesh, Comm given, IngotLaunch launch,
                                ingot_error *error) {
  INGOT_TRY(given ? split(mesh, given, 0, mesh->groups, error) : create_world(mesh, launch, error));
  const int axes = ingot_library.mesh->num_axes;
  for (int axis = 0; axis < axes && axes > 1; ++axis)
    INGOT_TRY(split(mesh, mesh->groups[0], ingot_mesh_group(&mesh->common, axis),
                    &mesh->groups[1 + axis], error));
  return INGOT_OK;
}

ingot_status ingot_nccl_load(ingot_model *common, void *communicator, ingot_error *error) {
  INGOT_TRY(ingot_mesh_create(common, sizeof(NcclMesh), error));
  NcclMesh *mesh = (NcclMesh *)common->mesh;
  mesh->common.exchange = exchange;
  mesh->common.await = await;
  mesh->common.close = close_mesh;

  IngotLaunch launch = ingot_read_launch();
  if (!communicator)
    INGOT_TRY(ingot_mesh_join(&mesh->common, launch.rank, launch.size, error));
  INGOT_TRY(open_nccl(mesh, error));
  if (communicator) {
    INGOT_TRY(check(mesh, mesh->nccl.CommUserRank(communicator, &launch.rank), error));
    INGOT_TRY(check(mesh, mesh->nccl.CommCount(communicator, &launch.size), error));
    INGOT_TRY(check(mesh, mesh->nccl.CommCuDevice(communicator, &common->device.device_id), error));
    INGOT_TRY(ingot_mesh_join(&mesh->common, launch.rank, launch.size, error));
  } else if (common->device.device_id == 0) {
    common->device.device_id = choose_device(launch);
  }
  INGOT_TRY(ingot_library.backend->load(common, error));

  const IngotCudaModel *model = (const IngotCudaModel *)common;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  return ingot_cuda_leave(model, &scope, make_groups(mesh, communicator, launch, error));
}
