/* The C interface of every library that ingot compiles. C99, standalone; see docs/c-api.md.
 *
 *   ingot_error error;
 *   ingot_model *model;
 *   ingot_context *context;
 *   if (bert_load(NULL, &model, &error) ||
 *       ingot_context_create(model, NULL, &context, &error) ||
 *       ingot_run(context, "forward", inputs, 2, outputs, 1, stream, &error) ||
 *       ingot_synchronize(context, &error))
 *     fprintf(stderr, "%s\n", error.message);
 *
 * A library exports NAME_load and NAME_get_api (declared in its generated NAME.h) and, for dlopen
 * users, ingot_get_api. The ingot_* functions below are inline calls through the table of the
 * library that made the handle, so any number of models fit in one program.
 *
 * Compatibility: nothing here is ever renamed, reordered or removed. Structs that begin with
 * `struct_size` grow at the end, and a zero in an option means its default.
 */
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

#include <stddef.h>
#include <stdint.h>

/* Use the real DLPack header where there is one. A copy under another name must come first. */
#if !defined(DLPACK_DLPACK_H_) && !defined(INGOT_NO_DLPACK_INCLUDE) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C, and DLPack's names are not ours to choose. */

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* In elements. NULL means contiguous. */
  uint64_t byte_offset;
} DLTensor;
#endif

/* Rises whenever something is appended to this interface. */
#define INGOT_API_VERSION 1

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef int32_t ingot_status;
enum {
  INGOT_OK = 0,
  INGOT_INVALID_ARGUMENT = 1, /* The call was refused, and changed nothing. */
  INGOT_NOT_FOUND = 2,        /* No entry point, state, weight or file has that name. */
  INGOT_OUT_OF_MEMORY = 3,
  INGOT_UNAVAILABLE = 4,  /* No driver, the wrong GPU or processor, or a file system error. */
  INGOT_FAULT = 5,        /* A kernel met bad data, such as an index out of range. */
  INGOT_DEVICE_ERROR = 6, /* The driver reported a failure. */
  INGOT_BUSY = 7          /* Another thread is inside a call on this context. */
};

/* Receives the message of a failed call, and is untouched by one that succeeds. May be NULL. */
typedef struct ingot_error {
  char message[1024];
} ingot_error;

/* ---- What a library holds. The library owns these, and they never change. -------------------- */

enum {
  INGOT_TENSOR_WRITTEN = 1, /* An input that the model mutates. */
  /* An output whose shape depends on data. ingot_output_shapes gives upper bounds, or -1 where a
   * size has none. A run replaces `shape` and `strides`, and stores the elements densely for that
   * shape. Give it either memory for the bounds (any size will do for -1, and too little is a
   * fault), or NULL `data`: it then points `data` at memory of the context's, which is valid until
   * the context's next run. Set `data` to NULL again for each run. */
  INGOT_TENSOR_SIZED_BY_DATA = 2
};

typedef struct ingot_tensor_info {
  size_t struct_size;
  const char *name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape; /* -1 where a size is dynamic. */
  const int32_t *order; /* Dense in memory, with these axes from outermost to innermost. */
  uint32_t flags;
} ingot_tensor_info;

typedef struct ingot_entry_info {
  size_t struct_size;
  const char *name;
  size_t num_inputs;
  const ingot_tensor_info *const *inputs;
  size_t num_outputs;
  const ingot_tensor_info *const *outputs;
} ingot_entry_info;

typedef struct ingot_model_info {
  size_t struct_size;
  const char *name;
  const char *target;   /* "cpu", "sm_90a", "sm_80,sm_90a", ... */
  const char *metadata; /* JSON; see docs/library-format.md. */
  int32_t device_type;  /* kDLCPU or kDLCUDA. */
  size_t num_entries;
  const ingot_entry_info *const *entries;
  size_t num_states;
  const ingot_tensor_info *const *states;
  size_t num_weights; /* The parameters, buffers and constants that the model was exported with. */
  const ingot_tensor_info *const *weights;
} ingot_model_info;

/* ---- Handles and options --------------------------------------------------------------------- */

/* Owns weights and kernels. Threads may share it. It must outlive its contexts. */
typedef struct ingot_model ingot_model;
/* Owns a workspace, the mutable state and CUDA graphs. Serves one call at a time. */
typedef struct ingot_context ingot_context;

/* Supplies tensor memory on the model's device: GPU weights, state and workspace. `allocate`
 * returns NULL on failure. Memory is released only once the device has finished with it. Both
 * functions are called by whichever threads use the model, possibly at once. */
typedef struct ingot_allocator {
  size_t struct_size;
  void *user;
  void *(*allocate)(void *user, DLDevice device, size_t bytes, size_t alignment);
  void (*release)(void *user, DLDevice device, void *data);
} ingot_allocator;

typedef struct ingot_model_options {
  size_t struct_size;
  const ingot_allocator *allocator; /* Copied. NULL for the built-in one. */
  int64_t device_id;                /* The CUDA device's ordinal. */
  /* A safetensors file, as for ingot_weights_load. One that has every weight takes the place of
   * the file that a library compiled with `--weights external` looks for beside itself. */
  const char *weights;
  /* For a sharded library: the address of an MPI_Comm on a CPU, or an ncclComm_t on a GPU, which
   * then also chooses the device. NULL stands for all the processes that the launcher started. */
  void *communicator;
} ingot_model_options;

enum {
  INGOT_CONTEXT_NO_GRAPHS = 1, /* Launch kernels one by one instead of replaying a CUDA graph. */
  INGOT_CONTEXT_NO_OVERLAP = 2 /* Start no kernel before the one ahead of it has finished. */
};

/* A kernel that has just finished. The pointers are valid until the observer returns. */
typedef struct ingot_kernel_event {
  size_t struct_size;
  size_t kernel; /* Its place among the metadata's `kernels`. */
  double seconds;
  size_t num_sizes;
  const int64_t *sizes;  /* The values of the entry's `symbols`, then of its `data_symbols`. */
  const void *workspace; /* On the model's device. */
} ingot_kernel_event;

typedef struct ingot_context_options {
  size_t struct_size;
  int32_t num_threads; /* CPU threads; 0 for as many as the process may use. */
  uint32_t flags;
  /* Called on the running thread after each kernel, which a GPU then waits for. It may use
   * ingot_device_copy, but not the context. A run that the caller captures is not observed. */
  void (*observer)(void *user, const ingot_kernel_event *event);
  void *observer_user;
} ingot_context_options;

typedef int32_t ingot_copy_kind;
enum { INGOT_COPY_TO_DEVICE = 0, INGOT_COPY_TO_HOST = 1, INGOT_COPY_ON_DEVICE = 2 };

/* ---- The function table. Each member is described at its inline function below. -------------- */

typedef struct ingot_api {
  size_t struct_size;
  uint32_t api_version; /* The INGOT_API_VERSION that the library was built with. */
  const char *compiler_version;
  const ingot_model_info *info; /* Readable without loading the model, and without a GPU. */

  /* The same function as NAME_load. `options` may be NULL. */
  ingot_status (*model_load)(const ingot_model_options *options, ingot_model **model,
                             ingot_error *error);
  void (*model_free)(ingot_model *model);
  ingot_status (*context_create)(ingot_model *model, const ingot_context_options *options,
                                 ingot_context **context, ingot_error *error);
  void (*context_free)(ingot_context *context);

  ingot_status (*output_shapes)(const ingot_model *model, const char *entry, const DLTensor *inputs,
                                size_t num_inputs, DLTensor *outputs, size_t num_outputs,
                                ingot_error *error);
  ingot_status (*run)(ingot_context *context, const char *entry, const DLTensor *inputs,
                      size_t num_inputs, DLTensor *outputs, size_t num_outputs, void *stream,
                      ingot_error *error);
  ingot_status (*synchronize)(ingot_context *context, ingot_error *error);

  ingot_status (*state_read)(ingot_context *context, const char *name, const DLTensor *to,
                             void *stream, ingot_error *error);
  ingot_status (*state_write)(ingot_context *context, const char *name, const DLTensor *from,
                              void *stream, ingot_error *error);
  ingot_status (*state_reset)(ingot_context *context, const char *name, void *stream,
                              ingot_error *error);

  ingot_status (*device_allocate)(ingot_model *model, size_t bytes, void **data,
                                  ingot_error *error);
  void (*device_free)(ingot_model *model, void *data);
  ingot_status (*device_copy)(ingot_model *model, void *to, const void *from, size_t bytes,
                              ingot_copy_kind kind, ingot_error *error);

  ingot_status (*tuning)(ingot_model *model, char *text, size_t capacity, size_t *length,
                         ingot_error *error);

  ingot_status (*weights_write)(ingot_model *model, const char *const *names,
                                const DLTensor *values, size_t count, ingot_error *error);
  ingot_status (*weights_load)(ingot_model *model, const char *path, ingot_error *error);

  ingot_status (*model_rank)(const ingot_model *model, int32_t *rank, int32_t *num_ranks,
                             DLDevice *device, ingot_error *error);

  ingot_status (*state_view)(ingot_context *context, const char *name, DLTensor *view,
                             ingot_error *error);
  ingot_status (*state_save)(ingot_context *context, const char *path, ingot_error *error);
  ingot_status (*state_load)(ingot_context *context, const char *path, ingot_error *error);
} ingot_api;

/* The one fixed symbol of every shared library, for dlsym. */
#define INGOT_GET_API_SYMBOL "ingot_get_api"
typedef const ingot_api *(*ingot_get_api_fn)(void);

/* Whether a library's table is recent enough to have `member`. */
#define INGOT_API_HAS(api, member) ((api)->struct_size > offsetof(ingot_api, member))

/* ---- Functions ------------------------------------------------------------------------------- */

/* The table behind a model or a context, which is all that a handle shows of itself. */
static inline const ingot_api *ingot_api_of(const void *handle) {
  return *(const ingot_api *const *)handle;
}

/* The result of a call that has no function to go to. */
static inline ingot_status ingot_refuse_(const void *handle, ingot_error *error) {
  const char *text = handle ? "the library is older than this header, and lacks the function"
                            : "the model or context is NULL";
  size_t i = 0;
  while (error && (error->message[i] = text[i]) != 0)
    ++i;
  return handle ? INGOT_UNAVAILABLE : INGOT_INVALID_ARGUMENT;
}

#define INGOT_CALL_(handle, function, arguments)                                                   \
  ((handle) && INGOT_API_HAS(ingot_api_of(handle), function)                                       \
       ? ingot_api_of(handle)->function arguments                                                  \
       : ingot_refuse_(handle, error))

static inline void ingot_model_free(ingot_model *model) {
  if (model)
    ingot_api_of(model)->model_free(model);
}

/* Makes a context whose state has the values it had at export. `options` may be NULL. */
static inline ingot_status ingot_context_create(ingot_model *model,
                                                const ingot_context_options *options,
                                                ingot_context **context, ingot_error *error) {
  return INGOT_CALL_(model, context_create, (model, options, context, error));
}

/* Waits for the context's work, then frees it. */
static inline void ingot_context_free(ingot_context *context) {
  if (context)
    ingot_api_of(context)->context_free(context);
}

/* Checks the inputs' dtypes, shapes and guards (not their data, device or strides) and describes
 * the outputs. Each output's `shape`, and its `strides` unless NULL, must have room for the `ndim`
 * in its ingot_tensor_info. Sets `device`, `ndim`, `dtype` and those arrays. */
static inline ingot_status ingot_output_shapes(const ingot_model *model, const char *entry,
                                               const DLTensor *inputs, size_t num_inputs,
                                               DLTensor *outputs, size_t num_outputs,
                                               ingot_error *error) {
  return INGOT_CALL_(model, output_shapes,
                     (model, entry, inputs, num_inputs, outputs, num_outputs, error));
}

/* Runs an entry point; NULL names a model's only one. On a CPU the outputs are ready on return and
 * `stream` is ignored. On a GPU the work is queued on `stream`, a CUstream or cudaStream_t of the
 * device's primary context (NULL is the legacy default stream), after the context's earlier work,
 * and tensors must be 16-byte aligned. */
static inline ingot_status ingot_run(ingot_context *context, const char *entry,
                                     const DLTensor *inputs, size_t num_inputs, DLTensor *outputs,
                                     size_t num_outputs, void *stream, ingot_error *error) {
  return INGOT_CALL_(context, run,
                     (context, entry, inputs, num_inputs, outputs, num_outputs, stream, error));
}

/* Waits for the context's work. Returns INGOT_FAULT, once, if a kernel met bad data. */
static inline ingot_status ingot_synchronize(ingot_context *context, ingot_error *error) {
  return INGOT_CALL_(context, synchronize, (context, error));
}

/* Copy a state out or in. The tensor is on the host or on the model's device. A copy with the host
 * has finished with the tensor on return; one within a GPU is queued on `stream`. */
static inline ingot_status ingot_state_read(ingot_context *context, const char *name,
                                            const DLTensor *to, void *stream, ingot_error *error) {
  return INGOT_CALL_(context, state_read, (context, name, to, stream, error));
}

static inline ingot_status ingot_state_write(ingot_context *context, const char *name,
                                             const DLTensor *from, void *stream,
                                             ingot_error *error) {
  return INGOT_CALL_(context, state_write, (context, name, from, stream, error));
}

/* Gives a state, or every state if `name` is NULL, the value it had at export. */
static inline ingot_status ingot_state_reset(ingot_context *context, const char *name, void *stream,
                                             ingot_error *error) {
  return INGOT_CALL_(context, state_reset, (context, name, stream, error));
}

/* A model that draws random numbers has this state: two int64s, a seed and an offset. Both start at
 * 0, and a run adds its number of draws to the offset. */
#define INGOT_RANDOM_STATE "ingot.random"

/* Writes that state. Returns INGOT_NOT_FOUND if the model draws no random numbers. */
static inline ingot_status ingot_seed(ingot_context *context, uint64_t seed, uint64_t offset,
                                      void *stream, ingot_error *error) {
  uint64_t words[2] = {seed, offset};
  int64_t count = 2;
  const DLTensor from = {words, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &count, NULL, 0};
  return ingot_state_write(context, INGOT_RANDOM_STATE, &from, stream, error);
}

/* Memory on the model's device, 256-byte aligned, for programs that have no CUDA toolkit. On a CPU
 * it is host memory, so one program serves both targets. */
static inline ingot_status ingot_device_allocate(ingot_model *model, size_t bytes, void **data,
                                                 ingot_error *error) {
  return INGOT_CALL_(model, device_allocate, (model, bytes, data, error));
}

static inline void ingot_device_free(ingot_model *model, void *data) {
  if (model)
    ingot_api_of(model)->device_free(model, data);
}

/* Copies on the legacy default stream, and returns when the copy is complete. */
static inline ingot_status ingot_device_copy(ingot_model *model, void *to, const void *from,
                                             size_t bytes, ingot_copy_kind kind,
                                             ingot_error *error) {
  return INGOT_CALL_(model, device_copy, (model, to, from, bytes, kind, error));
}

/* The schedules that a library compiled with `--kernels lazy` has chosen so far, as the text of a
 * tuning file. Like snprintf, it writes at most `capacity` bytes, the last of them a zero, and sets
 * `length` to that of the whole text. */
static inline ingot_status ingot_tuning(ingot_model *model, char *text, size_t capacity,
                                        size_t *length, ingot_error *error) {
  return INGOT_CALL_(model, tuning, (model, text, capacity, length, error));
}

/* Replaces weights by name, in all of the model's contexts, and folds them again. Each value has
 * the exported dtype and shape, any strides, and is on the host or on the model's device. The call
 * waits for runs and for the device's queued work, and has finished with the values on return. For
 * a state, it sets the value that a new context or a reset gives. */
static inline ingot_status ingot_weights_write(ingot_model *model, const char *const *names,
                                               const DLTensor *values, size_t count,
                                               ingot_error *error) {
  return INGOT_CALL_(model, weights_write, (model, names, values, count, error));
}

/* The same for the tensors of a safetensors file. A name that the model lacks is refused, unless
 * the file has every weight. */
static inline ingot_status ingot_weights_load(ingot_model *model, const char *path,
                                              ingot_error *error) {
  return INGOT_CALL_(model, weights_load, (model, path, error));
}

/* Which of a sharded model's ranks this process is, and the device that it runs on. Any other model
 * is rank 0 of 1. */
static inline ingot_status ingot_model_rank(const ingot_model *model, int32_t *rank,
                                            int32_t *num_ranks, DLDevice *device,
                                            ingot_error *error) {
  return INGOT_CALL_(model, model_rank, (model, rank, num_ranks, device, error));
}

/* Describes a state's own memory, which stays where it is until the context is freed. `view` has
 * room as for ingot_output_shapes. The caller orders its own reads and writes with the runs, and
 * gives the view to none of them. In a sharded model it is the rank's part, where ingot_state_read
 * gathers the whole. */
static inline ingot_status ingot_state_view(ingot_context *context, const char *name,
                                            DLTensor *view, ingot_error *error) {
  return INGOT_CALL_(context, state_view, (context, name, view, error));
}

/* Waits for the context's work, and replaces `path` atomically with a safetensors file of every
 * state. In a training library, those include the parameters and the optimizer's. If that work met
 * a fault, it returns the fault and writes nothing. */
static inline ingot_status ingot_state_save(ingot_context *context, const char *path,
                                            ingot_error *error) {
  return INGOT_CALL_(context, state_save, (context, path, error));
}

/* Sets every state from such a file. One that has other tensors is refused, and changes nothing. */
static inline ingot_status ingot_state_load(ingot_context *context, const char *path,
                                            ingot_error *error) {
  return INGOT_CALL_(context, state_load, (context, path, error));
}

#undef INGOT_CALL_

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif
