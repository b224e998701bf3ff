// Collectives on GPUs. NCCL is opened at run time, and its calls are captured into graphs like any
// other external call. Names and numbers are those of nccl.h, for NCCL 2.18 on.

#include "cuda/model.h"
#include "mesh/transport.h"

#include <dlfcn.h>
#include <stdlib.h>

typedef struct NcclComm *Comm;
typedef struct {
  char bytes[128];
} UniqueId;

enum { NCCL_SUM = 0, NCCL_IN_PROGRESS = 7, CUDA_ERROR_NOT_READY = 600 };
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
} NcclMesh;

static ingot_status check(const NcclMesh *mesh, int result, ingot_error *error) {
  if (result == 0)
    return INGOT_OK;
  return ingot_fail(error, INGOT_DEVICE_ERROR,
                    "NCCL on rank %d reports: %s (NCCL_DEBUG=WARN says more)", mesh->common.rank,
                    mesh->nccl.GetErrorString(result));
}

static int summed_type(DLDataType dtype) {
  if (dtype.code == kDLBfloat)
    return NCCL_BFLOAT16;
  if (dtype.code == kDLFloat)
    return NCCL_FLOAT16 + (dtype.bits / 32);
  return dtype.bits == 64 ? NCCL_INT64 : NCCL_INT32;
}

static int issue(const NcclMesh *mesh, IngotExchange x) {
  const Nccl *nccl = &mesh->nccl;
  Comm group = mesh->groups[ingot_library.mesh->num_axes > 1 ? 1 + x.axis : 0];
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
  const int64_t size = x.axis < 0 ? mesh->common.size : ingot_library.mesh->sizes[x.axis];
  int result = nccl->GroupStart();
  for (int peer = 0; peer < size && result == 0; ++peer) {
    result =
        nccl->Send((const char *)x.from + (peer * bytes), bytes, NCCL_UINT8, peer, group, x.stream);
    if (result == 0)
      result = nccl->Recv((char *)x.to + (peer * bytes), bytes, NCCL_UINT8, peer, group, x.stream);
  }
  const int ended = nccl->GroupEnd();
  return result ? result : ended;
}

static ingot_status exchange(const ingot_model *common, IngotExchange x, ingot_error *error) {
  const IngotCudaModel *model = (const IngotCudaModel *)common;
  const NcclMesh *mesh = (NcclMesh *)common->mesh;
  INGOT_TRY(ingot_mesh_check(&mesh->common, error));
  if (x.count == 0)
    return INGOT_OK;
  IngotCudaScope scope;
  INGOT_TRY(ingot_cuda_enter(model, &scope, error));
  return ingot_cuda_leave(model, &scope, check(mesh, issue(mesh, x), error));
}

/// Aborting ends the kernels that wait for a rank which will never come.
static void release_groups(NcclMesh *mesh) {
  for (int i = INGOT_MAX_MESH_AXES; i >= 0; --i) {
    if (mesh->groups[i])
      (mesh->common.broken ? mesh->nccl.CommAbort : mesh->nccl.CommDestroy)(mesh->groups[i]);
    mesh->groups[i] = NULL;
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
          result != NCCL_IN_PROGRESS)
        status = check(mesh, result, error);
  }
  if (status != INGOT_OK) {
    mesh->common.broken = true;
    release_groups(mesh);
  }
  return status;
}

static void close_mesh(ingot_model *common) {
  const IngotCudaModel *model = (const IngotCudaModel *)common;
  IngotCudaScope scope;
  if (model->context && ingot_cuda_enter(model, &scope, NULL) == INGOT_OK) {
    release_groups((NcclMesh *)common->mesh);
    ingot_cuda_leave(model, &scope, INGOT_OK);
  }
}

static ingot_status open_nccl(NcclMesh *mesh, ingot_error *error) {
  const char *chosen = getenv("INGOT_NCCL");
  void *library = dlopen(chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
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
  return check(mesh, mesh->nccl.CommInitRank(mesh->groups, launch.size, id, launch.rank), error);
}

/// The model talks only on communicators of its own, which it is free to abort.
static ingot_status make_groups(NcclMesh *mesh, Comm given, IngotLaunch launch,
                                ingot_error *error) {
  const int rank = mesh->common.rank;
  INGOT_TRY(given ? check(mesh, mesh->nccl.CommSplit(given, 0, rank, mesh->groups, NULL), error)
                  : create_world(mesh, launch, error));
  const int axes = ingot_library.mesh->num_axes;
  for (int axis = 0; axis < axes && axes > 1; ++axis)
    INGOT_TRY(check(mesh,
                    mesh->nccl.CommSplit(mesh->groups[0], ingot_mesh_group(&mesh->common, axis),
                                         rank, &mesh->groups[1 + axis], NULL),
                    error));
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
