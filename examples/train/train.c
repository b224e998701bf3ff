/* Trains the model of export.py on a text with AdamW, and prints the loss of each step.
 *
 *   train TEXT STEPS [CHECKPOINT]
 *
 * With a checkpoint, it resumes from that file if there is one, and saves to it at the end. */

#include "../example.h"
#include "bytes.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* The shape that export.py exports the model with. */
enum { ROWS = 8, COLUMNS = 65, MAX_TENSORS = 64, MAX_RANK = 4, MAX_TEXT = 1 << 24 };

/* lr, beta1, beta2, eps and weight_decay */
static const double settings[] = {1e-3, 0.9, 0.999, 1e-8, 0.01};

typedef struct {
  size_t count;
  DLTensor tensors[MAX_TENSORS];
  int64_t shapes[MAX_TENSORS][MAX_RANK];
} Outputs;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "error: %s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

static size_t read_text(const char *path, unsigned char *text) {
  FILE *file = fopen(path, "rb");
  if (!file)
    fail(path, strerror(errno));
  size_t length = fread(text, 1, MAX_TEXT, file);
  fclose(file);
  if (length < COLUMNS)
    fail(path, "too short to train on");
  return length;
}

/* Rows from all over the text. They depend on the step alone, so a resumed run gets the same. */
static void fill_rows(int64_t rows[ROWS][COLUMNS], const unsigned char *text, size_t length,
                      int64_t step) {
  for (int row = 0; row < ROWS; ++row) {
    size_t start = (size_t)(step * ROWS + row) * 7919 % (length - COLUMNS + 1);
    for (int column = 0; column < COLUMNS; ++column)
      rows[row][column] = text[start + column];
  }
}

/* Allocates whatever an entry point gives for inputs of these shapes. */
static void allocate_outputs(ingot_model *model, const char *entry, const DLTensor *inputs,
                             size_t count, Outputs *outputs) {
  const ingot_model_info *info = ingot_api_of(model)->info;
  for (size_t i = 0; i < info->num_entries; ++i)
    if (strcmp(info->entries[i]->name, entry) == 0)
      outputs->count = info->entries[i]->num_outputs;
  if (outputs->count >= MAX_TENSORS)
    fail(entry, "too many outputs");
  for (size_t i = 0; i < outputs->count; ++i)
    outputs->tensors[i].shape = outputs->shapes[i];
  must(ingot_output_shapes(model, entry, inputs, count, outputs->tensors, outputs->count, &error));
  for (DLTensor *each = outputs->tensors; each < outputs->tensors + outputs->count; ++each)
    must(ingot_device_allocate(model, bytes_of(each), &each->data, &error));
}

/* Returns how many steps the checkpoint has behind it. */
static int64_t resume(ingot_context *context, const char *path) {
  ingot_status status = ingot_state_load(context, path, &error);
  if (status != INGOT_NOT_FOUND)
    must(status);
  int64_t steps = 0;
  DLTensor counter = {.data = &steps, .device = {kDLCPU, 0}, .dtype = int64};
  must(ingot_state_read(context, "optimizer.step", &counter, NULL, &error));
  return steps;
}

int main(int argc, char **argv) {
  static unsigned char text[MAX_TEXT];
  static int64_t rows[ROWS][COLUMNS];
  static Outputs forward, gradients;
  char *end = NULL;
  int64_t steps = argc == 3 || argc == 4 ? strtoll(argv[2], &end, 10) : 0;
  if (steps <= 0 || *end)
    fail("usage", "train TEXT STEPS [CHECKPOINT]");
  size_t length = read_text(argv[1], text);

  ingot_model *model;
  ingot_context *context;
  must(bytes_load(NULL, &model, &error));
  must(ingot_context_create(model, NULL, &context, &error));
  int64_t first = argc == 4 ? resume(context, argv[3]) : 0;

  /* forward(rows) gives the loss and `saved`; backward(rows, 1, saved) gives the gradients; and
   * step(gradients, settings) updates the parameters, which are the context's state. */
  const float one = 1;
  const DLDataType float32 = {kDLFloat, 32, 1}, float64 = {kDLFloat, 64, 1};
  int64_t shape[] = {ROWS, COLUMNS}, num_settings = sizeof settings / sizeof *settings;
  DLTensor inputs[3] = {upload(model, rows, int64, 2, shape),
                        upload(model, &one, float32, 0, NULL)};
  allocate_outputs(model, "forward", inputs, 1, &forward);
  inputs[2] = forward.tensors[1];
  allocate_outputs(model, "backward", inputs, 3, &gradients);
  gradients.tensors[gradients.count] = upload(model, settings, float64, 1, &num_settings);

  for (int64_t step = first; step < first + steps; ++step) {
    fill_rows(rows, text, length, step);
    must(ingot_device_copy(model, inputs[0].data, rows, sizeof rows, INGOT_COPY_TO_DEVICE, &error));
    must(ingot_run(context, "forward", inputs, 1, forward.tensors, 2, NULL, &error));
    must(ingot_run(context, "backward", inputs, 3, gradients.tensors, gradients.count, NULL,
                   &error));
    must(ingot_run(context, "step", gradients.tensors, gradients.count + 1, NULL, 0, NULL, &error));
    must(ingot_synchronize(context, &error));
    float loss = 0;
    must(ingot_device_copy(model, &loss, forward.tensors[0].data, sizeof loss, INGOT_COPY_TO_HOST,
                           &error));
    printf("step %" PRId64 ": loss %.7f\n", step + 1, loss);
  }
  if (argc == 4)
    must(ingot_state_save(context, argv[3], &error));

  for (size_t i = 0; i <= gradients.count; ++i)
    ingot_device_free(model, gradients.tensors[i].data);
  for (size_t i = 0; i < 3; ++i)
    ingot_device_free(model, inputs[i].data);
  ingot_device_free(model, forward.tensors[0].data);
  ingot_context_free(context);
  ingot_model_free(model);
  return 0;
}
