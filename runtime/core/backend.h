// The handles behind the C interface, and what they need from a kind of device.

#ifndef INGOT_RUNTIME_CORE_BACKEND_H
#define INGOT_RUNTIME_CORE_BACKEND_H

#include "core/mesh.h"

#include <stdatomic.h>
#include <stdbool.h>

/// Of weights, state, the workspace and device_allocate.
enum { INGOT_ALIGNMENT = 256 };

typedef struct IngotWeights IngotWeights;

/// A backend's own model and context begin with these.
struct ingot_model {
  const ingot_api *api;
  const IngotVariant *variant; ///< The first, unless the backend picks another.
  DLDevice device;
  ingot_allocator allocator; ///< `allocate` is NULL for the backend's own.
  IngotMesh *mesh;           ///< NULL unless the library is sharded.
  char *weights;
  IngotWeights *upkeep; ///< What replacing weights needs; see weights.h.
};

struct ingot_context {
  const ingot_api *api;
  ingot_model *model;
  ingot_context_options options;
  atomic_bool busy;
  char *state;
  char *workspace;
  int64_t workspace_bytes;
};

/// Handles arrive zeroed but for their common part. `unload` and `close` also get those whose
/// `load` or `open` failed part-way.
struct IngotBackend {
  size_t model_size, context_size;
  size_t tensor_alignment; ///< Beyond that of the element.

  ingot_status (*load)(ingot_model *model, ingot_error *error);
  void (*unload)(ingot_model *model);
  ingot_status (*open)(ingot_context *context, ingot_error *error);
  void (*close)(ingot_context *context);

  /// Provides the workspace and the fault word of a checked call, and runs its body.
  ingot_status (*run)(ingot_context *context, IngotCall *call, void *stream);
  ingot_status (*synchronize)(ingot_context *context, ingot_error *error);
  /// A copy ordered with the context's runs. A NULL `from` writes zeros.
  ingot_status (*transfer)(ingot_context *context, void *to, const void *from, size_t bytes,
                           ingot_copy_kind kind, void *stream, ingot_error *error);

  ingot_status (*allocate)(ingot_model *model, size_t bytes, void **data, ingot_error *error);
  void (*release)(ingot_model *model, void *data);
  ingot_status (*copy)(ingot_model *model, void *to, const void *from, size_t bytes,
                       ingot_copy_kind kind, ingot_error *error);
  /// Waits for all work on the model's device. NULL for a backend that queues none.
  ingot_status (*drain)(ingot_model *model, ingot_error *error);

  /// NULL for a backend that never tunes.
  ingot_status (*tuning)(ingot_model *model, char *text, size_t capacity, size_t *length,
                         ingot_error *error);
};

/// Writes the message, if there is somewhere to, and returns `status`.
__attribute__((format(printf, 3, 4))) ingot_status ingot_fail(ingot_error *error,
                                                              ingot_status status,
                                                              const char *format, ...);
__attribute__((format(printf, 2, 3))) void ingot_append(ingot_error *error, const char *format,
                                                        ...);

/// The status for a library that was not compiled with `--kernels lazy`.
ingot_status ingot_refuse_tuning(ingot_error *error);
ingot_status ingot_out_of_host_memory(ingot_error *error);
/// Reports `errno` as "cannot ACTION PATH: ...", with the status that fits it.
ingot_status ingot_fail_on_file(ingot_error *error, const char *action, const char *path);

/// Clears a fault word, and reports what it held.
ingot_status ingot_take_fault(const ingot_model *model, int32_t *word, ingot_error *error);

/// Tensor memory, from the caller's allocator if there is one. Zero bytes give NULL.
ingot_status ingot_allocate(ingot_model *model, int64_t bytes, const char *purpose, char **data,
                            ingot_error *error);
void ingot_release(ingot_model *model, char *data);

/// Gives the context a workspace of at least `bytes`, in place of one that the backend has already
/// released or set aside.
ingot_status ingot_grow_workspace(ingot_context *context, int64_t bytes, ingot_error *error);

#endif // INGOT_RUNTIME_CORE_BACKEND_H
