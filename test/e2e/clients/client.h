// What the C clients of test_runtime.py share. They read a library's signature, so they take any
// small model on any target, and judge a call by a digest of all that it may write.

#ifndef INGOT_TEST_CLIENT_H
#define INGOT_TEST_CLIENT_H

#include "ingot/ingot.h"

#include <stdbool.h>

enum { MAX_TENSORS = 16, MAX_RANK = 4, MAX_TENSOR_BYTES = 128 << 10 };

/// The message of the thread's last failed call.
extern _Thread_local ingot_error error;

_Noreturn void fail(const char *file, int line, const char *condition);

#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) EXPECT((call) == INGOT_OK)

/// A function of the NVIDIA driver or of its mock. NULL if it lacks it, or no model has loaded it.
void *driver_function(const char *name);

typedef struct {
  void *handle;
  const ingot_api *api;
} Library;

Library open_library(const char *path);

/// A model that only supplies the tests' own memory. It also keeps the GPU's context alive.
extern ingot_model *lender;
extern DLDevice device;
/// The mock driver runs no kernels, so under it no two results are comparable.
extern bool on_mock;

/// Loads the lender, and returns its library.
Library begin_client(const char *path);
void end_client(Library library);

int64_t bytes_of(const DLTensor *tensor);
/// Floats become numbers in (0, 1) that follow from `seed`, and int64s become `integer`.
void fill(const DLTensor *tensor, void *host, uint32_t seed, int64_t integer);

/// The arguments of a call, with memory for any entry point. `outputs` follow the inputs.
typedef struct {
  const ingot_entry_info *entry;
  DLTensor inputs[MAX_TENSORS], *outputs;
  int64_t shapes[MAX_TENSORS][MAX_RANK];
  char *memory;
  void *stream;
} Call;

Call *new_call(void);
void free_call(Call *call);
/// Gives each dynamic axis `size`. Outputs whose size depends on data are left to be lent.
ingot_status describe(Call *call, const ingot_model *model, const ingot_entry_info *entry,
                      int64_t size);
/// Gives the inputs values, with `size` for the integers, and overwrites the outputs.
void prepare(Call *call, int64_t size);
ingot_status run(Call *call, ingot_context *context);

/// Each waits for the context first.
uint64_t digest_call(const Call *call, ingot_context *context);
uint64_t digest_state(ingot_context *context);
/// Describes, prepares and runs a call that must succeed, and digests it and the state.
uint64_t perform(Call *call, const ingot_model *model, ingot_context *context,
                 const ingot_entry_info *entry, int64_t size);
bool same_result(uint64_t first, uint64_t second);

/// A tensor on the host for each of a model's weights or states.
typedef struct {
  size_t count;
  const char *names[MAX_TENSORS];
  DLTensor tensors[MAX_TENSORS];
  int64_t strides[MAX_TENSORS][MAX_RANK];
} Values;

Values *new_values(const ingot_tensor_info *const *infos, size_t count, uint32_t seed);
void free_values(Values *values);

#endif
