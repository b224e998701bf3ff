// Gives a model's weights new values: assembles each source from its named tensors, and runs the
// folds that read it. Callers see to locking and to files.

#ifndef INGOT_RUNTIME_CORE_UPDATE_H
#define INGOT_RUNTIME_CORE_UPDATE_H

#include "core/backend.h"
#include "core/sources.h"

/// A checked tensor or NULL for each of ingot_sources.names.
typedef const DLTensor **IngotValues;

typedef struct {
  ingot_model *model;
  IngotValues given;
  /// What the library's weights file holds. NULL unless ingot_update_reads_file says it is needed.
  IngotValues file;
  /// For each source: a host copy of its value, where the model has had to keep one.
  char **held;
  bool first; ///< The model's weights hold nothing yet.
  ingot_error *error;
} IngotUpdate;

/// Whether `values` leave none of the source's named elements out.
bool ingot_gives_all(IngotValues values, const IngotSource *source);

bool ingot_update_reads_file(const IngotUpdate *update);
/// Refuses an update that lacks a value that it needs, or that contradicts itself.
ingot_status ingot_check_update(const IngotUpdate *update);
/// Carries out a checked update, while nothing runs.
ingot_status ingot_apply_update(const IngotUpdate *update);

#endif // INGOT_RUNTIME_CORE_UPDATE_H
