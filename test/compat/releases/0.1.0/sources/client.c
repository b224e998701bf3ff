/* Calls every function of the C interface on the CPU library of model.pt2 and pick.pt2, and prints
 * the results as lines of a name and its numbers.
 *
 *   client WEIGHTS SCRATCH
 *
 * WEIGHTS has the model's own weights, and SCRATCH is a path to write to. */

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 3, WIDTH = 16, COUNT = ROWS * WIDTH };

static ingot_error error;

static void require(int holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "%s does not hold; the last message was: %s\n", what, error.message);
    exit(EXIT_FAILURE);
  }
}

#define REQUIRE(condition) require(condition, #condition)
#define MUST(call) REQUIRE((call) == INGOT_OK)

static void print(const char *name, const void *values, int64_t count) {
  printf("%s", name);
  for (int64_t i = 0; i < count; ++i)
    printf(" %.9g", ((const float *)values)[i]);
  printf("\n");
}

static DLTensor floats(void *data, int32_t ndim, int64_t *shape) {
  return (DLTensor){data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
}

static int allocated, released, observed;

static void *allocate(void *user, DLDevice device, size_t bytes, size_t alignment) {
  REQUIRE(user == &allocated && device.device_type == kDLCPU);
  ++allocated;
  return aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

static void release(void *user, DLDevice device, void *data) {
  REQUIRE(user == &allocated && device.device_type == kDLCPU);
  ++released;
  free(data);
}

static void observe(void *user, const ingot_kernel_event *event) {
  REQUIRE(user == &observed && event->seconds >= 0);
  REQUIRE(event->struct_size > offsetof(ingot_kernel_event, workspace));
  observed += event->num_sizes == 1 && event->sizes[0] == ROWS;
}

static void check_description(const ingot_api *api) {
  REQUIRE(api->api_version >= 1 && INGOT_API_HAS(api, state_load) && *api->compiler_version);
  const ingot_model_info *info = api->info;
  REQUIRE(!strcmp(info->name, "model") && !strcmp(info->target, "cpu") && *info->metadata == '{');
  REQUIRE(info->device_type == kDLCPU && info->num_entries == 2);
  REQUIRE(info->num_states == 2 && info->num_weights == 5);

  const ingot_entry_info *forward = info->entries[0], *pick = info->entries[1];
  REQUIRE(!strcmp(forward->name, "forward") && !strcmp(pick->name, "pick"));
  REQUIRE(forward->num_inputs == 1 && forward->num_outputs == 1);
  const ingot_tensor_info *x = forward->inputs[0];
  REQUIRE(!strcmp(x->name, "x") && x->dtype.code == kDLFloat && x->dtype.bits == 32 && !x->flags);
  REQUIRE(x->ndim == 2 && x->shape[0] == -1 && x->shape[1] == WIDTH && x->order[1] == 1);
  REQUIRE(pick->inputs[0]->flags & INGOT_TENSOR_WRITTEN);
  REQUIRE(pick->outputs[0]->flags & INGOT_TENSOR_SIZED_BY_DATA);
}

static void fill(float x[COUNT]) {
  for (int i = 0; i < COUNT; ++i)
    x[i] = (float)(i % 5 - 2);
}

static void run_forward(ingot_model *model, ingot_context *context, const char *name) {
  float x[COUNT], y[COUNT];
  int64_t shape[] = {ROWS, WIDTH}, output_shape[2];
  DLTensor input = floats(x, 2, shape), output = {.shape = output_shape};
  fill(x);
  MUST(ingot_output_shapes(model, "forward", &input, 1, &output, 1, &error));
  REQUIRE(output.ndim == 2 && !memcmp(shape, output_shape, sizeof shape));
  MUST(ingot_device_allocate(model, sizeof y, &output.data, &error));
  MUST(ingot_run(context, "forward", &input, 1, &output, 1, NULL, &error));
  MUST(ingot_synchronize(context, &error));
  MUST(ingot_device_copy(model, y, output.data, sizeof y, INGOT_COPY_TO_HOST, &error));
  print(name, y, COUNT);

  REQUIRE(ingot_run(context, "absent", &input, 1, &output, 1, NULL, &error) == INGOT_NOT_FOUND);
  shape[1] = WIDTH - 1;
  REQUIRE(ingot_run(context, "forward", &input, 1, &output, 1, NULL, NULL) ==
          INGOT_INVALID_ARGUMENT);
  ingot_device_free(model, output.data);
}

static void run_pick(ingot_context *context) {
  float x[COUNT], noise[4];
  int64_t index = 1, count = 0, shape[] = {COUNT}, limit[] = {5, 0}, kept[1], four[] = {4};
  const DLDataType int64 = {kDLInt, 64, 1}, uint8 = {kDLUInt, 8, 1};
  const DLTensor inputs[] = {floats(x, 1, shape),
                             {&index, {kDLCPU, 0}, 0, int64, NULL, NULL, 0},
                             {NULL, {kDLCPU, 0}, 2, uint8, limit, NULL, 0}};
  DLTensor outputs[] = {
      floats(NULL, 1, kept), {&count, {kDLCPU, 0}, 0, int64, NULL, NULL, 0}, floats(noise, 1, four)};
  fill(x);
  MUST(ingot_seed(context, 7, 1, NULL, &error));
  MUST(ingot_run(context, "pick", inputs, 3, outputs, 3, NULL, &error));
  REQUIRE(count == 10);
  print("kept", outputs[0].data, kept[0]);
  print("written", x, COUNT);
  print("noise", noise, 4);

  index = COUNT;
  outputs[0].data = NULL;
  REQUIRE(ingot_run(context, "pick", inputs, 3, outputs, 3, NULL, &error) == INGOT_FAULT);
}

static void use_state(ingot_context *context, const char *scratch) {
  float total[WIDTH], zeros[WIDTH] = {0};
  int64_t shape[] = {WIDTH}, view_shape[1];
  DLTensor copy = floats(total, 1, shape), view = {.shape = view_shape};
  MUST(ingot_state_view(context, "total", &view, &error));
  MUST(ingot_state_read(context, "total", &copy, NULL, &error));
  MUST(ingot_state_save(context, scratch, &error));
  MUST(ingot_state_reset(context, NULL, NULL, &error));
  REQUIRE(!memcmp(view.data, zeros, sizeof zeros));
  MUST(ingot_state_write(context, "total", &copy, NULL, &error));
  REQUIRE(!memcmp(view.data, total, sizeof total));
  MUST(ingot_state_reset(context, "total", NULL, &error));
  MUST(ingot_state_load(context, scratch, &error));
  print("total", view.data, view_shape[0]);
}

static void use_weights(ingot_model *model, ingot_context *context, const char *path) {
  float zeros[WIDTH] = {0};
  int64_t shape[] = {WIDTH};
  const char *names[] = {"down.bias"};
  const DLTensor bias = floats(zeros, 1, shape);
  MUST(ingot_weights_write(model, names, &bias, 1, &error));
  run_forward(model, context, "unbiased");
  MUST(ingot_weights_load(model, path, &error));
  run_forward(model, context, "y");
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  check_description(model_get_api());

  /* What lies past each struct's end must not be taken for a later release's option. */
  struct {
    ingot_allocator allocator;
    char beyond_allocator[256];
    ingot_model_options model;
    char beyond_model[256];
    ingot_context_options context;
    char beyond_context[256];
  } options;
  memset(&options, 0xff, sizeof options);
  options.allocator = (ingot_allocator){sizeof options.allocator, &allocated, allocate, release};
  options.model = (ingot_model_options){
      .struct_size = sizeof options.model, .allocator = &options.allocator, .weights = argv[1]};
  options.context = (ingot_context_options){.struct_size = sizeof options.context,
                                            .num_threads = 2,
                                            .flags = INGOT_CONTEXT_NO_GRAPHS,
                                            .observer = observe,
                                            .observer_user = &observed};

  ingot_model *model;
  ingot_context *context;
  MUST(model_load(&options.model, &model, &error));
  MUST(ingot_context_create(model, &options.context, &context, &error));
  run_forward(model, context, "y");
  REQUIRE(observed > 0);
  use_state(context, argv[2]);
  run_pick(context);
  use_weights(model, context, argv[1]);

  int32_t rank, num_ranks;
  DLDevice device;
  size_t length;
  MUST(ingot_model_rank(model, &rank, &num_ranks, &device, &error));
  REQUIRE(rank == 0 && num_ranks == 1 && device.device_type == kDLCPU);
  REQUIRE(ingot_tuning(model, NULL, 0, &length, &error) == INGOT_INVALID_ARGUMENT);

  ingot_context_free(context);
  ingot_model_free(model);
  REQUIRE(allocated > 0 && released == allocated);
  return EXIT_SUCCESS;
}
