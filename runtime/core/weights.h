// A model's weights over its life: loading them from files, and replacing them by name.

#ifndef INGOT_RUNTIME_CORE_WEIGHTS_H
#define INGOT_RUNTIME_CORE_WEIGHTS_H

#include "core/backend.h"

/// Tensors with their names.
typedef struct {
  size_t count;
  const char *const *names;
  const DLTensor *tensors;
} IngotNamedValues;

/// Notes where the library is, before the program can change its working folder.
void ingot_weights_locate(void);

/// Completes the weights of a model that its backend has loaded. `path` may be NULL.
ingot_status ingot_weights_open(ingot_model *model, const char *path, ingot_error *error);
/// Comes before the backend's `unload`, even if opening failed or never began.
void ingot_weights_close(ingot_model *model);

ingot_status ingot_weights_replace(ingot_model *model, IngotNamedValues values, ingot_error *error);
ingot_status ingot_weights_replace_from(ingot_model *model, const char *path, ingot_error *error);

/// Replacing waits until no thread is between these two.
void ingot_weights_pin(const ingot_model *model);
void ingot_weights_unpin(const ingot_model *model);

/// The value that a state begins with, on the host, or NULL if that is all zeros.
const char *ingot_first_state(const ingot_model *model, size_t index);

#endif // INGOT_RUNTIME_CORE_WEIGHTS_H
