/* Feeds one model's output to another. Both are compiled for the CPU, so they use host memory. */

#include "classifier.h"
#include "encoder.h"

#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 4, FEATURES = 8, CLASSES = 3 };

static ingot_error error;

static void must(ingot_status status) {
  if (status != INGOT_OK) {
    fprintf(stderr, "error: %s\n", error.message);
    exit(EXIT_FAILURE);
  }
}

static DLTensor vector(float *values, int64_t *size) {
  return (DLTensor){values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, size, NULL, 0};
}

static void run_once(const ingot_api *library, DLTensor input, DLTensor output) {
  ingot_model *model;
  ingot_context *context;
  must(library->model_load(NULL, &model, &error));
  must(ingot_context_create(model, NULL, &context, &error));
  must(ingot_run(context, "forward", &input, 1, &output, 1, NULL, &error));
  ingot_context_free(context);
  ingot_model_free(model);
}

int main(void) {
  float input[INPUTS] = {1, 2, 3, 4};
  float features[FEATURES];
  float scores[CLASSES];
  int64_t sizes[] = {INPUTS, FEATURES, CLASSES};
  run_once(encoder_get_api(), vector(input, &sizes[0]), vector(features, &sizes[1]));
  run_once(classifier_get_api(), vector(features, &sizes[1]), vector(scores, &sizes[2]));
  for (int i = 0; i < CLASSES; ++i)
    printf("%.6f\n", scores[i]);
  return EXIT_SUCCESS;
}
