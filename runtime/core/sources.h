// What a generated shim says about the tensors that a model was exported with, and about how they
// become the weights that its kernels read.

#ifndef INGOT_RUNTIME_CORE_SOURCES_H
#define INGOT_RUNTIME_CORE_SOURCES_H

#include "core/mesh.h"

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/// A parameter, buffer or constant: a view of one source. Strides and offset count elements.
typedef struct {
  ingot_tensor_info info;
  const int64_t *strides;
  int64_t offset;
  bool fills; ///< It has each of the source's elements once.
} IngotNamedTensor;

/// One storage of the exported model. Each place is -1 if it is not there.
typedef struct {
  size_t first_name, num_names;
  int64_t bytes;
  int64_t resident; ///< Its offset in the model's weights, if kernels read it as it is.
  int64_t kept;     ///< Its offset in the library's weight section.
  int64_t state;    ///< The index of the state that it is the first value of.
  bool tiled;       ///< Its names together have every element.
  bool needed;      ///< A complete weights file gives it.
  bool held;        ///< A new value is needed again later, so the model keeps a copy.
  /// If not NULL, its names describe a whole, of which `bytes` and all else are the rank's part.
  const IngotParts *parts;
} IngotSource;

typedef struct {
  int64_t offset; ///< In the model's weights, or -1 if no kernel reads it.
  int64_t bytes, element_bytes;
} IngotFoldResult;

/// The part of `prepare` whose results depend on one set of sources. It runs on the CPU.
typedef struct {
  void (*body)(IngotCall *call);
  int64_t workspace_bytes;
  bool rearranges; ///< Each element of a result is one element of an input, or a constant.
  size_t num_inputs;
  const size_t *inputs; ///< Indices of sources.
  size_t num_results;
  const IngotFoldResult *results;
} IngotFold;

typedef struct {
  bool prepared;    ///< The weight section begins with the model's weights, ready for use.
  const char *file; ///< The name of the weights file beside the library, or NULL.
  /// Without either, the weight section has the file's length here, and the file 256 bytes on.
  int64_t embedded_file;
  size_t num_names;
  const IngotNamedTensor *names;
  const ingot_tensor_info *const *infos;
  size_t num_sources;
  const IngotSource *sources; ///< Those of the states come first, in order.
  const IngotFold *folds;     ///< Ends with one that has no body.
  const char *fingerprint;    ///< A file that ingot wrote for this library has the same.
} IngotSources;

/// Defined by the shim.
extern const IngotSources ingot_sources;

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_SOURCES_H
