#include "client.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Thread_local ingot_error error;
ingot_model *lender;
DLDevice device;
bool on_mock;

void fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: expected %s (last message: %s)\n", file, line, condition, error.message);
  _Exit(1);
}

void *driver_function(const char *name) {
  if (device.device_type != kDLCUDA)
    return NULL;
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  EXPECT(driver);
  void *function = dlsym(driver, name);
  dlclose(driver);
  return function;
}

Library open_library(const char *path) {
  void *handle = dlopen(path, RTLD_NOW);
  if (!handle)
    fail(__FILE__, __LINE__, dlerror());
  return (Library){handle, ((ingot_get_api_fn)dlsym(handle, INGOT_GET_API_SYMBOL))()};
}

Library begin_client(const char *path) {
  const Library library = open_library(path);
  int32_t rank = 0, num_ranks = 0;
  OK(library.api->model_load(NULL, &lender, &error));
  OK(ingot_model_rank(lender, &rank, &num_ranks, &device, &error));
  on_mock = driver_function("mockTakeTrace");
  return library;
}

void end_client(Library library) {
  ingot_model_free(lender);
  EXPECT(dlclose(library.handle) == 0);
}

int64_t bytes_of(const DLTensor *tensor) {
  int64_t bytes = tensor->dtype.bits / 8;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    bytes *= tensor->shape[axis];
  return bytes;
}

void fill(const DLTensor *tensor, void *host, uint32_t seed, int64_t integer) {
  const DLDataType dtype = tensor->dtype;
  const int64_t count = bytes_of(tensor) / (dtype.bits / 8);
  for (int64_t i = 0; i < count; ++i) {
    seed = (seed * 1664525) + 1013904223;
    const double real = ((seed >> 24) + 1) / 260.0;
    if (dtype.code == kDLFloat && dtype.bits == 32)
      ((float *)host)[i] = (float)real;
    else if (dtype.code == kDLFloat && dtype.bits == 64)
      ((double *)host)[i] = real;
    else if (dtype.bits == 64)
      ((int64_t *)host)[i] = integer;
    else // What a training library saves. Four of these are a small float.
      ((uint8_t *)host)[i] = 0x3c;
  }
}

Call *new_call(void) {
  Call *call = calloc(1, sizeof *call);
  void *memory = NULL;
  OK(ingot_device_allocate(lender, (size_t)MAX_TENSORS * MAX_TENSOR_BYTES, &memory, &error));
  call->memory = memory;
  return call;
}

void free_call(Call *call) {
  ingot_device_free(lender, call->memory);
  free(call);
}

static size_t count_tensors(const Call *call) {
  return call->entry->num_inputs + call->entry->num_outputs;
}

ingot_status describe(Call *call, const ingot_model *model, const ingot_entry_info *entry,
                      int64_t size) {
  call->entry = entry;
  call->outputs = call->inputs + entry->num_inputs;
  EXPECT(count_tensors(call) <= MAX_TENSORS);
  for (size_t i = 0; i < count_tensors(call); ++i)
    call->inputs[i] = (DLTensor){
        .data = call->memory + (i * MAX_TENSOR_BYTES), .device = device, .shape = call->shapes[i]};
  for (size_t i = 0; i < entry->num_inputs; ++i) {
    const ingot_tensor_info *info = entry->inputs[i];
    call->inputs[i].dtype = info->dtype;
    call->inputs[i].ndim = info->ndim;
    for (int32_t axis = 0; axis < info->ndim; ++axis)
      call->shapes[i][axis] = info->shape[axis] < 0 ? size : info->shape[axis];
  }
  for (size_t i = 0; i < entry->num_outputs; ++i)
    if (entry->outputs[i]->flags & INGOT_TENSOR_SIZED_BY_DATA)
      call->outputs[i].data = NULL;
  return ingot_output_shapes(model, entry->name, call->inputs, entry->num_inputs, call->outputs,
                             entry->num_outputs, &error);
}

void prepare(Call *call, int64_t size) {
  int64_t host[MAX_TENSOR_BYTES / sizeof(int64_t)];
  for (size_t i = 0; i < count_tensors(call); ++i) {
    const DLTensor *tensor = &call->inputs[i];
    if (!tensor->data)
      continue;
    EXPECT(bytes_of(tensor) <= MAX_TENSOR_BYTES);
    fill(tensor, host, (size * MAX_TENSORS) + i, size);
    OK(ingot_device_copy(lender, tensor->data, host, bytes_of(tensor), INGOT_COPY_TO_DEVICE,
                         &error));
  }
}

ingot_status run(Call *call, ingot_context *context) {
  const ingot_entry_info *entry = call->entry;
  return ingot_run(context, entry->name, call->inputs, entry->num_inputs, call->outputs,
                   entry->num_outputs, call->stream, &error);
}

static uint64_t add_tensor(uint64_t digest, const DLTensor *tensor) {
  if (!tensor->data)
    return digest;
  uint32_t words[(MAX_TENSOR_BYTES / sizeof(uint32_t)) + 1];
  const int64_t bytes = bytes_of(tensor);
  EXPECT(bytes <= MAX_TENSOR_BYTES);
  words[bytes / 4] = 0;
  OK(ingot_device_copy(lender, words, tensor->data, bytes, INGOT_COPY_TO_HOST, &error));
  for (int64_t i = 0; i <= bytes / 4; ++i)
    digest = (digest ^ words[i]) * 0x100000001b3;
  return digest + bytes;
}

uint64_t digest_call(const Call *call, ingot_context *context) {
  uint64_t digest = 1;
  OK(ingot_synchronize(context, &error));
  for (size_t i = 0; i < count_tensors(call); ++i)
    digest = add_tensor(digest, &call->inputs[i]);
  return digest;
}

uint64_t digest_state(ingot_context *context) {
  const ingot_model_info *info = ingot_api_of(context)->info;
  uint64_t digest = 1;
  OK(ingot_synchronize(context, &error));
  for (size_t i = 0; i < info->num_states; ++i) {
    int64_t shape[MAX_RANK];
    DLTensor view = {.shape = shape};
    OK(ingot_state_view(context, info->states[i]->name, &view, &error));
    digest = add_tensor(digest, &view);
  }
  return digest;
}

uint64_t perform(Call *call, const ingot_model *model, ingot_context *context,
                 const ingot_entry_info *entry, int64_t size) {
  OK(describe(call, model, entry, size));
  prepare(call, size);
  OK(run(call, context));
  return digest_call(call, context) + digest_state(context);
}

bool same_result(uint64_t first, uint64_t second) { return first == second || on_mock; }

Values *new_values(const ingot_tensor_info *const *infos, size_t count, uint32_t seed) {
  EXPECT(count <= MAX_TENSORS);
  Values *values = calloc(1, sizeof *values);
  values->count = count;
  for (size_t i = 0; i < count; ++i) {
    const ingot_tensor_info *info = infos[i];
    DLTensor *tensor = &values->tensors[i];
    *tensor = (DLTensor){
        NULL, {kDLCPU, 0}, info->ndim, info->dtype, (int64_t *)info->shape, values->strides[i], 0};
    for (int64_t place = info->ndim - 1, stride = 1; place >= 0; --place) {
      tensor->strides[info->order[place]] = stride;
      stride *= info->shape[info->order[place]];
    }
    // DLPack asks for NULL in an empty tensor.
    tensor->data = bytes_of(tensor) > 0 ? malloc(bytes_of(tensor)) : NULL;
    fill(tensor, tensor->data, seed + i, seed);
    values->names[i] = info->name;
  }
  return values;
}

void free_values(Values *values) {
  for (size_t i = 0; i < values->count; ++i)
    free(values->tensors[i].data);
  free(values);
}
