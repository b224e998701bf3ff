// refusals LIBRARY
//
// Each refused call must leave the tensors, the state and the random generator as they were, and
// each form that DLPack allows must give the same result. The model is `Net` of test_runtime.py:
//
//   forward(x: [rows, 64], sum: [rows, 64], written) -> ([rows, 64], [rows, 64])
//   staged(x: [rows, 64], count: int64) -> ([rows, 64], [a size from the data])

#include "client.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { ROWS = 5, FORWARD = 0, STAGED = 1 };

static const ingot_api *api;
static ingot_model *model;
static ingot_context *context;
static Call *call;

static uint64_t set_up(int entry) {
  OK(describe(call, model, api->info->entries[entry], ROWS));
  prepare(call, ROWS);
  return digest_call(call, context) + digest_state(context);
}

/// Makes a good call of `entry`, applies `change` to it, and tries `attempt`.
#define REFUSED_IN(entry, change, attempt, words)                                                  \
  do {                                                                                             \
    const uint64_t before = set_up(entry);                                                         \
    change;                                                                                        \
    const ingot_status status = (attempt);                                                         \
    EXPECT(status == INGOT_INVALID_ARGUMENT || status == INGOT_NOT_FOUND);                         \
    EXPECT(strstr(error.message, words));                                                          \
    OK(describe(call, model, api->info->entries[entry], ROWS));                                    \
    EXPECT(before == digest_call(call, context) + digest_state(context));                          \
  } while (0)

#define REFUSED(attempt, words) REFUSED_IN(FORWARD, (void)0, attempt, words)
#define RUN_REFUSED(change, words) REFUSED_IN(FORWARD, change, run(call, context), words)

static void refuse_runs(void) {
  DLTensor *x = &call->inputs[0], *sum = &call->inputs[1], *last = &call->inputs[3];
  int64_t strides[] = {1, ROWS}, shape[MAX_RANK];
  RUN_REFUSED(x->dtype.bits = 64, "has dtype float64, expected float32");
  RUN_REFUSED(x->dtype.lanes = 4, "float32 with 4 lanes");
  RUN_REFUSED(x->dtype = ((DLDataType){10, 8, 1}), "has dtype float8_e4m3fn,");
  RUN_REFUSED(x->dtype = ((DLDataType){5, 64, 1}), "has dtype complex64,");
  RUN_REFUSED(last->dtype = ((DLDataType){6, 1, 1}), "DLPack code 6 with 1 bits");
  RUN_REFUSED(last->device.device_type = 10, "DLPack type 10");
  RUN_REFUSED(last->device = ((DLDevice){kDLCUDA, 7}), "is on cuda:7");
  RUN_REFUSED(x->ndim = -1, "has rank -1");
  RUN_REFUSED(x->shape = NULL, "NULL shape");
  RUN_REFUSED(x->shape[0] = -ROWS, "has shape [-5, 64]");
  RUN_REFUSED(x->shape[0] = INT64_MAX, "expected 2 to 256");
  RUN_REFUSED(sum->shape[0] = ROWS + 1, "on axis 0, expected 5");
  RUN_REFUSED(x->shape[0] = sum->shape[0] = 251, "guard");
  RUN_REFUSED(last->shape[1] = 63, "expected [5, 64]");
  RUN_REFUSED(last->strides = strides, "has strides [1, 5]");
  RUN_REFUSED(last->data = NULL, "NULL data");
  RUN_REFUSED(last->byte_offset = 2, "aligned");
  RUN_REFUSED(sum->data = x->data, "must not overlap input 'x'");
  RUN_REFUSED((last->data = x->data, last->byte_offset = bytes_of(x) - 16), "must not overlap");

  DLTensor view = {.shape = shape};
  OK(ingot_state_view(context, "history", &view, &error));
  RUN_REFUSED(x->data = view.data, "lies in the context's state");
  RUN_REFUSED(last->data = view.data, "lies in the context's state");
  REFUSED(ingot_run(context, "forward", x, 1, call->outputs, 2, NULL, &error), "has 2 inputs");
  REFUSED(ingot_run(context, "forward", x, 2, NULL, 2, NULL, &error), "outputs is NULL");
  REFUSED(ingot_run(context, "backward", x, 2, call->outputs, 2, NULL, &error), "no entry point");
  REFUSED(run(call, NULL), "context is NULL");
}

/// Memory that a run has lent is the next run's workspace, and may be freed by it.
static void refuse_lent_memory(void) {
  perform(call, model, context, api->info->entries[STAGED], ROWS);
  void *const lent = call->outputs[1].data;
  REFUSED_IN(STAGED, (call->outputs[1].data = lent, call->outputs[1].shape[0] = 1),
             run(call, context), "set its data to NULL again");
  RUN_REFUSED(call->inputs[0].data = lent, "the context lent");

  // An output with no room is still the caller's.
  set_up(STAGED);
  DLTensor *found = &call->outputs[1];
  void *const own = call->memory + ((size_t)3 * MAX_TENSOR_BYTES);
  found->data = own;
  found->shape[0] = 0;
  EXPECT(run(call, context) == INGOT_FAULT && strstr(error.message, "has room for 0 bytes"));
  EXPECT(found->data == own && found->shape[0] > 0);
}

static void refuse_state_and_weights(void) {
  Values *states = new_values(api->info->states, api->info->num_states, 1);
  DLTensor *value = &states->tensors[0];
  REFUSED(ingot_state_write(context, "absent", value, NULL, &error), "no state 'absent'");
  REFUSED(ingot_state_write(context, states->names[0], NULL, NULL, &error), "is NULL");
  REFUSED(ingot_state_reset(context, "absent", NULL, &error), "no state 'absent'");
  value->dtype.bits = 16;
  REFUSED(ingot_state_write(context, states->names[0], value, NULL, &error), "has dtype");
  free_values(states);

  EXPECT(mkfifo("pipe", 0600) == 0);
  REFUSED(ingot_state_save(context, "pipe", &error), "not a regular file");
  REFUSED(ingot_state_load(context, "pipe", &error), "pipe");
  REFUSED(ingot_state_load(context, "absent", &error), "cannot read absent");
  EXPECT(remove("pipe") == 0);

  // The last value is wrong, so the others must not be taken.
  Values *weights = new_values(api->info->weights, api->info->num_weights, 1);
  OK(ingot_state_reset(context, NULL, NULL, &error));
  const uint64_t expected = perform(call, model, context, api->info->entries[FORWARD], ROWS);
  weights->tensors[weights->count - 1].dtype.lanes = 2;
  REFUSED(ingot_weights_write(model, weights->names, weights->tensors, weights->count, &error),
          "2 lanes");
  OK(ingot_state_reset(context, NULL, NULL, &error));
  EXPECT(same_result(perform(call, model, context, api->info->entries[FORWARD], ROWS), expected));
  free_values(weights);
}

static void accept_dlpack_forms(void) {
  int64_t strides[] = {64, 1};
  OK(ingot_state_reset(context, NULL, NULL, &error));
  const uint64_t expected = perform(call, model, context, api->info->entries[FORWARD], ROWS);
  OK(ingot_state_reset(context, NULL, NULL, &error));
  set_up(FORWARD);
  for (int i = 0; i < 4; ++i) {
    DLTensor *tensor = &call->inputs[i];
    tensor->byte_offset = (char *)tensor->data - call->memory;
    tensor->data = call->memory;
    tensor->strides = strides;
    tensor->device = (DLDevice){i % 2 ? kDLCUDAManaged : device.device_type, 0};
  }
  if (device.device_type == kDLCPU)
    call->inputs[0].device.device_type = kDLCUDAHost;
  OK(run(call, context));
  OK(describe(call, model, api->info->entries[FORWARD], ROWS));
  EXPECT(same_result(digest_call(call, context) + digest_state(context), expected));
}

/// A client's structs may be shorter or longer than the library's, and so may its table.
static void mix_versions(void) {
  struct {
    ingot_context_options known;
    int64_t later;
  } options = {{.num_threads = 1, .flags = INGOT_CONTEXT_NO_GRAPHS}, 0};
  ingot_context *made = NULL;
  for (size_t size = 0; size <= sizeof options; ++size) {
    // Exactly that much memory, so that a sanitizer sees any read past it.
    const size_t bytes = size < sizeof size ? sizeof size : size;
    options.known.struct_size = size;
    void *given = memcpy(malloc(bytes), &options, bytes);
    const bool whole_words = size > 0 && size % sizeof size == 0;
    EXPECT(ingot_context_create(model, given, &made, &error) ==
           (whole_words ? INGOT_OK : INGOT_INVALID_ARGUMENT));
    ingot_context_free(made);
    free(given);
  }
  options.later = 1;
  REFUSED(ingot_context_create(model, &options.known, &made, &error), "newer than this library");
  options.later = 0;
  options.known.flags = 1U << 31;
  REFUSED(ingot_context_create(model, &options.known, &made, &error), "does not know");

  const ingot_allocator cut = {.struct_size = offsetof(ingot_allocator, release)};
  const ingot_model_options with_cut = {.struct_size = sizeof with_cut, .allocator = &cut};
  ingot_model *loaded = NULL;
  REFUSED(api->model_load(&with_cut, &loaded, &error), "release is NULL");
  REFUSED(api->model_load(NULL, NULL, &error), "is NULL");

  ingot_api older = *api;
  older.struct_size = offsetof(ingot_api, state_save);
  const ingot_api *handle = &older;
  EXPECT(ingot_state_save((ingot_context *)&handle, "unused", &error) == INGOT_UNAVAILABLE);
}

int main(int argc, char **argv) {
  EXPECT(argc == 2);
  const Library library = begin_client(argv[1]);
  api = library.api;
  call = new_call();
  OK(api->model_load(NULL, &model, &error));
  OK(ingot_context_create(model, NULL, &context, &error));
  OK(ingot_seed(context, 7, 11, NULL, &error));
  refuse_runs();
  refuse_lent_memory();
  refuse_state_and_weights();
  accept_dlpack_forms();
  mix_versions();
  ingot_context_free(context);
  ingot_model_free(model);
  free_call(call);
  end_client(library);
  return 0;
}
