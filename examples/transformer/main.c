/* Sorts digits with a small transformer, and checks its logits against PyTorch's. */

#include "../example.h"
#include "transformer.h"

#include <math.h>

/* BATCH, LENGTH, DIGITS, `unsorted`, `reference` and `tolerance`, as export.py recorded them. */
#include "expected.inc"

static int likeliest_digit(const float *logits) {
  int best = 0;
  for (int digit = 1; digit < DIGITS; ++digit)
    if (logits[digit] > logits[best])
      best = digit;
  return best;
}

static double relative_error(const float *logits) {
  double distance = 0;
  double size = 0;
  for (int i = 0; i < BATCH * LENGTH * DIGITS; ++i) {
    distance += pow(logits[i] - reference[i], 2);
    size += pow(reference[i], 2);
  }
  return sqrt(distance / size);
}

int main(void) {
  ingot_model *model;
  must(transformer_load(NULL, &model, &error));
  printf("Sorting digits on %s:\n", transformer_get_api()->info->target);

  int64_t input_shape[] = {BATCH, LENGTH};
  int64_t output_shape[3];
  DLTensor input = upload(model, unsorted, int64, 2, input_shape);
  float *logits = run(model, &input, 1, output_shape);

  for (ptrdiff_t row = 0; row < BATCH; ++row) {
    printf("  ");
    for (int i = 0; i < LENGTH; ++i)
      printf("%d", (int)unsorted[row * LENGTH + i]);
    printf(" -> ");
    for (int i = 0; i < LENGTH; ++i)
      printf("%d", likeliest_digit(&logits[(row * LENGTH + i) * DIGITS]));
    printf("\n");
  }

  double difference = relative_error(logits);
  int right = difference <= tolerance;
  printf("The logits %s PyTorch's: relative error %.2g, of %.2g allowed.\n",
         right ? "match" : "DO NOT match", difference, tolerance);

  free(logits);
  ingot_device_free(model, input.data);
  ingot_model_free(model);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
