// What a generated shim gives the runtime, and what it may call, on every target.
//
// The shim and the runtime always come from one build of ingot, so none of this is a stable ABI.

#ifndef INGOT_RUNTIME_CORE_SHIM_H
#define INGOT_RUNTIME_CORE_SHIM_H

// The runtime must not depend on which DLPack header the compiling machine has.
#define INGOT_NO_DLPACK_INCLUDE
#include "ingot/op.h"

#define INGOT_EXPORT __attribute__((visibility("default")))

#define INGOT_TRY(expression)                                                                      \
  do {                                                                                             \
    const ingot_status try_status = (expression);                                                  \
    if (try_status != INGOT_OK)                                                                    \
      return try_status;                                                                           \
  } while (0)

#pragma GCC visibility push(hidden)

typedef struct IngotBackend IngotBackend;
typedef struct IngotEntry IngotEntry;
// These are in core/mesh.h.
typedef struct IngotMesh IngotMesh;
typedef struct IngotMeshLayout IngotMeshLayout;
typedef struct IngotParts IngotParts;

typedef struct IngotStopwatch IngotStopwatch;

/// A launch's place among the metadata's kernels, and the module that it belongs to.
typedef struct {
  int kernel;
  const char *module;
} IngotMark;

/// One call of an entry point.
typedef struct {
  const IngotEntry *entry;
  ingot_error *error;
  const DLTensor *inputs;

  // Set by the entry's `sizes`.
  int64_t *symbols;
  int64_t *output_sizes; ///< Every output's shape, one after another.
  int64_t workspace_bytes;

  // Read by the entry's `body`. All are addresses on the model's device.
  char *const *tensors; ///< The inputs, then the outputs.
  const int64_t *tensor_bytes;
  char *weights;
  char *state;
  char *workspace;
  char *fault;
  const int64_t *coordinates; ///< The rank's, on each axis of the mesh.
  void *queue;                ///< Where the backend sends launches.
  IngotMark mark;
  IngotStopwatch *stopwatch; ///< Set while a CPU's run is watched; see core/watch.h.

  // For an entry that runs in stages; see stages.h.
  ingot_context *context;
  void *stream;
  DLTensor *outputs;
  char *located;
  int64_t kept_bytes; ///< Of the workspace, which earlier stages have filled.
  int begun;          ///< A stage has run.
  int one_by_one;     ///< No graph is to be made of the launches.
} IngotCall;

/// Says which launch the body issues next.
void ingot_mark(IngotCall *call, int kernel, const char *module);

struct IngotEntry {
  const ingot_entry_info *info;
  size_t num_symbols;
  /// Solves the size symbols and checks dynamic sizes and guards. Ranks and static sizes are right.
  ingot_status (*sizes)(IngotCall *call);
  /// Issues the launches. What it issues depends only on the symbols and the addresses.
  void (*body)(IngotCall *call);
  /// Runs the stages. NULL if there is only one.
  ingot_status (*control)(IngotCall *call);
};

typedef struct {
  int64_t offset, bytes;
} IngotExtent;

/// The code for one target. All variants have the same signature, weights and state.
typedef struct {
  const char *target;
  const IngotEntry *entries;
  size_t num_faults;
  const char *const *faults;
} IngotVariant;

typedef struct {
  ingot_model_info *info;
  const char *compiler_version;
  const IngotBackend *backend;
  size_t num_variants;
  const IngotVariant *variants;
  int64_t weight_bytes;
  int64_t state_bytes;
  const IngotExtent *states;   ///< Where each of info->states lies in a context's state.
  const IngotMeshLayout *mesh; ///< NULL unless the library is sharded.
} IngotLibrary;

/// Defined by the shim.
extern const IngotLibrary ingot_library;

const ingot_api *ingot_library_api(void);

// Each of these writes a message about an input's size and returns INGOT_INVALID_ARGUMENT.
ingot_status ingot_refuse_range(IngotCall *call, int input, int axis, int64_t min, int64_t max);
ingot_status ingot_refuse_form(IngotCall *call, int input, int axis, const char *form);
ingot_status ingot_refuse_size(IngotCall *call, int input, int axis, int64_t expected,
                               const char *formula);
ingot_status ingot_refuse_guard(IngotCall *call, const char *text);

// Size arithmetic, with Python's rounding. A zero divisor gives 0, since nothing here may trap.
static inline int64_t min_of(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_of(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0)
    return 0;
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0));
}
static inline int64_t floor_mod(int64_t a, int64_t b) {
  return b == 0 ? 0 : a - (floor_div(a, b) * b);
}

#pragma GCC visibility pop

#endif // INGOT_RUNTIME_CORE_SHIM_H
