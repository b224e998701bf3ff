// A client of a model that gives (nonzero(x > 0), arange(max(x))) for an int64 x of shape [8, 8].

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ingot_error error;

#define EXPECT(condition)                                                                          \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, error.message);                  \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)

/// The source of the memory that the counting allocator hands out.
static ingot_model *lender;
static int allocations;

static void *allocate(void *user, DLDevice device, size_t bytes, size_t alignment) {
  void *data = NULL;
  ++allocations;
  EXPECT(ingot_device_allocate(lender, bytes, &data, &error) == INGOT_OK);
  return data;
}

static void release(void *user, DLDevice device, void *data) { ingot_device_free(lender, data); }

static int64_t element(const DLTensor *tensor, int64_t index) {
  int64_t value = 0;
  EXPECT(ingot_device_copy(lender, &value, (int64_t *)tensor->data + index, sizeof value,
                           INGOT_COPY_TO_HOST, &error) == INGOT_OK);
  return value;
}

int main(void) {
  const ingot_allocator counted = {sizeof counted, NULL, allocate, release};
  const ingot_model_options options = {sizeof options, &counted};
  ingot_model *model = NULL;
  ingot_context *context = NULL;
  EXPECT(model_load(NULL, &lender, &error) == INGOT_OK);
  EXPECT(model_load(&options, &model, &error) == INGOT_OK);
  EXPECT(ingot_context_create(model, NULL, &context, &error) == INGOT_OK);
  EXPECT(model_get_api()->info->entries[0]->outputs[0]->flags == INGOT_TENSOR_SIZED_BY_DATA);

  int64_t values[64] = {0}, input_shape[] = {8, 8}, found_shape[2], range_shape[1];
  DLTensor x = {.ndim = 2, .dtype = {kDLInt, 64, 1}, .shape = input_shape};
  DLTensor outputs[] = {{.shape = found_shape}, {.shape = range_shape}};
  EXPECT(ingot_output_shapes(model, NULL, &x, 1, outputs, 2, &error) == INGOT_OK);
  EXPECT(found_shape[0] == 64 && found_shape[1] == 2 && range_shape[0] == -1);
  x.device = outputs[0].device;
  x.data = allocate(NULL, x.device, sizeof values, 0);
  outputs[0].data = allocate(NULL, x.device, 2 * sizeof values, 0);

  // The first output is the caller's memory, and the second is lent.
  int warm = 0;
  for (int count = 1; count <= 63; ++count) {
    values[count - 1] = 5;
    EXPECT(ingot_device_copy(model, x.data, values, sizeof values, INGOT_COPY_TO_DEVICE, &error) ==
           INGOT_OK);
    found_shape[0] = 64;
    outputs[1].data = NULL;
    EXPECT(ingot_run(context, NULL, &x, 1, outputs, 2, NULL, &error) == INGOT_OK);
    EXPECT(found_shape[0] == count && range_shape[0] == 5);
    EXPECT(ingot_synchronize(context, &error) == INGOT_OK);
    EXPECT(element(&outputs[0], (2 * count) - 1) == (count - 1) % 8);
    EXPECT(element(&outputs[1], 4) == 4);
    warm = count == 1 ? allocations : warm;
    EXPECT(allocations == warm);
  }

  EXPECT(ingot_run(context, NULL, &x, 1, outputs, 2, NULL, &error) == INGOT_INVALID_ARGUMENT);
  EXPECT(strstr(error.message, "restore it"));
  outputs[1].data = allocate(NULL, x.device, 5 * sizeof *values, 0);
  for (int room = 0; room <= 5; ++room) {
    found_shape[0] = 64;
    range_shape[0] = room;
    EXPECT(ingot_run(context, NULL, &x, 1, outputs, 2, NULL, &error) ==
           (room < 5 ? INGOT_FAULT : INGOT_OK));
    EXPECT(range_shape[0] == 5);
  }
  EXPECT(ingot_synchronize(context, &error) == INGOT_OK);
  EXPECT(element(&outputs[1], 4) == 4);
  ingot_context_free(context);
  return 0;
}
