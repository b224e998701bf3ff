// Collectives on a CPU. MPI is opened at run time, in either of its two binary interfaces: Open
// MPI's, whose handles are addresses, or MPICH's, whose handles are integers. Every wait is for a
// nonblocking call, so that it can be given up.

#define _GNU_SOURCE
#include "mesh/transport.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/// On x86-64, an int travels in the low half of such a register or variable.
typedef uintptr_t Handle;

#define MPI_FUNCTIONS(X)                                                                           \
  X(Initialized, (int *))                                                                          \
  X(Finalized, (int *))                                                                            \
  X(Init_thread, (int *, char ***, int, int *))                                                    \
  X(Query_thread, (int *))                                                                         \
  X(Is_thread_main, (int *))                                                                       \
  X(Finalize, (void))                                                                              \
  X(Error_string, (int, char *, int *))                                                            \
  X(Comm_rank, (Handle, int *))                                                                    \
  X(Comm_size, (Handle, int *))                                                                    \
  X(Comm_split, (Handle, int, int, Handle *))                                                      \
  X(Comm_set_errhandler, (Handle, Handle))                                                         \
  X(Comm_free, (Handle *))                                                                         \
  X(Test, (Handle *, int *, void *))                                                               \
  X(Ibcast, (void *, int, Handle, int, Handle, Handle *))                                          \
  X(Iallreduce, (const void *, void *, int, Handle, Handle, Handle, Handle *))                     \
  X(Iallgather, (const void *, int, Handle, void *, int, Handle, Handle, Handle *))                \
  X(Ireduce_scatter_block, (const void *, void *, int, Handle, Handle, Handle, Handle *))          \
  X(Ialltoall, (const void *, int, Handle, void *, int, Handle, Handle, Handle *))

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
static struct {
#define MEMBER(name, parameters) int(*name) parameters;
  MPI_FUNCTIONS(MEMBER)
#undef MEMBER
} mpi;
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

/// Each row has a member's name, MPI's name for it, Open MPI's symbol and MPICH's number.
#define MPI_HANDLES(X)                                                                             \
  X(world, MPI_COMM_WORLD, ompi_mpi_comm_world, 0x44000000)                                        \
  X(no_group, MPI_COMM_NULL, ompi_mpi_comm_null, 0x04000000)                                       \
  X(errors_return, MPI_ERRORS_RETURN, ompi_mpi_errors_return, 0x54000001)                          \
  X(sum, MPI_SUM, ompi_mpi_op_sum, 0x58000003)                                                     \
  X(max, MPI_MAX, ompi_mpi_op_max, 0x58000001)                                                     \
  X(byte, MPI_BYTE, ompi_mpi_byte, 0x4c00010d)                                                     \
  X(int32, MPI_INT32_T, ompi_mpi_int32_t, 0x4c000439)                                              \
  X(int64, MPI_INT64_T, ompi_mpi_int64_t, 0x4c00083a)                                              \
  X(float32, MPI_FLOAT, ompi_mpi_float, 0x4c00040a)                                                \
  X(float64, MPI_DOUBLE, ompi_mpi_double, 0x4c00080b)

typedef struct {
#define MEMBER(member, name, symbol, number) Handle member;
  MPI_HANDLES(MEMBER)
#undef MEMBER
  Handle in_place;
} Constants;

enum { THREAD_SERIALIZED = 2, THREAD_MULTIPLE = 3 };

static Constants constants;
static bool is_open_mpi, is_open;
static atomic_bool gave_up;
static pid_t starter; ///< The process in which this library started MPI
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

enum { AGREEMENT_WORDS = 3 };

typedef struct {
  IngotMesh common;
  Handle groups[1 + INGOT_MAX_MESH_AXES]; ///< All the ranks, and then those along each axis.
  /// A collective cannot be cancelled. If one is given up, MPI may write here at any later time, so
  /// this is never freed.
  int64_t *agreement;
} MpiMesh;

//===- Opening -------------------------------------------------------------------------------===//

/// Makes MPI's symbols global, which is where they must be looked up: a program that links Open MPI
/// may hold copies of its handles, and the library then uses those.
static ingot_status load_library(void *global, ingot_error *error) {
  if (dlsym(global, "MPI_Init_thread"))
    return INGOT_OK;
  // The library must be the launcher's own, unless the program has already chosen one.
  static const char *const names[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
  enum { COUNT = sizeof names / sizeof *names };
  const int flags = RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE;
  const char *chosen = secure_getenv("INGOT_MPI");
  const bool is_chosen = chosen && *chosen;
  void *library = is_chosen ? dlopen(chosen, flags) : NULL;
  for (int i = 0; i < COUNT && !is_chosen && !library; ++i)
    library = dlopen(names[i], flags | RTLD_NOLOAD);
  for (int i = getenv("PMI_SIZE") ? 1 : 0; i < COUNT && !is_chosen && !library; ++i)
    library = dlopen(names[i], flags);
  if (library)
    return INGOT_OK;
  return ingot_fail(error, INGOT_UNAVAILABLE,
                    "this library is sharded and needs Open MPI or MPICH (%s); install one, or set "
                    "INGOT_MPI to the path of its libmpi",
                    dlerror());
}

/// Finalizing waits for the other ranks. Without it, the launcher ends them at once. A forked child
/// is no rank, and must not speak for its parent.
static void finalize(int status, void *unused) {
  (void)unused;
  int finalized = 0;
  if (status == 0 && !gave_up && getpid() == starter && mpi.Finalized(&finalized) == 0 &&
      !finalized)
    mpi.Finalize();
}

static ingot_status open_mpi(ingot_error *error) {
  void *global = dlopen(NULL, RTLD_NOW);
  INGOT_TRY(load_library(global, error));
#define NAME(name, parameters) "MPI_" #name "\0"
  const char *missing = ingot_resolve(global, MPI_FUNCTIONS(NAME), &mpi);
#undef NAME
  if (missing)
    return ingot_fail(error, INGOT_UNAVAILABLE, "the MPI library lacks %s, of MPI 3", missing);
  constants.in_place = 1;
#define SYMBOL(member, name, symbol, number) #symbol "\0"
  is_open_mpi = !ingot_resolve(global, MPI_HANDLES(SYMBOL), &constants);
#undef SYMBOL
  if (is_open_mpi)
    return INGOT_OK;
  // MPICH's mpi.h makes MPI_DUP_FN this symbol, so every library with its interface has it.
  if (!dlsym(global, "MPIR_Dup_fn"))
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "the MPI library has the binary interface of neither Open MPI nor MPICH");
#define NUMBER(member, name, symbol, number) number,
  constants = (Constants){MPI_HANDLES(NUMBER) UINTPTR_MAX};
#undef NUMBER
  return INGOT_OK;
}

/// Fails where a call would make MPI end the process, or be undefined.
static ingot_status check_usable(ingot_error *error) {
  int finalized = 0;
  int level = 0;
  int is_main = 0;
  mpi.Finalized(&finalized);
  if (finalized)
    return ingot_fail(error, INGOT_UNAVAILABLE, "the program has already finalized MPI");
  mpi.Query_thread(&level);
  if (level < THREAD_SERIALIZED && mpi.Is_thread_main(&is_main) == 0 && !is_main)
    return ingot_fail(error, INGOT_UNAVAILABLE,
                      "only the thread that started MPI may use it; start it with MPI_Init_thread "
                      "and MPI_THREAD_MULTIPLE");
  return INGOT_OK;
}

static ingot_status start_mpi(ingot_error *error) {
  if (!is_open)
    INGOT_TRY(open_mpi(error));
  is_open = true;
  int started = 0;
  mpi.Initialized(&started);
  if (started)
    return check_usable(error);
  if (mpi.Init_thread(NULL, NULL, THREAD_MULTIPLE, &started) != 0)
    return ingot_fail(error, INGOT_UNAVAILABLE, "MPI could not start");
  // MPI starts only once in a process, so it ends with the process, and this code must last too.
  Dl_info self;
  if (dladdr(&mpi, &self))
    (void)dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  starter = getpid();
  on_exit(finalize, NULL);
  return INGOT_OK;
}

static ingot_status start(ingot_error *error) {
  pthread_mutex_lock(&opening);
  const ingot_status status = start_mpi(error);
  pthread_mutex_unlock(&opening);
  return status;
}

//===- Collectives ---------------------------------------------------------------------------===//

static ingot_status check(IngotMesh *mesh, int result, ingot_error *error) {
  if (result == 0)
    return INGOT_OK;
  char text[1024] = "";
  int length = 0;
  mpi.Error_string(result, text, &length);
  gave_up = mesh->broken = true;
  return ingot_fail(error, INGOT_DEVICE_ERROR, "MPI on rank %d reports: %s", mesh->rank, text);
}

/// `result` is that of the call which made `request`.
static ingot_status finish(IngotMesh *mesh, int result, Handle *request, ingot_error *error) {
  IngotPatience patience = {0};
  int64_t mpi_status[8];
  for (int done = 0; result == 0;) {
    result = mpi.Test(request, &done, mpi_status);
    if (done)
      break;
    const ingot_status status = ingot_mesh_pause(mesh, &patience, error);
    gave_up |= status != INGOT_OK;
    INGOT_TRY(status);
  }
  return check(mesh, result, error);
}

/// Whether all ranks of a group have one `key`, and the highest of their `faults`. MPI itself would
/// meet calls that differ with a hang or a wrong result.
static ingot_status agree(MpiMesh *mesh, Handle group, int64_t key, int64_t *fault, bool *same,
                          ingot_error *error) {
  int64_t *words = mesh->agreement;
  words[0] = key;
  words[1] = ~key;
  words[2] = *fault;
  Handle request = 0;
  INGOT_TRY(finish(&mesh->common,
                   mpi.Iallreduce((void *)constants.in_place, words, AGREEMENT_WORDS,
                                  constants.int64, // NOLINT
                                  constants.max, group, &request),
                   &request, error));
  *same = words[0] == ~words[1];
  *fault = words[2];
  return INGOT_OK;
}

static int issue(IngotExchange x, Handle group, Handle *request) {
  const bool wide = x.dtype.bits == 64;
  const Handle floating = wide ? constants.float64 : constants.float32;
  const Handle integer = wide ? constants.int64 : constants.int32;
  const Handle number = x.dtype.code == kDLFloat ? floating : integer;
  const int bytes = (int)(x.count * (x.dtype.bits / 8));
  switch (x.kind) {
  case INGOT_ALL_REDUCE:
    return mpi.Iallreduce((void *)constants.in_place, x.to, (int)x.count, number, // NOLINT
                          constants.sum, group, request);
  case INGOT_REDUCE_SCATTER:
    return mpi.Ireduce_scatter_block(x.from, x.to, (int)x.count, number, constants.sum, group,
                                     request);
  case INGOT_ALL_GATHER:
    return mpi.Iallgather(x.from, bytes, constants.byte, x.to, bytes, constants.byte, group,
                          request);
  case INGOT_ALL_TO_ALL:
    break;
  }
  return mpi.Ialltoall(x.from, bytes, constants.byte, x.to, bytes, constants.byte, group, request);
}

static ingot_status exchange(const ingot_model *model, IngotExchange x, ingot_error *error) {
  MpiMesh *mesh = (MpiMesh *)model->mesh;
  const int64_t bytes = x.count * (x.dtype.bits / 8);
  if (mesh->common.size == 1) {
    if (bytes > 0)
      memmove(x.to, x.from, bytes);
    return INGOT_OK;
  }
  INGOT_TRY(ingot_mesh_check(&mesh->common, error));
  INGOT_TRY(check_usable(error));
  const Handle group = mesh->groups[1 + x.axis];
  // A rank that has failed goes on to every collective, and the others learn of it there.
  int64_t fault = x.fault ? (uint32_t)*x.fault : 0;
  bool same = false;
  const uint64_t key =
      ((uint64_t)mesh->common.runs << 48) ^ (bytes << 8) ^ (x.dtype.code << 2) ^ x.kind;
  INGOT_TRY(agree(mesh, group, (int64_t)key, &fault, &same, error));
  if (fault > INT32_MAX)
    return ingot_fail(error, INGOT_FAULT, "another rank has failed");
  if (fault != 0 && x.fault) {
    *x.fault = (int32_t)fault;
    return INGOT_OK;
  }
  if (!same)
    return ingot_fail(error, INGOT_FAULT,
                      "the ranks disagree on what to exchange; all must make the same calls in the "
                      "same order, with inputs of the same shapes");
  // Counts are ints, and so is the count of all the blocks that MPI sums before it scatters them.
  const int64_t blocks =
      x.kind == INGOT_REDUCE_SCATTER ? ingot_mesh_ranks(&mesh->common, x.axis) : 1;
  const bool sums = x.kind == INGOT_ALL_REDUCE || x.kind == INGOT_REDUCE_SCATTER;
  if ((sums ? x.count * blocks : bytes) > INT32_MAX)
    return ingot_fail(error, INGOT_FAULT, "MPI cannot exchange %lld bytes at once",
                      (long long)bytes * blocks);
  Handle request = 0;
  return bytes == 0 ? INGOT_OK : finish(&mesh->common, issue(x, group, &request), &request, error);
}

ingot_status ingot_mpi_share(IngotMesh *mesh, void *data, int bytes, ingot_error *error) {
  INGOT_TRY(start(error));
  void *copy = malloc(bytes);
  if (!copy)
    return ingot_out_of_host_memory(error);
  memcpy(copy, data, bytes);
  // After a failure the copy is left to MPI, which may yet write to it.
  Handle request = 0;
  INGOT_TRY(finish(mesh, mpi.Ibcast(copy, bytes, constants.byte, 0, constants.world, &request),
                   &request, error));
  memcpy(data, copy, bytes);
  free(copy);
  return INGOT_OK;
}

//===- The mesh ------------------------------------------------------------------------------===//

static void close_mesh(ingot_model *model) {
  MpiMesh *mesh = (MpiMesh *)model->mesh;
  if (mesh->common.broken)
    return;
  for (int i = 0; i <= INGOT_MAX_MESH_AXES && mesh->groups[i] && check_usable(NULL) == INGOT_OK;
       ++i)
    mpi.Comm_free(&mesh->groups[i]);
  free(mesh->agreement);
}

/// The model talks only on communicators of its own, so the program's messages never meet its.
static ingot_status make_groups(MpiMesh *mesh, Handle all, ingot_error *error) {
  IngotMesh *common = &mesh->common;
  const IngotMeshLayout *layout = ingot_library.mesh;
  int64_t key = 0;
  for (int32_t axis = 0; axis < layout->num_axes; ++axis)
    key = (key << 15) + layout->sizes[axis];
  // Splitting blocks, so first see that every rank has come.
  int64_t fault = 0;
  bool same = false;
  INGOT_TRY(agree(mesh, all, key, &fault, &same, error));
  if (!same)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "the ranks have loaded libraries for different meshes; this one's is %s",
                      layout->text);
  for (int axis = -1; axis < layout->num_axes; ++axis) {
    Handle *group = &mesh->groups[1 + axis];
    const int color = axis < 0 ? 0 : ingot_mesh_group(common, axis);
    INGOT_TRY(check(common, mpi.Comm_split(all, color, common->rank, group), error));
    INGOT_TRY(check(common, mpi.Comm_set_errhandler(*group, constants.errors_return), error));
  }
  return INGOT_OK;
}

static ingot_status connect_ranks(MpiMesh *mesh, void *communicator, ingot_error *error) {
  const IngotLaunch launch = ingot_read_launch();
  if (!communicator) {
    INGOT_TRY(ingot_mesh_join(&mesh->common, launch.rank, launch.size, error));
    if (launch.size == 1)
      return INGOT_OK;
    if (!launch.speaks_mpi)
      return ingot_fail(error, INGOT_UNAVAILABLE,
                        "ranks on a CPU talk through MPI, so start them with mpirun or srun");
  }
  INGOT_TRY(start(error));
  Handle all = constants.world;
  if (communicator) {
    all = 0;
    memcpy(&all, communicator, is_open_mpi ? sizeof all : sizeof(int));
  }
  if (all == constants.no_group)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the communicator is MPI_COMM_NULL");
  mesh->agreement = calloc(AGREEMENT_WORDS, sizeof *mesh->agreement);
  if (!mesh->agreement)
    return ingot_out_of_host_memory(error);
  int rank = 0;
  int size = 0;
  INGOT_TRY(check(&mesh->common, mpi.Comm_rank(all, &rank), error));
  INGOT_TRY(check(&mesh->common, mpi.Comm_size(all, &size), error));
  INGOT_TRY(ingot_mesh_join(&mesh->common, rank, size, error));
  return make_groups(mesh, all, error);
}

ingot_status ingot_mpi_load(ingot_model *model, void *communicator, ingot_error *error) {
  INGOT_TRY(ingot_mesh_create(model, sizeof(MpiMesh), error));
  model->mesh->exchange = exchange;
  model->mesh->close = close_mesh;
  INGOT_TRY(connect_ranks((MpiMesh *)model->mesh, communicator, error));
  return ingot_library.backend->load(model, error);
}
