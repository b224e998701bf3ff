// Reads a safetensors file: the length of a JSON header, the header, and the tensors' bytes.
// The compiler uses this reader too.

#ifndef INGOT_RUNTIME_CORE_SAFETENSORS_H
#define INGOT_RUNTIME_CORE_SAFETENSORS_H

#include "ingot/ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/// The tensors of a file in memory. A zeroed one is empty.
typedef struct {
  size_t count;
  const char **names;
  DLTensor *tensors;       ///< The dtype has no lanes if ingot does not know it.
  const char **dtypes;     ///< As the file spells them.
  const int64_t **offsets; ///< Where each tensor begins and ends in its `data`.

  size_t num_notes;
  const char **notes; ///< The keys and values of `__metadata__`, by turns.

  char *mapping;
  size_t mapped_bytes;
  char *text;     ///< Holds the strings.
  int64_t *sizes; ///< Holds the numbers.
} IngotTensorFile;

/// Takes any file that keeps the format's rules. A message gives only the cause. After this
/// function and the next two, close `file` even if they fail.
ingot_status ingot_scan_safetensors(const char *bytes, size_t size, IngotTensorFile *file,
                                    ingot_error *error);

/// These also refuse what a library cannot use. Messages call the file `path`.
ingot_status ingot_parse_safetensors(const char *bytes, size_t size, const char *path,
                                     IngotTensorFile *file, ingot_error *error);
ingot_status ingot_map_safetensors(int descriptor, const char *path, IngotTensorFile *file,
                                   ingot_error *error);

void ingot_close_safetensors(IngotTensorFile *file);

#ifdef __cplusplus
}
#endif

#endif // INGOT_RUNTIME_CORE_SAFETENSORS_H
