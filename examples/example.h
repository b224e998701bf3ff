/* What the C examples share: running a model on host data, whichever target it was compiled for. */
#ifndef INGOT_EXAMPLES_EXAMPLE_H
#define INGOT_EXAMPLES_EXAMPLE_H

#include <ingot/ingot.h>

#include <stdio.h>
#include <stdlib.h>

static ingot_error error;

/* Every call returns a status, and on failure leaves a message in `error`. */
static inline void must(ingot_status status) {
  if (status != INGOT_OK) {
    fprintf(stderr, "error: %s\n", error.message);
    exit(EXIT_FAILURE);
  }
}

static inline size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis)
    bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static const DLDataType int64 = {kDLInt, 64, 1};

/* Copies a tensor to the model's device. Free its data with ingot_device_free. */
static inline DLTensor upload(ingot_model *model, const void *values, DLDataType dtype,
                              int32_t ndim, int64_t *shape) {
  DLTensor tensor = {.ndim = ndim, .dtype = dtype, .shape = shape};
  tensor.device.device_type = (DLDeviceType)ingot_api_of(model)->info->device_type;
  size_t bytes = bytes_of(&tensor);
  must(ingot_device_allocate(model, bytes, &tensor.data, &error));
  must(ingot_device_copy(model, tensor.data, values, bytes, INGOT_COPY_TO_DEVICE, &error));
  return tensor;
}

/* Runs a model that has one float32 output, and returns a host copy of it for the caller to free.
 * `shape` receives the output's sizes, which depend on those of the inputs. */
static inline float *run(ingot_model *model, const DLTensor *inputs, size_t count, int64_t *shape) {
  DLTensor output = {.shape = shape};
  must(ingot_output_shapes(model, "forward", inputs, count, &output, 1, &error));
  size_t bytes = bytes_of(&output);
  must(ingot_device_allocate(model, bytes, &output.data, &error));

  /* A program that runs a model many times keeps its context, and with it the workspace. */
  ingot_context *context;
  must(ingot_context_create(model, NULL, &context, &error));
  must(ingot_run(context, "forward", inputs, count, &output, 1, NULL, &error));
  must(ingot_synchronize(context, &error));
  ingot_context_free(context);

  float *values = malloc(bytes);
  if (!values) {
    perror("malloc");
    exit(EXIT_FAILURE);
  }
  must(ingot_device_copy(model, values, output.data, bytes, INGOT_COPY_TO_HOST, &error));
  ingot_device_free(model, output.data);
  return values;
}

#endif
