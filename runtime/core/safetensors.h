// Reads a safetensors file: the length of a JSON header, the header, and the tensors' bytes.

#ifndef INGOT_RUNTIME_CORE_SAFETENSORS_H
#define INGOT_RUNTIME_CORE_SAFETENSORS_H

#include "core/backend.h"

/// The tensors of a file in memory. A zeroed one is empty.
typedef struct {
  size_t count;
  const char **names;
  DLTensor *tensors;

  char *mapping;
  size_t mapped_bytes;
  char *text;     ///< Holds the names.
  int64_t *sizes; ///< Holds the shapes.
} IngotTensorFile;

/// Each reads a file that messages call `path`. Close `file` even after a failure.
ingot_status ingot_parse_safetensors(const char *bytes, size_t size, const char *path,
                                     IngotTensorFile *file, ingot_error *error);
ingot_status ingot_map_safetensors(int descriptor, const char *path, IngotTensorFile *file,
                                   ingot_error *error);
void ingot_close_safetensors(IngotTensorFile *file);

#endif // INGOT_RUNTIME_CORE_SAFETENSORS_H
