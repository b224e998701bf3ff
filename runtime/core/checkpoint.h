// Saves all of a context's state as a safetensors file, and loads it again. Callers claim the
// context.

#ifndef INGOT_RUNTIME_CORE_CHECKPOINT_H
#define INGOT_RUNTIME_CORE_CHECKPOINT_H

#include "core/backend.h"

ingot_status ingot_save_checkpoint(ingot_context *context, const char *path, ingot_error *error);
ingot_status ingot_load_checkpoint(ingot_context *context, const char *path, ingot_error *error);

#endif // INGOT_RUNTIME_CORE_CHECKPOINT_H
